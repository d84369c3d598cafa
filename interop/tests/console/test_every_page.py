"""Follows every link, with markup in every field and answer."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest

from .steps import link, press, see, sign_in

AXE = (Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js").read_text()
MARKUP = "\"'></textarea></pre></title><script>alert(1)</script><b/class=injected>"
LONG = "W" * 150
LOOK = """async () => ({
    injected: document.querySelectorAll(".injected, script:not([src])").length,
    overflow: document.documentElement.scrollWidth > innerWidth,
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
    api.patch("/api/webhooks/bad", json={"filter": {"/subject": [text]}}).raise_for_status()
    actor = dict.fromkeys(["type", "id", "name", "email", "address"], text)
    api.create("/api/events", type=MARKUP, id=text, subject=text, resourceId="r", actor=actor, data=data)
    api.create("/api/webhooks/good/replays", since="2000-01-01T00:00:00Z")
    api.first_attempt({"id": "bad"})
    api.wait_for("/api/inbox?userId=u&role=admin", 1)
    api.wait_for(f"/api/audit?subject={quote(text)}", 1)


def check(page):
    page.wait_for_load_state()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    page.evaluate(AXE)
    assert page.evaluate(LOOK) == {"injected": 0, "overflow": False, "violations": []}, page.url


def shape(url):
    """Pages that differ only in a generated id or a parameter's value are looked at once."""
    return re.sub(r"[0-9a-f-]{36}|=[^&]*|#.*", "", url)


def crawl(page, part):
    queue, seen, titles = [page.url], {shape(page.url)}, set()
    while queue:
        assert page.goto(queue.pop()).ok, page.url
        check(page)
        titles.add(page.title().split(" · ")[0])
        for url in page.locator("a:not([download])").evaluate_all("(links) => links.map((link) => link.href)"):
            if part in url and shape(url) not in seen and "reach=" not in url:
                seen.add(shape(url))
                queue.append(url)
    return titles


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
def test_every_page_shows_text_as_text_fits_and_is_accessible(serve, visit, site, scheme, width):
    api, looks = serve("--allow-http"), {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
    check(visit(api.console_url(), **looks))
    fill_with_markup(api, site)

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
    for field in page.locator("main :is(input:not([type=hidden], [type=checkbox]), textarea)").all():
        field.fill(MARKUP)
    press(page, "Add the endpoint")
    see(page, "Correct what is marked")
    check(page)
    assert page.get_by_label("Description").input_value() == MARKUP

    check(visit(f"{api.url}/console?next={typed}", **looks))
    check(visit(f"{base}/endpoints?{typed}={typed}", **looks))
    titles = crawl(sign_in(visit, api, **looks), "/console/operator/")
    assert titles >= {"Overview", "Endpoints", "Plan", "Event type", "Keys", "Add an organization", MARKUP + LONG}
