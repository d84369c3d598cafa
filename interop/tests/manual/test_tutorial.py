"""Follows the tutorial from top to bottom, and checks what each step promises."""

import base64
import re
import socket
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from markdown_files import FENCE, PAGES
from ports import reserved_port
from standardwebhooks.webhooks import Webhook


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def text_of(response):
    return re.sub(r"<[^>]*>", "", response.raise_for_status().text)


@pytest.fixture
def tutorial(open_terminal, tmp_path):
    """A terminal in which every file was saved, every command was run, and every output shown has appeared."""
    with reserved_port() as port, open_terminal(receiver=f"127.0.0.1:{port}") as terminal:
        for _, language, body in FENCE.findall(PAGES["docs/tutorial.md"]):
            if language == "python":
                name = body.splitlines()[0].removeprefix("# ")
                (tmp_path / name).write_text(terminal.localize(body).replace(", 9000)", f", {port})"))
            elif language == "sh":
                terminal.run(body)
                if body.endswith("&\n"):
                    terminal.wait_until(lambda: is_listening(port))
            else:
                assert language == "text"
                terminal.wait_until(lambda shown=body: shown in terminal.printed())
        yield terminal


def test_the_receiver_accepts_only_what_is_signed_with_the_endpoints_secret(tutorial):
    secret = tutorial.run('echo "secret $WEBHOOK_SECRET"').partition("secret ")[2].split()[0]
    another_secret = f"whsec_{base64.b64encode(bytes(32)).decode()}"
    body, now = '{"type": "invoice.paid", "data": {}}', datetime.now(UTC)

    def status(secret, signed_at, sent_body):
        headers = {
            "webhook-id": "a",
            "webhook-timestamp": str(int(signed_at.timestamp())),
            "webhook-signature": Webhook(secret).sign("a", signed_at, body),
        }
        url = f"http://{tutorial.receiver}/hook"
        return httpx.post(url, headers=headers, content=sent_body, trust_env=False).status_code

    assert status(secret, now, body) == 204
    assert status(another_secret, now, body) == 401
    assert status(secret, now, body + " ") == 401
    assert status(secret, now - timedelta(minutes=10), body) == 401


def test_each_invoice_is_delivered_once_even_if_it_is_paid_again(tutorial):
    tutorial.run("python3 app.py pay INV-1")
    count = "tidings deliveries list billing {} --json | jq --slurp '{{count: length}}'"
    assert '"count": 2' in tutorial.run(count.format(""))
    tutorial.wait_until(lambda: '"count": 2' in tutorial.run(count.format("--status success")))


def test_the_console_link_opens_once_and_shows_the_endpoint_and_the_inbox(tutorial):
    [link] = [line for line in tutorial.printed().splitlines() if "/console/enter" in line]
    server = f"http://{tutorial.server}"
    options = {"base_url": server, "headers": {"origin": server}, "follow_redirects": True, "trust_env": False}

    with httpx.Client(**options) as browser:
        browser.get(link).raise_for_status()
        home = browser.post(link)
        assert "Ledgerly" in text_of(home)
        assert f"{tutorial.receiver}/hook" in text_of(home)

        def follow(ending):
            return browser.get(re.findall(rf'href="([^"]*{ending})"', home.text)[0])

        assert "Delivered" in text_of(follow("/billing"))
        assert "INV-2 was paid" in text_of(follow("/inbox"))

    with httpx.Client(**options) as another_browser:
        assert another_browser.post(link).is_client_error
