"""Receives webhooks over HTTPS, verifies them with the `standardwebhooks` package, and prints each event.

WEBHOOK_SECRET=whsec_… TLS_PEM=key-and-certificate.pem PORT=8443 python receiver.py
"""

import json
import os
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 2 << 20
webhook = Webhook(os.environ["WEBHOOK_SECRET"])

# The ids of deliveries that were handled. A real receiver keeps them in its database.
handled: set[str] = set()


def receive(body: bytes, headers: dict[str, str]) -> int:
    """`body` is the bytes as they arrived: parsing and writing them again would change the signature."""
    try:
        event = webhook.verify(body, headers)
    except WebhookVerificationError:
        return 401
    if headers["webhook-id"] not in handled:
        print(json.dumps(event), flush=True)
        handled.add(headers["webhook-id"])
    return 204


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send_response(receive(self.rfile.read(length), headers) if 0 <= length <= MAX_BODY_BYTES else 413)
        self.end_headers()


if __name__ == "__main__":
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(os.environ["TLS_PEM"])
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 0))), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(f"listening on https://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
