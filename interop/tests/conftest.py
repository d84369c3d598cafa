"""The built binary, a test authority, and receivers. Every socket is on loopback."""

import base64
import itertools
import os
import queue
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import trustme
from postgres_server import running_postgres

INTEROP = Path(__file__).parent.parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", INTEROP.parent / "target")) / "debug"
OPERATOR_KEY = "an-operator-key-for-tests"
MASTER_KEY = base64.b64encode(b"a master key that is for testing").decode()
PATIENCE = 30
RECEIVERS = {
    "node": ["node", INTEROP / "receivers/receiver.js"],
    "python": [sys.executable, INTEROP / "receivers/receiver.py"],
    "rust": [BUILT / "examples/receiver"],
}


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgresql"], default="sqlite", help="the database of `serve`")
    parser.addoption("--engine", choices=["chromium", "firefox"], default="chromium", help="the browser of `visit`")


class Program:
    """A server whose first line of output ends with its URL."""

    def __init__(self, command, variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8")
        self.lines = queue.Queue()
        threading.Thread(target=lambda: [self.lines.put(line) for line in self.process.stdout], daemon=True).start()

    def line(self):
        return self.lines.get(timeout=PATIENCE)


class Api(httpx.Client):
    """The operator, acting in the organization `acme`."""

    def create(self, path, **fields):
        return self.post(path, json=fields).raise_for_status().json()

    def describe(self, event_type, **fields):
        self.put(f"/api/event-types/{event_type}", json=fields).raise_for_status()

    def console_url(self, **user):
        return self.create("/api/organizations/acme/sessions", userId="u", role="admin", **user)["consoleUrl"]

    def wait_for(self, path, count):
        """Until a list that is filled a moment after publishing has this many."""
        deadline = time.monotonic() + PATIENCE
        while len(self.get(path).json()["data"]) < count:
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.01)

    def first_attempt(self, endpoint):
        """The newest delivery, once an attempt has ended."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            newest = self.get(f"/api/webhooks/{endpoint['id']}/deliveries").json()["data"][0]
            if newest["status"] != "pending":
                return newest
            time.sleep(0.01)
        raise TimeoutError


@pytest.fixture
def built():
    """Where cargo put the programs."""
    return BUILT


@pytest.fixture
def start():
    programs = []

    def start(command, **variables):
        programs.append(program := Program(command, variables))
        program.url = program.line().split()[-1]
        return program

    yield start
    for program in programs:
        program.process.kill()
        program.process.wait()


@pytest.fixture(scope="session")
def pems(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "authority.pem")
    certificate = authority.issue_cert("127.0.0.1", "app.test", "hooks.test")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    return directory


@pytest.fixture(scope="session")
def create_database():
    """Returns the URL of a new database, in a PostgreSQL that runs from the first test that needs one."""
    numbers = itertools.count()
    with running_postgres() as server:
        yield lambda: server.create_database(f"test_{next(numbers)}")


@pytest.fixture
def store(pytestconfig):
    """The database that `serve` uses. A test can choose it with a parameter of this name."""
    return pytestconfig.getoption("store")


@pytest.fixture
def serve(request, start, pems, tmp_path, store):
    variables = {"TIDINGS_OPERATOR_KEY": OPERATOR_KEY}
    if store == "postgresql":
        url = request.getfixturevalue("create_database")()
        variables |= {"TIDINGS_DATABASE_URL": url, "TIDINGS_MASTER_KEY": MASTER_KEY}

    def serve(*flags, port=0):
        place = ["--listen", f"127.0.0.1:{port}", "--data-dir", tmp_path / "data"]
        trust = ["--allow-network", "127.0.0.1/32", "--ca-file", pems / "authority.pem"]
        server = start([BUILT / "tidings", "serve", *place, *trust, *flags], **variables)
        headers = {"authorization": f"Bearer {OPERATOR_KEY}", "x-organization-id": "acme"}
        api = Api(base_url=server.url, headers=headers, trust_env=False)
        api.process, api.url, api.key = server.process, server.url, OPERATOR_KEY
        api.put("/api/organizations/acme", json={}).raise_for_status()
        return api

    return serve


@pytest.fixture(params=RECEIVERS)
def start_receiver(request, start, pems):
    """Starts one of the example receivers. A test that uses it runs once for each."""
    return lambda secret: start(RECEIVERS[request.param], WEBHOOK_SECRET=secret, TLS_PEM=str(pems / "server.pem"))


@pytest.fixture
def https(pems):
    """A client for calling receivers."""
    with httpx.Client(verify=ssl.create_default_context(cafile=pems / "authority.pem"), trust_env=False) as client:
        yield client


@pytest.fixture
def tap(pems):
    """An HTTPS receiver that accepts anything. `tap.next()` is the next request's headers and body."""
    requests = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "host"}
            requests.put((headers, self.rfile.read(int(headers.pop("content-length")))))
            self.send_response(204)
            self.end_headers()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pems / "server.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.next = f"https://127.0.0.1:{server.server_port}", lambda: requests.get(timeout=PATIENCE)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def scrape(serve, tap):
    """The metrics of a server that has made a delivery."""
    api = serve()
    endpoint = api.create("/api/webhooks", url=tap.url, eventTypes=["*"])
    api.create("/api/events", type="invoice.paid")
    assert api.first_attempt(endpoint)["status"] == "success"
    return api.get("/metrics").raise_for_status().text
