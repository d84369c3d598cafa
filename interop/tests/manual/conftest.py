"""A receiver, a PostgreSQL and a shell for the manual's examples."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from .terminal import Terminal, reserved_port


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
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, reserved_port() as port:
        pem = Path(shutil.copy(pems / "server.pem", directory))
        pem.chmod(0o600)
        if user:
            shutil.chown(directory, user)
            shutil.chown(pem, user)

        def run(program, *arguments):
            subprocess.run([programs / program, *arguments], check=True, cwd=directory, user=user, env={}, timeout=60)

        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c ssl=on -c ssl_cert_file={pem} -c ssl_key_file={pem}"
        run("initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=app", "data")
        run("pg_ctl", "start", "--pgdata=data", "--options", settings)
        try:
            statements = ["CREATE DATABASE app", "CREATE USER tidings", "CREATE DATABASE tidings OWNER tidings"]
            run("psql", f"postgres://app@127.0.0.1:{port}/postgres", *[f"--command={each}" for each in statements])
            yield f"127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")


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
