"""Recovering from an outage, as a customer does it."""

from playwright.sync_api import expect

from .steps import fill, link, press, see


def badge(page):
    return page.get_by_role("heading", level=1).locator(".badge")


def test_waiting_deliveries_are_sent_after_the_url_is_fixed(serve, visit, site):
    api, wrong, right = serve("--allow-http"), site(404, "no such route"), site(200, "thanks")
    slow_retries = {"delaysSeconds": [1800]}
    api.create("/api/webhooks", id="e", url=f"{wrong.url}/hook", eventTypes=["*"], ordered=True, retry=slow_retries)
    for _ in range(3):
        api.create("/api/events", type="invoice.paid")
    page = visit(api.console_url())
    link(page, f"{wrong.url}/hook")
    see(page, "Your server has nothing at this URL")

    link(page, "Recover what was missed")
    press(page, "Send a test")
    see(page, "The test failed")
    link(page, "Change the settings")
    fill(page, {"URL": f"{right.url}/hook"})
    press(page, "Save changes")
    expect(badge(page)).to_have_text("Blocked")
    expect(page.get_by_role("button", name="Retry now")).to_be_visible()

    link(page, "Recover what was missed")
    press(page, "Send a test")
    see(page, "The test arrived")
    see(page, "3 events have not arrived")
    press(page, "Send 3 events")
    see(page, "3 of 3 events arrived All arrived")
    expect(badge(page)).to_have_text("Healthy")
    sequences = [int(request["x-tidings-sequence"]) for request in right.requests]
    assert sequences == [0, 2, 3, 4]


def test_a_replay_is_counted_first_and_says_when_it_fails_again(serve, visit, site):
    api, broken = serve("--allow-http"), site(500, "out of disk")
    endpoint = api.create("/api/webhooks", id="e", url=broken.url, eventTypes=["*"], retry={"delaysSeconds": []})
    api.create("/api/events", type="invoice.paid")
    api.first_attempt(endpoint)
    page = visit(api.console_url())
    link(page, broken.url)
    link(page, "Replays")

    press(page, "Count what it would send")
    see(page, "This would send 1 event")
    press(page, "Start the replay")

    see(page, "0 of 1 event arrived Failed")
    see(page, "Your server fails while handling the request")
