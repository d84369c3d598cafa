"""A receiver, a PostgreSQL and a shell for the manual's examples."""

import contextlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ports import reserved_port
from postgres_server import running_postgres

from .terminal import Terminal


@pytest.fixture(scope="module")
def receiver():
    """The address of a plain HTTP receiver that accepts anything."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def postgres(pems):
    """The address of a PostgreSQL with TLS, and with the databases `app` and `tidings` of the roles so named."""
    with running_postgres(pems / "server.pem") as server:
        for statement in ["CREATE DATABASE app", "CREATE USER tidings", "CREATE DATABASE tidings OWNER tidings"]:
            server.execute(statement)
        yield server.address


@pytest.fixture
def open_terminal(built, tmp_path, tmp_path_factory):
    """Opens a terminal in the test's directory, with a port for the server that it will start."""

    @contextlib.contextmanager
    def open_terminal(**addresses):
        binary, output = built.resolve() / "tidings", tmp_path_factory.mktemp("terminal") / "output"
        with reserved_port() as port:
            terminal = Terminal(binary, tmp_path, output, server=f"127.0.0.1:{port}", **addresses)
            with contextlib.closing(terminal):
                yield terminal

    return open_terminal


@pytest.fixture
def shell(request, open_terminal, receiver, pems, tmp_path):
    """Runs a script in a new terminal, and returns its output."""

    def shell(script):
        database = request.getfixturevalue("postgres") if "postgres://" in script else "unused"
        shutil.copy(pems / "authority.pem", tmp_path / "ca.pem")
        with open_terminal(receiver=receiver, database=database) as terminal:
            return terminal.run(f"{script}\nstop")

    return shell
