"""What several tests do on a page or in a frame."""

from playwright.sync_api import expect


def link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, name):
    press(page, name)
    press(page.get_by_role("alertdialog"), name)


def fill(page, fields):
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(text)


def see(page, text):
    expect(page.locator("main")).to_contain_text(text)


def leave_sign_in_page(page):
    """The page of an unused link signs in by itself."""
    expect(page.locator("body:not(:has([data-sign-in])) footer")).to_be_attached()
    page.wait_for_load_state()


def sign_in(visit, api, **options):
    page = visit(f"{api.url}/console", **options)
    fill(page, {"Operator key": api.key})
    press(page, "Sign in")
    see(page, "Deliveries for all organizations")
    return page


def recover_from_a_wrong_url(page, api, site):
    """The customer's way: add an endpoint, see it fail, read why, fix it, recover, and see it work."""
    wrong, right = site(404, "no such route"), site(200, "thanks")
    api.describe("invoice.paid", description="An invoice was paid.")
    see(page, "No endpoints yet")
    link(page, "Add an endpoint")
    fill(page, {"URL": "ftp://example"})
    page.get_by_label("An invoice was paid.").check()
    page.get_by_text("Advanced").click()
    fill(page, {"Retry delays": "none"})
    press(page, "Add the endpoint")

    url = page.get_by_label("URL", exact=True)
    expect(url).to_have_attribute("aria-invalid", "true")
    expect(url).to_have_value("ftp://example")
    url.fill(wrong.url)
    press(page, "Add the endpoint")
    see(page, "whsec_")
    link(page, "I have copied it")
    see(page, "It has no deliveries")

    api.create("/api/events", type="invoice.paid", data={"total": 1200})
    see(page, "Your server has nothing at this URL")
    see(page, "1 failed")
    link(page, "See the last failure")
    see(page, "no such route")
    see(page, '"data":{"total":1200}')

    link(page, "Settings")
    fill(page, {"URL": right.url})
    press(page, "Save changes")
    see(page, "The previous URL was failing")
    link(page, "Recover what was missed")
    press(page, "Send a test")
    see(page, "The test arrived")
    see(page, "1 event has not arrived")
    press(page, "Send 1 event")
    see(page, "1 of 1 event arrived All arrived")
    link(page, "See the deliveries")
    expect(page.get_by_role("table")).to_contain_text("Delivered")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Healthy")
    assert right.requests[-1]["webhook-id"] == wrong.requests[0]["webhook-id"]
