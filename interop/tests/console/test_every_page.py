"""Follows every link, with markup in every field and answer, and with ids, types and numbers as long as they can be."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest

from .layout import check_layout
from .steps import fill, link, press, see, sign_in

AXE = (Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js").read_text()
MARKUP = "\"'></textarea></pre></title><script>alert(1)</script><b/class=injected>"
LONG = "W" * 150
LONG_ID = "w" * 128
LONG_TYPE = "com.example.billing.subscriptions.invoice_payment_attempt.finally_failed"
# These links lead to files.
FILES = re.compile(r"/(audit|usage)/export|/body$")
LOOK = """async () => ({
    injected: document.querySelectorAll(".injected, script:not([src])").length,
    violations: (await axe.run({resultTypes: ["violations"]})).violations
        .filter((rule) => ["serious", "critical"].includes(rule.impact))
        .map((rule) => `${rule.id}: ${rule.nodes[0].html} ${rule.nodes[0].failureSummary}`),
})"""


def fill_with_markup(api, site):
    text, data = MARKUP + LONG, {MARKUP: MARKUP + LONG}
    api.put("/api/plans/p", json={}).raise_for_status()
    api.put("/api/organizations/acme", json={"name": text, "slug": text, "planId": "p"}).raise_for_status()
    api.put("/api/resources/r", json={"name": text, "attributes": data}).raise_for_status()
    notify = {"recipients": ["role:admin"], "title": text, "body": text, "url": "https://a.example/" + MARKUP}
    api.describe(
        quote(MARKUP, safe=""),
        description=text,
        summary=text,
        example=data,
        schema={"title": text},
        audit=True,
        notify=notify,
    )
    for owner in ["/api/operator-keys", "/api/organizations/acme/keys"]:
        api.create(owner, name=text, scopes=["event:read"])
    for name, status in [("good", 200), ("bad", 500)]:
        url = f"{site(status, text).url}/{LONG}?{quote(MARKUP)}"
        signatures = ["standard", "ed25519"]
        api.create("/api/webhooks", id=name, url=url, description=text, eventTypes=[MARKUP], signatures=signatures)
    controls = {"filter": {"/subject": [text]}, "orderBy": "subject", "batch": {"maxEvents": 2}}
    api.patch("/api/webhooks/bad", json=controls).raise_for_status()
    actor = dict.fromkeys(["type", "id", "name", "email", "address"], text)
    changes, target = {text: {"from": text, "to": data}}, dict.fromkeys(["type", "id", "name"], text)
    details = {"outcome": "denied", "target": target, "changes": changes, "context": data}
    event = {"type": MARKUP, "subject": text, "resourceId": "r", "actor": actor, "data": data, "auditDetails": details}
    api.create("/api/events", id=text, **event)
    api.create("/api/inbox/subscriptions", userId="u", state="watch", subject=text)
    api.create("/api/webhooks/good/replays", since="2000-01-01T00:00:00Z")
    api.first_attempt({"id": "bad"})
    api.wait_for("/api/inbox?userId=u&role=admin", 1)
    api.wait_for(f"/api/audit?subject={quote(text)}", 1)


def fill_with_long_values(api, site):
    """These are the newest, so that they are on the first page of every list."""
    most = 1_000_000
    limits = {"maxEndpoints": 2**31 - 1, "maxConcurrency": 1024, "deliveriesPerMinute": 2**31 - 1}
    api.put(f"/api/plans/{LONG_ID}", json=limits).raise_for_status()
    api.put(f"/api/organizations/{LONG_ID}", json={"planId": LONG_ID}).raise_for_status()
    api.put(f"/api/resources/{LONG_ID}", json={}).raise_for_status()
    api.describe(LONG_TYPE, audit=True)

    endpoint = {"id": LONG_ID, "url": f"{site(500).url}/{LONG}", "eventTypes": [LONG_TYPE], "rateLimitPerSecond": most}
    for organization, fields in [(LONG_ID, {}), ("acme", {"resourceId": LONG_ID})]:
        within = {"x-organization-id": organization}
        api.post("/api/webhooks", headers=within, json=endpoint | fields).raise_for_status()
        event = {"type": LONG_TYPE, "id": LONG_ID, "subject": LONG_ID, "actor": {"type": "user", "id": LONG_ID}}
        api.post("/api/events", headers=within, json=event | fields).raise_for_status()
    api.first_attempt({"id": LONG_ID})
    api.wait_for(f"/api/audit?subject={LONG_ID}&action={LONG_TYPE}", 1)


def check_a_pull_endpoint(page, api):
    """It is added after the crawl, which would repeat all of an endpoint's pages. Only those that differ are seen."""
    link(page, "Pull")
    page.get_by_label("All events").check()
    press(page, "Add the endpoint")
    see(page, "This is the token")
    check(page)
    worker = {"authorization": f"Bearer {page.locator('#token').inner_text()}"}
    link(page, "I have copied it")
    see(page, "It has no deliveries")

    path = f"/api/webhooks/{page.url.rsplit('/', 1)[1]}"
    api.create("/api/events", type="pulled")
    (leased,) = api.post(f"{path}/receive", headers=worker, json={"waitSeconds": 30}).json()["data"]
    rejection = {"receipts": [leased["receipt"]], "error": f"{MARKUP}\n{LONG}"}
    api.post(f"{path}/nack", headers=worker, json=rejection).raise_for_status()
    page.reload()
    see(page, "Your worker rejects deliveries")
    check(page)
    link(page, "See the last failure")
    see(page, "Not acknowledged")
    check(page)


def check(page):
    page.wait_for_load_state()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    check_layout(page)
    # The pages of the objects with long ids are there for their layout, and repeat others in all else.
    if LONG_ID not in page.url:
        page.evaluate(AXE)
        assert page.evaluate(LOOK) == {"injected": 0, "violations": []}, page.url


def shape(url):
    """Pages that differ only in a generated id or a parameter's value are looked at once."""
    return re.sub(r"[0-9a-f-]{36}|=[^&]*|#.*", "", url)


def crawl(page, part):
    """Begins with the page that is open, which may still be loading, and returns the titles of all that it leads to."""
    page.wait_for_load_state()
    queue, seen, titles = [], {shape(page.url)}, set()
    while True:
        check(page)
        titles.add(page.title().split(" · ")[0])
        for url in page.locator("a").evaluate_all("(links) => links.map((link) => link.href)"):
            if part in url and shape(url) not in seen and "reach=" not in url and not FILES.search(url):
                seen.add(shape(url))
                queue.append(url)
        if not queue:
            return titles
        assert page.goto(queue.pop()).ok, page.url


@pytest.mark.parametrize(
    ("scheme", "width", "engine", "store"),
    [("light", 1200, "firefox", "postgresql"), ("dark", 360, "chromium", "sqlite")],
)
def test_every_page_shows_text_as_text_fits_and_is_accessible(serve, visit, site, scheme, width):
    api, looks = serve("--allow-http"), {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
    check(visit(api.console_url(), **looks))
    fill_with_markup(api, site)
    fill_with_long_values(api, site)

    page = visit(api.console_url(name=MARKUP + LONG), **looks)
    titles = crawl(page, "/console/o/acme/")
    assert titles >= {"Endpoint settings", "Delivery", "Replay", "Event", "Inbox", "Verify the audit log", MARKUP}
    base, typed = f"{api.url}/console/o/acme", quote(MARKUP)
    for path in [f"events?q={typed}", f"events?since={typed}", f"audit?actorId={typed}&zone={typed}", typed]:
        page.goto(f"{base}/{path}")
        check(page)
    for tab, button, words in [("test", "Send a test", MARKUP), ("secret", "Rotate the secret", "whsec_")]:
        page.goto(f"{base}/endpoints/bad/{tab}")
        press(page, button)
        see(page, words)
        check(page)

    link(page, "Endpoints")
    link(page, "Add an endpoint")
    page.get_by_text("Advanced").click()
    for field in page.locator("main :is(input:not([type=hidden], [type=checkbox], [type=radio]), textarea)").all():
        field.fill(MARKUP)
    press(page, "Add the endpoint")
    see(page, "Correct what is marked")
    check(page)
    assert page.get_by_label("Description").input_value() == MARKUP
    check_a_pull_endpoint(page, api)

    check(visit(f"{api.url}/console?next={typed}", **looks))
    check(visit(f"{base}/endpoints?{typed}={typed}", **looks))
    page = sign_in(visit, api, **looks)
    titles = crawl(page, "/console/operator/")
    assert titles >= {"Overview", "Endpoints", "Plan", "Event type", "Keys", "Add an organization", MARKUP + LONG}

    page.goto(f"{base}/erasures")
    fill(page, {"Actor id": MARKUP + LONG, "Search": MARKUP})
    for button, words in [("Count what this would erase", MARKUP), ("Erase for good", "Done")]:
        press(page, button)
        see(page, words)
        check(page)
