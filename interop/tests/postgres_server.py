"""A throwaway PostgreSQL on loopback, whose superuser is `app`."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ports import reserved_port

# PostgreSQL refuses to run as root.
USER = "nobody" if os.getuid() == 0 else None


class Postgres:
    def __init__(self, directory, port):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
        self.directory = directory
        self.address = f"127.0.0.1:{port}"

    def run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, check=True, cwd=self.directory, user=USER, env={}, timeout=60)

    def execute(self, statement):
        self.run("psql", f"postgres://app@{self.address}/postgres", f"--command={statement}")

    def create_database(self, name):
        """Returns its URL."""
        self.execute(f"CREATE DATABASE {name}")
        return f"postgres://app@{self.address}/{name}"


@contextlib.contextmanager
def running_postgres(pem=None):
    """With `pem`, a file that has a certificate and its key, the server offers TLS."""
    with tempfile.TemporaryDirectory() as directory, reserved_port() as port:
        settings = f"-h 127.0.0.1 -p {port} -k '' -F"
        if pem:
            pem = Path(shutil.copy(pem, directory))
            pem.chmod(0o600)
            settings += f" -c ssl=on -c ssl_cert_file={pem} -c ssl_key_file={pem}"
        if USER:
            for path in [directory, *Path(directory).iterdir()]:
                shutil.chown(path, USER)

        server = Postgres(directory, port)
        server.run("initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=app", "data")
        server.run("pg_ctl", "start", "--pgdata=data", "--options", settings)
        try:
            yield server
        finally:
            server.run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")
