"""A page that keeps itself current says when it is not."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from .steps import fill, link, see


def test_pages_say_reconnecting_while_the_server_is_away_and_then_catch_up(serve, visit):
    api = serve()
    endpoints = visit(api.console_url())
    events = visit(api.console_url())
    link(events, "Events")
    state = events.locator("[data-follow]")
    expect(state).to_have_text("Live")

    api.process.terminate()
    api.process.wait()
    expect(state).to_have_text("Reconnecting")
    see(endpoints, "Reconnecting")

    api = serve(port=urlsplit(api.url).port)
    # This is sooner than a long poll would end.
    expect(state).to_have_text("Live", timeout=15_000)
    for page in [events, endpoints]:
        expect(page.locator("main")).not_to_contain_text("Reconnecting")
    api.create("/api/events", type="back.again")
    see(events, "back.again")


def test_a_proxys_page_does_not_count_as_the_servers_answer(serve, visit):
    page = visit(serve().console_url())
    page.route("**/events?after=*", lambda route: route.fulfill(body="<main>Sign in to the Wi-Fi</main>"))
    link(page, "Events")
    expect(page.locator("[data-follow]")).to_have_text("Reconnecting")


def test_a_page_whose_sign_in_has_ended_stops_and_keeps_what_was_typed(serve, visit):
    api = serve()
    page = visit(api.console_url())
    link(page, "Events")
    page.wait_for_load_state()
    fill(page, {"Search": "half typed"})
    api.delete("/api/organizations/acme/sessions?userId=u").raise_for_status()
    api.create("/api/events", type="t")

    expect(page.locator("[data-follow]")).to_have_text("Stopped")
    expect(page.get_by_label("Search", exact=True)).to_have_value("half typed")
    page.locator("a.brand").click()
    see(page, "Your session has ended")
