import re

from playwright.sync_api import expect

from .steps import confirm, fill, link, press, recover_from_a_wrong_url, see


def test_a_customer_recovers_from_a_wrong_url(serve, visit, site):
    api = serve("--allow-http")
    recover_from_a_wrong_url(visit(api.console_url()), api, site)


def test_a_customer_rotates_pauses_resends_and_deletes(serve, visit, site):
    api, receiver = serve("--allow-http"), site()
    api.create("/api/webhooks", id="e", url=receiver.url, eventTypes=["*"])
    page = visit(api.console_url(), permissions=["clipboard-read", "clipboard-write"])
    link(page, receiver.url)
    link(page, "Secret")
    press(page, "Rotate the secret")
    press(page, "Copy the secret")
    see(page, "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#secret").inner_text()
    page.reload()
    expect(page.locator("main")).not_to_contain_text("whsec_")
    assert len(api.get("/api/events?type=system.endpoint.secret_rotated").json()["data"]) == 1

    press(page, "Pause")
    see(page, "This endpoint is paused")
    api.create("/api/events", type="t")
    see(page, "Pending")
    press(page, "Resume")
    see(page, "Delivered")
    link(page, "Deliveries")
    page.get_by_label("Status").select_option(label="Given up")
    press(page, "Filter")
    link(page, "Clear the filters")
    link(page, "t")
    press(page, "Resend")
    see(page, "Attempt 2")

    link(page, "Settings")
    confirm(page, "Deactivate")
    press(page, "Reactivate")
    link(page, "Settings")
    confirm(page, "Delete")
    see(page, "No endpoints yet")


def test_saving_the_settings_as_they_were_shown_changes_nothing_and_undoes_nothing(serve, visit, site):
    api = serve("--allow-http")
    api.describe("known")
    api.create(
        "/api/webhooks",
        id="e",
        url=site().url,
        description="One\nand two",
        eventTypes=["known", "a,b", "c.*"],
        format="cloudevents",
        signatures=["skribly", "ed25519"],
        authHeader={"name": "X-Key", "value": "v"},
        retry={"delaysSeconds": [], "timeoutSeconds": 3},
        filter={"/data/n": [1, "two", None]},
        rateLimitPerSecond=5,
        ordered=True,
    )
    page = visit(api.console_url())
    page.goto(f"{api.url}/console/o/acme/endpoints/e/settings")
    others = {"url": site().url, "authHeader": {"name": "X-Other", "value": "w"}, "signatures": ["standard"]}
    before = api.patch("/api/webhooks/e", json=others).raise_for_status().json()
    press(page, "Save changes")
    see(page, "Your changes are saved")
    after = api.get("/api/webhooks/e").json()
    assert after | {"updatedAt": 0} == before | {"updatedAt": 0}


def test_events_arrive_live_and_are_found_in_every_view(serve, visit):
    api = serve()
    schema = {"properties": {"total": {"type": "integer"}}}
    api.describe("invoice.paid", summary="{{ subject }} was paid.", audit=True, schema=schema, example={"total": 77})
    page = visit(api.console_url(), timezone_id="Asia/Tokyo")
    link(page, "Events")
    see(page, "No events yet")
    for subject in ["Alpha", "Beta"]:
        api.create("/api/events", type="invoice.paid", subject=subject, recipients=["u"], data={"total": 5})
        see(page, f"{subject} was paid.")

    fill(page, {"Search": "beta"})
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Beta")])
    link(page, "Beta was paid.")
    see(page, '"total": 5')
    link(page, "Activity")
    see(page, "Alpha was paid.")
    expect(page.locator("footer")).to_contain_text("Asia/Tokyo")

    api.wait_for("/api/inbox?userId=u", 2)
    page.get_by_role("link", name="Inbox").click()
    press(page, "Archive")
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1 unread")
    press(page, "Mark all as read")
    expect(page.get_by_role("link", name="Inbox")).not_to_contain_text("unread")

    api.wait_for("/api/audit", 2)
    link(page, "Audit log")
    with page.expect_download() as export:
        link(page, "Export CSV")
    assert export.value.path().read_text().count("invoice.paid") == 2
    link(page, "Verify")
    see(page, "The log is whole: 2 entries")

    link(page, "Catalogue")
    link(page, "invoice.paid")
    see(page, '"total": 77')
    see(page, '"type": "integer"')
    link(page, "Subscribe")
    expect(page.get_by_label("invoice.paid")).to_be_checked()


def test_an_endpoint_is_added_and_deleted_with_the_keyboard_and_no_script(serve, visit, site):
    api, receiver = serve("--allow-http"), site()
    page = visit(api.console_url(), java_script_enabled=False)

    def reach(control, key="Enter"):
        expect(control).to_be_visible()
        for _ in range(50):
            if control.and_(page.locator(":focus")).count():
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        raise AssertionError(f"the keyboard does not reach {control}")

    reach(page.get_by_role("button", name="Continue"))
    reach(page.get_by_role("link", name="Add an endpoint"))
    reach(page.get_by_label("URL", exact=True), "End")
    page.keyboard.type(receiver.url)
    reach(page.get_by_label("All events"), "Space")
    reach(page.get_by_role("button", name="Add the endpoint"))
    reach(page.get_by_role("link", name="I have copied it"))
    reach(page.get_by_role("link", name="Settings"))
    reach(page.get_by_role("button", name="Delete"))
    reach(page.get_by_role("alertdialog").get_by_role("button", name="Delete"))
    see(page, "No endpoints yet")
    reach(page.get_by_role("button", name="Dark"))
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_link_survives_a_preview_and_signs_in_with_a_button_where_no_script_runs(serve, visit):
    url = serve().console_url()
    see(visit(url, java_script_enabled=False), "This link signs in one browser, once")

    page = visit(url, java_script_enabled=False)
    press(page, "Continue")
    expect(page).to_have_url(re.compile("/endpoints$"))
    see(visit(url), "This link has been used already")
