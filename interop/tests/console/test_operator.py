import re

from playwright.sync_api import expect

from .steps import confirm, fill, link, press, see, sign_in


def test_the_operator_sets_a_customer_up_finds_their_failing_endpoint_and_tidies_up(serve, visit, site):
    api, receiver = serve("--allow-http"), site(500)
    page = sign_in(visit, api)
    link(page, "Plans")
    link(page, "Add a plan")
    fill(page, {"Id": "team", "Endpoints": "5"})
    press(page, "Add the plan")
    link(page, "Event types")
    link(page, "Add an event type")
    fill(page, {"Name": "a/b?c", "Schema": '{"required": ["n"]}', "Example": "{}"})
    press(page, "Add the type")
    expect(page.get_by_label("Example", exact=True)).to_have_attribute("aria-invalid", "true")
    fill(page, {"Example": '{"n": 1.10}'})
    press(page, "Add the type")
    link(page, "a/b?c")
    expect(page.get_by_label("Example", exact=True)).to_have_value(re.compile(r"1\.10"))
    press(page, "Save changes")

    link(page, "Organizations")
    link(page, "Add an organization")
    fill(page, {"Id": "globex", "Name": "Globex"})
    page.get_by_label("Plan", exact=True).select_option("team")
    press(page, "Add the organization")
    link(page, "Keys")
    for scope in ["webhook:create", "event:publish"]:
        page.get_by_label(scope).check()
    press(page, "Create the key")
    theirs = {"x-organization-key": page.locator("#key").inner_text(), "x-organization-id": "globex"}
    api.post("/api/webhooks", headers=theirs, json={"url": receiver.url, "eventTypes": ["*"]}).raise_for_status()
    api.post("/api/events", headers=theirs, json={"type": "a/b?c", "data": {"n": 1}}).raise_for_status()
    confirm(page, "Revoke")
    see(page, "The key is revoked")
    assert api.post("/api/events", headers=theirs, json={"type": "t"}).status_code == 401

    link(page, "Overview")
    expect(page.locator("#stats")).to_contain_text(re.compile(r"Backlog\s*1\b"))
    see(page, "1 failed")
    link(page, receiver.url)
    see(page, "Your server fails while handling the request")
    link(page, "Operator's view")
    fill(page, {"Name or id": "GLOB"})
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Globex")])
    link(page, "Globex")
    page.get_by_label("Suspended").check()
    press(page, "Save changes")
    link(page, "Open as this organization")
    see(page, "This organization is suspended")

    link(page, "Operator's view")
    for section, name in [("Organizations", "Globex"), ("Plans", "team"), ("Event types", "a/b?c")]:
        link(page, section)
        link(page, name)
        confirm(page, "Delete")
        see(page, "Deleted.")
        expect(page.get_by_role("link", name=name)).to_have_count(0)
    press(page, "Sign out")
    see(page, "Sign in as the operator")


def test_the_demo_prints_links_that_sign_in(start, built, visit):
    demo = start([built / "tidings", "demo"])
    while "as a customer" not in (line := demo.line()):
        pass
    see(visit(line.split()[-1]), "/mailbox")
    see(visit(demo.line().split()[-1]), "Deliveries for all organizations")
    demo.process.terminate()
    assert demo.process.wait() == 0
