"""Changes by which the operator could lose deliveries, or store a type whose example does not fit."""

from playwright.sync_api import expect

from .steps import fill, link, press, see, sign_in


def test_a_downgrade_asks_with_the_count_and_keeps_what_was_typed(serve, visit, site):
    api = serve("--allow-http")
    api.put("/api/plans/free", json={"webhooks": False}).raise_for_status()
    api.create("/api/webhooks", id="held", url=site().url, eventTypes=["*"], paused=True)
    api.post("/api/events", json=[{"type": "t"}] * 3).raise_for_status()
    page = sign_in(visit, api, java_script_enabled=False)
    link(page, "Organizations")
    link(page, "acme")
    fill(page, {"Name": 'Müller & "Söhne"'})
    page.get_by_label("Plan", exact=True).select_option("free")
    press(page, "Save changes")
    see(page, "Give up 3 waiting deliveries?")

    press(page, "Go back")
    expect(page.get_by_label("Name", exact=True)).to_have_value('Müller & "Söhne"')
    expect(page.get_by_label("Plan", exact=True)).to_have_value("free")
    assert api.get("/api/webhooks/held").json()["health"]["waiting"] == 3

    # What someone else changes while the question is open must not be undone by the answer.
    press(page, "Save changes")
    see(page, "Give up 3 waiting deliveries?")
    api.put("/api/organizations/acme", json={"slug": "theirs"}).raise_for_status()
    press(page, "Give up and save")
    see(page, "Its plan does not include webhooks")
    organization = api.get("/api/organizations/acme").json()
    assert (organization["name"], organization["slug"]) == ('Müller & "Söhne"', "theirs")
    assert api.get("/api/webhooks/held").json()["health"]["waiting"] == 0


def test_editing_only_the_example_or_only_the_schema_is_refused_if_they_do_not_fit(serve, visit):
    api = serve()
    api.describe("t", schema={"required": ["a"]}, example={"a": 1})
    page = sign_in(visit, api)
    link(page, "Event types")
    link(page, "t")
    changes = {"Example": '{"b": 1}', "Schema": '{"required": ["b"]}'}
    for label, text in changes.items():
        field = page.get_by_label(label, exact=True)
        stored = field.input_value()
        field.fill(text)
        press(page, "Save changes")
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_have_value(text)
        field.fill(stored)

    fill(page, changes)
    press(page, "Save changes")
    see(page, "Your changes are saved")
