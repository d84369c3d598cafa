"""`localhost` is another site than `127.0.0.1`, which another port would not be."""

from playwright.sync_api import expect

from .steps import leave_sign_in_page, recover_from_a_wrong_url, see


def framing(url):
    return f'<iframe src="{url}" width="1100" height="2000"></iframe>'


def test_a_customer_works_in_another_sites_frame_with_third_party_cookies_blocked(serve, site, strict_page):
    application = site(host="localhost")
    api = serve("--allow-http", "--embed-origin", application.url)

    tracker = site(body="<main>here</main>", **{"set-cookie": "ordinary=1; SameSite=None; Secure"})
    application.body = framing(tracker.url)
    for _ in range(2):
        strict_page.goto(application.url)
        see(strict_page.frame_locator("iframe"), "here")
    assert [request["cookie"] for request in tracker.requests] == [None, None], "the profile blocks nothing"

    application.body = framing(api.console_url())
    strict_page.goto(application.url)
    recover_from_a_wrong_url(strict_page.frame_locator("iframe"), api, site)
    strict_page.reload()
    see(strict_page.frame_locator("iframe"), "Healthy")
    assert strict_page.frames[1].evaluate("document.cookie") == ""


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
