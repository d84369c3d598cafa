"""The console in a frame. `localhost` is another site than `127.0.0.1`, which another port would not be."""

import json

import pytest
from playwright.sync_api import expect

from .steps import leave_sign_in_page, link, recover_from_a_wrong_url, see


def framing(url):
    return f'<iframe src="{url}" width="1100" height="2000"></iframe>'


def download(page, name):
    """Follows a link in the page's frame, and returns the text of the file that the browser saves."""
    with page.expect_download() as started:
        link(page.frame_locator("iframe"), name)
    return started.value.path().read_text(encoding="utf-8-sig")


@pytest.mark.parametrize(("engine", "store"), [("chromium", "sqlite"), ("firefox", "postgresql")])
def test_a_customer_works_and_downloads_in_a_frame_over_https_with_third_party_cookies_blocked(
    serve, site, tls_proxy, strict_page
):
    application, outer, inner = site(), tls_proxy("app.test"), tls_proxy("hooks.test")
    outer.forward_to(application.url)
    frame = strict_page.frame_locator("iframe")

    tracker, tracker_proxy = site(body="<main>here</main>"), tls_proxy("hooks.test")
    tracker.headers["set-cookie"] = "ordinary=1; SameSite=None; Secure"
    tracker_proxy.forward_to(tracker.url)
    application.body = framing(tracker_proxy.url)
    for _ in range(2):
        strict_page.goto(outer.url)
        see(frame, "here")
    assert [request["cookie"] for request in tracker.requests] == [None, None], "the profile blocks nothing"

    api = serve("--allow-http", "--public-url", inner.url, "--embed-origin", outer.url)
    inner.forward_to(api.url)
    application.body = framing(api.console_url())
    strict_page.goto(outer.url)
    recover_from_a_wrong_url(frame, api, site)
    strict_page.reload()
    see(frame, "Healthy")
    assert strict_page.frames[1].evaluate("document.cookie") == ""

    [endpoint] = api.get("/api/webhooks").json()["data"]
    link(frame, endpoint["url"])
    link(frame, "Deliveries")
    link(frame, "invoice.paid")
    assert json.loads(download(strict_page, "Download"))["data"] == {"total": 1200}

    link(frame, "Audit log")
    assert "system.endpoint.created" in download(strict_page, "Export CSV")
    lines = download(strict_page, "Export JSON Lines").splitlines()
    assert "system.endpoint.created" in [json.loads(line).get("action") for line in lines]
    # The frame still shows the console, and not the file.
    expect(frame.get_by_role("heading", level=1)).to_have_text("Audit log")


def test_a_frame_on_loopback_signs_in_without_https(serve, site, strict_page):
    application = site(host="localhost")
    api = serve("--embed-origin", application.url)
    application.body = framing(api.console_url())
    strict_page.goto(application.url)
    see(strict_page.frame_locator("iframe"), "No endpoints yet")


def test_only_a_named_site_frames_the_console_or_calls_the_api_and_none_posts_to_it(serve, site, browser):
    application, stranger = site(host="localhost"), site(host="localhost")
    api = serve("--allow-http", "--embed-origin", application.url)
    api.create("/api/webhooks", id="e", url=site().url, eventTypes=["*"])
    session = api.create("/api/organizations/acme/sessions", userId="u", role="admin")
    call = """([url, token]) => fetch(url, {headers: {authorization: `Bearer ${token}`}})
        .then((answer) => answer.status, () => "refused")"""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(session["consoleUrl"])
        leave_sign_in_page(page)
        for host, is_named in [(application, True), (stranger, False)]:
            form = f'<form method="post" action="{api.url}/console/o/acme/endpoints/e/delete"><button>Win</button>'
            host.body = framing(api.console_url()) + form
            page.goto(host.url)
            assert page.frames[1].url.startswith(api.url) == is_named
            answer = page.evaluate(call, [f"{api.url}/api/webhooks", session["token"]])
            assert answer == (200 if is_named else "refused")
            page.get_by_role("button", name="Win").press("Enter")
            expect(page.locator("main")).to_contain_text("did not come from a page of the console")
    assert api.get("/api/webhooks/e").status_code == 200
