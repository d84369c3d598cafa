"""Nothing that was typed is lost or misread, whatever interrupts it."""

from datetime import datetime, timedelta
from urllib.parse import unquote_plus
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from .steps import confirm, fill, leave_sign_in_page, link, press, see, sign_in

ZONE = "America/Los_Angeles"
STORAGE = "JSON.stringify([{...sessionStorage}, {...localStorage}])"


def field(page, label):
    return page.get_by_label(label, exact=True)


def end_sessions(api):
    api.delete("/api/organizations/acme/sessions?userId=u").raise_for_status()


def fill_in_an_endpoint(page, url):
    link(page, "Add an endpoint")
    page.get_by_text("Advanced").click()
    field(page, "All events Also types that are added later").check()
    fill(page, {"URL": url, "Description": "Typed\nwith care", "Header name": "X-Key", "Header value": "hush-1"})


@pytest.mark.parametrize("has_script", [True, False])
def test_a_form_sent_after_the_sign_in_has_ended_is_sent_again_whole(serve, visit, site, has_script):
    api, receiver = serve("--allow-http"), site()
    page = visit(api.console_url(), java_script_enabled=has_script)
    if not has_script:
        press(page, "Continue")
    fill_in_an_endpoint(page, f"{receiver.url}/in?code=hush-2")
    end_sessions(api)
    press(page, "Add the endpoint")
    see(page, "Your sign-in has ended")
    if has_script:
        stored = page.evaluate(STORAGE)
        assert "with care" in stored
        assert "hush" not in stored

    other_tab = page.context.new_page()
    other_tab.goto(api.console_url())
    if not has_script:
        press(other_tab, "Continue")
    see(other_tab, "No endpoints yet")
    press(page, "Send it again")
    see(page, "whsec_")

    [endpoint] = api.get("/api/webhooks").json()["data"]
    assert (endpoint["url"], endpoint["description"]) == (f"{receiver.url}/in?code=hush-2", "Typed\nwith care")
    api.create("/api/events", type="t")
    api.first_attempt(endpoint)
    assert receiver.requests[0]["x-key"] == "hush-1"
    if has_script:
        page.wait_for_load_state()
        assert page.evaluate(STORAGE) == "[{},{}]"


def test_the_operator_signs_in_again_and_the_form_is_saved_in_one_step(serve, visit):
    api = serve()
    page = sign_in(visit, api)
    link(page, "Plans")
    link(page, "Add a plan")
    fill(page, {"Id": "team", "Endpoints": "5"})
    page.context.clear_cookies()
    press(page, "Add the plan")
    for key, answer in [("wrong", "Operator key is unknown"), (api.key, "Created.")]:
        fill(page, {"Operator key": key})
        press(page, "Sign in and send it")
        see(page, answer)
    assert api.get("/api/plans/team").json()["maxEndpoints"] == 5


def test_a_frame_that_is_signed_in_again_has_the_form_back_and_stored_no_secret(serve, site, strict_page):
    application = site(host="localhost")
    api = serve("--allow-http", "--embed-origin", application.url)
    frame = strict_page.frame_locator("iframe")

    def open_application():
        application.body = f'<iframe src="{api.console_url()}" width="1100" height="2000"></iframe>'
        strict_page.goto(application.url)
        see(frame, "No endpoints yet")

    open_application()
    fill_in_an_endpoint(frame, "https://a.example/in/x7Kp2mQ9hush?code=hush-2")
    end_sessions(api)
    press(frame, "Add the endpoint")
    see(frame, "Your sign-in has ended")
    # This browser refuses the frame any storage but cookies.
    stored = unquote_plus(strict_page.frames[1].evaluate("document.cookie"))
    assert "with care" in stored
    assert "hush" not in stored

    open_application()
    link(frame, "Go back to the form")
    see(frame, "Secrets are not kept")
    expect(field(frame, "Description")).to_have_value("Typed\nwith care")
    expect(field(frame, "URL")).to_have_value("https://a.example/in/***?code=***")
    fill(frame, {"URL": site().url, "Header value": "hush-1"})
    press(frame, "Add the endpoint")
    see(frame, "whsec_")
    strict_page.frames[1].wait_for_load_state()
    assert strict_page.frames[1].evaluate("document.cookie") == ""


def test_an_endpoint_whose_answer_was_lost_is_not_added_twice_and_gets_a_secret(serve, visit, site):
    api = serve("--allow-http")
    page = visit(api.console_url())
    link(page, "Add an endpoint")
    fill(page, {"URL": site().url, "Other types": "order.paid,order.sent"})

    def lose_the_answer(route):
        route.fetch(headers=route.request.all_headers() | {"origin": api.url})
        route.abort()

    page.route("**/endpoints-new", lose_the_answer, times=1)
    with page.expect_event("framenavigated"):
        press(page, "Add the endpoint")
    page.goto(f"{api.url}/console")
    link(page, "Go back to the form")
    expect(field(page, "Other types")).to_have_value("order.paid,order.sent")
    press(page, "Add the endpoint")
    see(page, "This form has added an endpoint already")
    link(page, "Get a new secret")
    press(page, "Rotate the secret")
    see(page, "whsec_")
    [endpoint] = api.get("/api/webhooks").json()["data"]
    assert endpoint["eventTypes"] == ["order.paid", "order.sent"]


def test_unsaved_edits_outlast_other_buttons_and_links_but_not_their_author(serve, visit, site):
    api = serve("--allow-http")
    api.create("/api/webhooks", id="e", url=site().url, eventTypes=["*"])
    settings = f"{api.url}/console/o/acme/endpoints/e/settings"
    page = visit(api.console_url())
    page.goto(settings)
    page.get_by_text("Advanced").click()
    fill(page, {"Description": "Unsaved", "Header name": "X-Key", "Header value": "hush"})

    press(page, "Pause")
    see(page, "Paused. Your edits below are not saved yet.")
    assert api.get("/api/webhooks/e").json()["paused"]
    confirm(page, "Deactivate")
    see(page, "Deactivated.")
    press(page, "Reactivate")
    see(page, "Reactivated.")
    press(page, "Save changes")
    see(page, "Your changes are saved")
    saved = api.get("/api/webhooks/e").json()
    assert (saved["description"], saved["authHeaderName"], saved["paused"]) == ("Unsaved", "X-Key", True)

    def edit_and_leave():
        page.goto(settings)
        fill(page, {"Description": "Left"})
        link(page, "Test")
        see(page, "Send a test")

    edit_and_leave()
    link(page, "Settings")
    expect(field(page, "Description")).to_have_value("Left")
    press(page, "Discard it")
    expect(field(page, "Description")).to_have_value("Unsaved")

    edit_and_leave()
    page.goto(api.create("/api/organizations/acme/sessions", userId="other", role="admin")["consoleUrl"])
    leave_sign_in_page(page)
    page.goto(settings)
    expect(field(page, "Description")).to_have_value("Unsaved")


def test_without_the_script_no_button_beside_a_form_leaves_it(serve, visit, site):
    api = serve("--allow-http")
    api.create("/api/webhooks", id="e", url=site().url, eventTypes=["*"])
    page = visit(api.console_url(), java_script_enabled=False)
    press(page, "Continue")
    see(page, "Endpoints")
    for path, count in [("", 1), ("/settings", 0)]:
        page.goto(f"{api.url}/console/o/acme/endpoints/e{path}")
        for name in ["Pause", "Dark"]:
            expect(page.get_by_role("button", name=name)).to_have_count(count)


@pytest.mark.parametrize("first_visit", ["by the link", "without the zone's cookie"])
def test_a_time_is_read_and_shown_in_the_browsers_zone_from_the_first_page(serve, visit, first_visit):
    api = serve()
    api.create("/api/events", type="t", subject="Sought")
    accepted = datetime.fromisoformat(api.get("/api/events?type=t").json()["data"][0]["receivedAt"])
    local = accepted.astimezone(ZoneInfo(ZONE))
    page = visit(api.console_url(), timezone_id=ZONE)
    expect(page.locator("footer")).to_contain_text(ZONE)
    if first_visit != "by the link":
        page.context.clear_cookies(name="console_zone")
    link(page, "Events")
    expect(field(page, "From").locator("..")).to_contain_text(ZONE)

    page.get_by_text("More filters").click()
    fill(page, {"From": f"{local:%Y-%m-%dT%H:%M}", "Until": f"{local + timedelta(minutes=1):%Y-%m-%dT%H:%M}"})
    with page.expect_navigation():
        press(page, "Search")
    expect(page.get_by_role("table")).to_contain_text(f"{local:%H:%M:%S}")
