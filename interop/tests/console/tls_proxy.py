"""A proxy that ends TLS in front of a server on loopback, as one does in production."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

# This is more than a TLS record holds, so a read leaves no decrypted bytes behind for `select` to overlook.
CHUNK_BYTES = 65_536


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        # A browser drops connections whenever it likes, also during the handshake.
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.target_port)) as target,
        ):
            peers = {client: target, target: client}
            while True:
                for source in select.select(peers, [], [])[0]:
                    if not (chunk := source.recv(CHUNK_BYTES)):
                        return
                    peers[source].sendall(chunk)


class TlsProxy(socketserver.ThreadingTCPServer):
    """Its `url` is known at once, so that the server behind it can be told. Then `forward_to` names that server."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host, pem):
        super().__init__(("127.0.0.1", 0), Relay)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(pem)
        self.url = f"https://{host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def forward_to(self, url):
        self.target_port = int(url.rpartition(":")[2])

    def close(self):
        self.shutdown()
        self.server_close()
