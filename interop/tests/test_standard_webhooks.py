"""The example receivers, which use the official Standard Webhooks packages, against real deliveries over HTTPS."""

import json

import pytest

DATA = {"from": "customer@example.com", "subject": "zażółć 🎉 \u2028 \0"}


@pytest.fixture
def api(serve):
    return serve("--preset", "broodnet")


@pytest.fixture
def endpoint(api, tap):
    return api.create("/api/webhooks", url=tap.url, eventTypes=["email_received"])


def publish(api):
    return api.create("/api/events", type="email_received", data=DATA)


def point(api, endpoint, receiver):
    api.patch(f"/api/webhooks/{endpoint['id']}", json={"url": receiver.url}).raise_for_status()
    return receiver


def test_a_delivery_verifies(api, endpoint, start_receiver):
    receiver = point(api, endpoint, start_receiver(endpoint["secret"]))
    accepted = publish(api)
    event = json.loads(receiver.line())
    assert (event["id"], event["type"], event["data"]) == (accepted["id"], "email_received", DATA)
    assert api.first_attempt(endpoint)["status"] == "success"


def test_a_tampered_body_id_or_time_is_rejected(api, endpoint, tap, start_receiver, https):
    publish(api)
    (headers, body), url = tap.next(), start_receiver(endpoint["secret"]).url
    later = str(int(headers["webhook-timestamp"]) + 1)
    assert https.post(url, headers=headers, content=body.replace(b"customer", b"customEr")).status_code == 401
    assert https.post(url, headers={**headers, "webhook-id": "other"}, content=body).status_code == 401
    assert https.post(url, headers={**headers, "webhook-timestamp": later}, content=body).status_code == 401
    assert https.post(url, headers=headers, content=body).status_code == 204


def test_a_rotated_out_secret_is_rejected(api, endpoint, tap, start_receiver, https):
    publish(api)
    headers, body = tap.next()
    rotated = api.create(f"/api/webhooks/{endpoint['id']}/rotate-secret")

    point(api, endpoint, start_receiver(endpoint["secret"]))
    publish(api)
    assert api.first_attempt(endpoint)["responseCode"] == 401

    updated = point(api, endpoint, start_receiver(rotated["secret"]))
    assert https.post(updated.url, headers=headers, content=body).status_code == 401
    publish(api)
    assert api.first_attempt(endpoint)["status"] == "success"
