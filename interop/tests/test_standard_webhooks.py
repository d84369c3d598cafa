"""The example receivers, which use the official Standard Webhooks packages, against real deliveries over HTTPS."""

import json
import time
from base64 import b64decode

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from standardwebhooks import Webhook, WebhookVerificationError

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


def test_either_secret_verifies_during_the_grace_and_only_the_new_one_after_it(api, endpoint, tap):
    rotated = api.create(f"/api/webhooks/{endpoint['id']}/rotate-secret", graceSeconds=3)
    publish(api)
    headers, body = tap.next()
    for secret in (endpoint["secret"], rotated["secret"]):
        assert Webhook(secret).verify(body, headers)["data"] == DATA

    time.sleep(3)
    publish(api)
    headers, body = tap.next()
    assert Webhook(rotated["secret"]).verify(body, headers)["data"] == DATA
    with pytest.raises(WebhookVerificationError):
        Webhook(endpoint["secret"]).verify(body, headers)


def test_v1a_verifies_with_openssl_and_does_not_disturb_v1(api, tap):
    endpoint = api.create("/api/webhooks", url=tap.url, eventTypes=["*"], signatures=["standard", "ed25519"])
    publish(api)
    headers, body = tap.next()
    Webhook(endpoint["secret"]).verify(body, headers)

    key = Ed25519PublicKey.from_public_bytes(b64decode(endpoint["publicKey"].removeprefix("whpk_")))
    signature = b64decode(dict(entry.split(",") for entry in headers["webhook-signature"].split())["v1a"])
    content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    key.verify(signature, content)
    with pytest.raises(InvalidSignature):
        key.verify(signature, content + b" ")
