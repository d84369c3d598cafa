"""Runs each expression in the manual's table of the `standardwebhooks` packages, against a real delivery."""

import json
import subprocess
from base64 import b64encode
from importlib.metadata import version

import pytest
import standardwebhooks
from markdown_files import CHECKOUT, PAGES, code_spans, table_rows

GUIDE = PAGES["docs/guides/write-a-receiver.md"]
ADVICE = {row["To verify"]: row for row in table_rows(GUIDE)}
INTEROP = CHECKOUT / "interop"

JSON_EVENT = ("application/json", '{"name": "zażółć"}'.encode())
RAW = "Text, bytes or an empty body, in the `raw` format"
# Each case has its row in the table, the endpoint's fields, and the event's content type and data.
CASES = {
    "whsec": ("With a `whsec_` secret", {}, JSON_EVENT),
    "plain secret": ("With any other secret", {"secret": "a secret of our own choice!"}, JSON_EVENT),
    "ed25519": ("An `ed25519` signature", {"signatures": ["ed25519"]}, JSON_EVENT),
    "dotted id": ("An `ed25519` signature", {"id": "shop.eu.1", "signatures": ["standard", "ed25519"]}, JSON_EVENT),
    "text": (RAW, {"format": "raw"}, ("text/plain", "ż\n".encode())),
    "bytes": (RAW, {"format": "raw"}, ("image/png", b"\0\xff")),
    "empty": (RAW, {"format": "raw"}, ("text/plain", b"")),
}

NODE_SCRIPT = """
import { Webhook, WebhookAsymmetric, WebhookVerificationError } from "standardwebhooks";
const { secret, endpointId, publicKey, headers, base64 } = JSON.parse(process.argv[1]);
const body = Buffer.from(base64, "base64");
try {
  EXPRESSION;
  console.log(true);
} catch (error) {
  if (!(error instanceof WebhookVerificationError)) throw error;
  console.log(false);
}
"""


def signed_id(endpoint):
    return endpoint["id"].replace(".", "%2E")


def verifies_in_python(row, endpoint, headers, body):
    [expression] = code_spans(ADVICE[row]["Python"])
    keys = {"secret": endpoint["secret"], "endpoint_id": signed_id(endpoint), "public_key": endpoint["publicKey"]}
    try:
        eval(expression, {**vars(standardwebhooks), **keys, "headers": headers, "body": body})
    except standardwebhooks.WebhookVerificationError:
        return False
    return True


def verifies_in_node(row, endpoint, headers, body):
    [expression] = code_spans(ADVICE[row]["Node.js"])
    keys = {"secret": endpoint["secret"], "endpointId": signed_id(endpoint), "publicKey": endpoint["publicKey"]}
    given = json.dumps({**keys, "headers": headers, "base64": b64encode(body).decode()})
    command = ["node", "--input-type=module", "--eval", NODE_SCRIPT.replace("EXPRESSION", expression), given]
    return json.loads(subprocess.run(command, cwd=INTEROP, stdout=subprocess.PIPE, check=True).stdout)


def publish(api, content_type, data):
    headers = {"content-type": content_type, "ce-specversion": "1.0", "ce-id": "1", "ce-source": "s", "ce-type": "t"}
    api.post("/api/events", headers=headers, content=data).raise_for_status()


@pytest.mark.parametrize("case", CASES)
def test_the_advice_accepts_a_delivery_and_refuses_a_changed_one(serve, tap, case):
    row, fields, event = CASES[case]
    api = serve()
    endpoint = api.create("/api/webhooks", url=tap.url, eventTypes=["t"], **fields)
    publish(api, *event)
    headers, body = tap.next()

    for verifies in (verifies_in_python, verifies_in_node):
        assert verifies(row, endpoint, headers, body)
        assert not verifies(row, endpoint, headers, body + b" ")


def test_either_public_key_verifies_during_a_rotation_and_only_for_its_endpoint(serve, tap):
    row, fields, event = CASES["ed25519"]
    api = serve()
    endpoint = api.create("/api/webhooks", url=tap.url, eventTypes=["t"], **fields)
    rotated = api.create(f"/api/webhooks/{endpoint['id']}/rotate-secret", graceSeconds=600)
    publish(api, *event)
    headers, body = tap.next()

    assert rotated["publicKey"] != endpoint["publicKey"]
    assert verifies_in_python(row, endpoint, headers, body)
    assert verifies_in_python(row, rotated, headers, body)
    assert not verifies_in_python(row, {**rotated, "id": "another"}, headers, body)


def test_every_row_is_tried_with_the_version_that_the_manual_names():
    assert {row for row, _, _ in CASES.values()} == set(ADVICE)
    package = json.loads((INTEROP / "node_modules/standardwebhooks/package.json").read_text())
    assert package["version"] == version("standardwebhooks")
    assert f"version {package['version']} " in GUIDE
