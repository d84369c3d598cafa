"""The official CloudEvents SDKs publish in both modes, and read what is delivered."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent

ATTRIBUTES = {
    "specversion": "1.0",
    "id": "event-1",
    "source": "https://shop.example/orders",
    "type": "order.placed",
    "subject": "order 7",
    "region": "eu",
    "actorid": "u1",
}
TIME = datetime.fromisoformat("2026-10-29T20:10:36.500+01:00")
DATA = {"application/json": {"name": "zażółć 🎉", "n": [1.5, None]}, "text/plain": "ż\n", "image/png": b"\0\xff"}


def javascript(action, **given):
    command = ["node", Path(__file__).parent / "cloudevents-sdk.js", action]
    return json.loads(
        subprocess.run(command, input=json.dumps(given).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def publish_with_python(api, mode, attributes, data):
    encode = http.to_binary_event if mode == "binary" else http.to_structured_event
    message = encode(CloudEvent({**attributes, "time": TIME}, data))
    return api.post("/api/events", headers=message.headers, content=message.body).json()


def publish_with_javascript(api, mode, attributes, data):
    headers = {name: api.headers[name] for name in ["authorization", "x-organization-id"]}
    payload = {"bytes": list(data)} if isinstance(data, bytes) else {"data": data}
    url, attributes = str(api.base_url.join("/api/events")), {**attributes, "time": TIME.isoformat()}
    return javascript("publish", url=url, headers=headers, mode=mode, attributes=attributes, **payload)


@pytest.mark.parametrize("content_type", DATA)
@pytest.mark.parametrize("mode", ["binary", "structured"])
@pytest.mark.parametrize("publish", [publish_with_python, publish_with_javascript])
def test_what_either_sdk_publishes_both_read(serve, tap, publish, mode, content_type):
    api, attributes, data = serve(), {**ATTRIBUTES, "datacontenttype": content_type}, DATA[content_type]
    api.create("/api/webhooks", url=tap.url, format="cloudevents", eventTypes=["order.*"])
    assert publish(api, mode, attributes, data) == {"id": "event-1", "sequence": 2, "deliveries": 1, "duplicate": False}
    headers, body = tap.next()

    event = http.from_http_event(http.HTTPMessage(headers, body))
    assert (event.get_attributes(), event.get_data()) == ({**attributes, "time": TIME}, data)

    read = javascript("read", headers=headers, body=body.decode())
    assert {name: read["attributes"][name] for name in attributes} == attributes
    assert datetime.fromisoformat(read["attributes"]["time"]) == TIME
    assert (bytes(read["bytes"]) if "bytes" in read else read["data"]) == data


# Each is valid or nearly so, and one SDK or another fails on it as it is. With it stands what is sent in its place.
AWKWARD = [
    ({"time": "2026-07-18T10:15:60Z"}, {"time": "2026-07-18T10:15:59Z"}),
    ({"time": "2016-12-31t23:59:60.1234567891z"}, {"time": "2016-12-31T23:59:59.123456789Z"}),
    ({"time": "2026-07-18 10:00:00+0200"}, {"time": "2026-07-18T10:00:00+02:00"}),
    ({"time": "0000-01-01T00:00:00Z"}, {"time": None}),
    ({"datacontenttype": "application/xml", "data": {"a": 1}}, {"datacontenttype": "application/json"}),
    ({"datacontenttype": "application/xml", "data": "<a/>"}, {"datacontenttype": "application/xml"}),
    ({"schemaurl": "https://shop.example"}, {"schemaurl": None, "xschemaurl": "https://shop.example"}),
    ({"datacontentencoding": "base64", "data": {"a": 1}}, {"xdatacontentencoding": "base64"}),
]


def test_both_sdks_read_what_was_published_in_an_awkward_form(serve, tap):
    api = serve()
    api.create("/api/webhooks", url=tap.url, format="cloudevents", eventTypes=["order.*"])

    for number, (published, expected) in enumerate(AWKWARD):
        api.create("/api/events", **ATTRIBUTES | {"id": str(number)} | published)
        headers, body = tap.next()

        assert {name: json.loads(body).get(name) for name in expected} == expected
        assert http.from_http_event(http.HTTPMessage(headers, body)).get_data() == published.get("data")
        assert javascript("read", headers=headers, body=body.decode()).get("data") == published.get("data")
