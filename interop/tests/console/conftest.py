"""Chromium, and the servers that it is shown. Every socket is on loopback."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from .steps import leave_sign_in_page

expect.set_options(timeout=30_000)
LAUNCH = {
    "executable_path": os.environ.get("CHROMIUM") or shutil.which("chromium") or "chromium",
    "args": ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
}


@pytest.fixture(scope="package")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="package")
def browser(chromium):
    with chromium.launch(**LAUNCH) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a URL in a new profile. The test fails if a page throws, breaks its policy or opens a dialog."""
    contexts, complaints = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        page.goto(url)
        if options.get("java_script_enabled", True):
            leave_sign_in_page(page)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture
def strict_page(chromium, tmp_path):
    """In a profile that blocks third-party cookies, as Chromium's settings page would leave it."""
    (profile := tmp_path / "profile/Default").mkdir(parents=True)
    (profile / "Preferences").write_text('{"profile": {"cookie_controls_mode": 1}}')
    with chromium.launch_persistent_context(profile.parent, **LAUNCH) as context:
        yield context.new_page()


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
