"""Uses the client that openapi-python-client makes. test_generated_clients.py puts it on the path."""

import json
import sys

from tidings import AuthenticatedClient, models
from tidings.api.deliveries import list_deliveries
from tidings.api.endpoints import create_endpoint, get_endpoint, update_endpoint
from tidings.api.event_types import put_event_type
from tidings.api.events import get_event, list_events, publish
from tidings.api.resources import put_resource

url, key, receiver = sys.argv[1:]
api = AuthenticatedClient(url, key, headers={"x-organization-id": "acme"}, httpx_args={"trust_env": False})


def ok(operation, *path, **arguments):
    answer = operation.sync(*path, client=api, **arguments)
    assert answer is not None and not isinstance(answer, models.Problem), answer
    return answer


ok(put_resource, "project", body=models.ResourceFields.from_dict({"attributes": {"tier": "gold"}}))
described = models.EventTypeFields(schema={"type": "object"}, notify=models.Notify(title="Paid"))
ok(put_event_type, "order.paid", body=described)

endpoint = ok(create_endpoint, body=models.NewEndpoint(url=receiver, event_types=["order.*"]))
ok(update_endpoint, endpoint.id, body=models.EndpointFields(description="Orders"))

event = models.NewEvent(type_="order.paid", resource_id="project", data={"total": 12})
accepted = ok(publish, body=event, idempotency_key="once")
assert ok(publish, body=event, idempotency_key="once").duplicate
cloud_event = models.CloudEvent(specversion="1.0", id="7", source="/shop", type_="order.paid", data={})
cloud_event["region"] = "eu"
assert [each.id for each in ok(publish, body=[cloud_event]).data] == ["7"]

assert ok(get_event, str(accepted.sequence)).data == event.data
assert len(ok(list_deliveries, endpoint.id).data) == 2
newest, oldest = ok(list_events, type_=["order.*"]).data
print(json.dumps([oldest.resource["tier"], newest.extensions["region"], get_endpoint.sync("absent", client=api).code]))
