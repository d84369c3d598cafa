"""The browsers, and the servers that they are shown. Every socket is on loopback."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from . import browsers
from .steps import leave_sign_in_page
from .tls_proxy import TlsProxy

expect.set_options(timeout=30_000)
# Firefox writes the name with hyphens.
POLICY = re.compile("Content[ -]Security[ -]Policy")


@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def chromium(playwright):
    return playwright.chromium


@pytest.fixture(scope="package")
def browser(chromium):
    with chromium.launch(**browsers.CHROMIUM) as browser:
        yield browser


@pytest.fixture(scope="package")
def firefox(playwright):
    with browsers.firefox_options() as options, playwright.firefox.launch(**options) as browser:
        yield browser


@pytest.fixture
def engine(pytestconfig):
    """The browser that `visit` and `strict_page` use. A test can choose it with a parameter of this name."""
    return pytestconfig.getoption("engine")


@pytest.fixture
def visit(request, engine):
    """Opens a URL in a new profile. The test fails if a page throws, breaks its policy or opens a dialog."""
    browser = request.getfixturevalue("firefox" if engine == "firefox" else "browser")
    contexts, complaints = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: POLICY.search(line.text) and complaints.append(line.text))
        page.goto(url)
        if options.get("java_script_enabled", True):
            leave_sign_in_page(page)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture
def strict_page(playwright, engine, pems, tmp_path):
    """In a profile that blocks third-party cookies, and trusts the tests' authority."""
    launch = browsers.strict_firefox if engine == "firefox" else browsers.strict_chromium
    with launch(playwright, tmp_path / "browser", pems / "authority.pem") as context:
        yield context.new_page()


@pytest.fixture
def tls_proxy(pems):
    """Starts proxies, each of which serves one of `browsers.SITES` over HTTPS."""
    with contextlib.ExitStack() as stack:
        yield lambda host: stack.enter_context(contextlib.closing(TlsProxy(host, pems / "server.pem")))


@pytest.fixture
def site():
    """Starts servers that answer any request with their `status`, `body` and `headers`, and keep its headers."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.server.requests.append(self.headers)
            self.send_response(self.server.status)
            for name, value in {"content-type": "text/html", **self.server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(self.server.body.encode())

        do_GET = do_POST = answer

    def site(status=200, body="", host="127.0.0.1", **headers):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.status, server.body, server.headers, server.requests = status, body, headers, []
        server.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield site
    for server in servers:
        server.shutdown()
        server.server_close()
