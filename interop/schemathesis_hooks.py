"""Loaded by Schemathesis in test_openapi.py. Keeps its requests on loopback, and leads them to things that exist."""

import collections
import functools
import hmac
import itertools
import json
import os
import re
import time

import httpx
import requests
import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import RejectedPositiveData

RECEIVER, SECRET = os.environ["RECEIVER"], "a-secret-for-tests"
api = httpx.Client(base_url=os.environ["SERVER"], headers=json.loads(os.environ["HEADERS"]), trust_env=False)
names = (f"seed{number}" for number in itertools.count())
calls = collections.Counter()
rewritten = set()  # The ids of the cases whose query and body are not what Schemathesis made
redirected = set()  # Those whose path is not
send = requests.Session.send


def harmless(value):
    """Every `url` is the receiver's. One that is too long stays so, and is no URL. No `receive` waits."""
    if isinstance(value, list):
        return [harmless(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(url := value.get("url"), str):
        value = value | {"url": RECEIVER if len(url) <= 2048 else "x" * len(url)}
    if type(wait := value.get("waitSeconds")) is int and 0 <= wait <= 30:
        value = value | {"waitSeconds": 0}
    return {name: harmless(item) for name, item in value.items()}


def guarded_send(session, request, **options):
    """Below the hooks, since probes and checks make requests that no hook sees."""
    assert request.url.startswith(os.environ["SERVER"] + "/")
    request.url = re.sub(r"(?<=[?&]wait=)([12]?\d|30)(?=&|$)", "0", request.url)
    if request.body:
        try:
            body = json.loads(request.body)
        except ValueError:
            body = None
            request.body = b"not JSON"
        safe = harmless(body)
        if isinstance(safe, list) and "/api/webhooks" in request.url:  # serde can read a struct from an array
            safe = ["no URL" if isinstance(item, str) else item for item in safe]
        if safe != body:
            request.body = json.dumps(safe).encode()
        request.prepare_content_length(request.body)
        if "/ingest/" in request.url:
            signed = request.body.encode() if isinstance(request.body, str) else request.body
            request.headers["x-skribly-signature"] = "sha256=" + hmac.digest(SECRET.encode(), signed, "sha256").hex()
    return send(session, request, **options)


requests.Session.send = guarded_send


def post(path, **fields):
    return api.post(path, json=fields).raise_for_status().json()


def put(collection, **fields):
    api.put(f"{collection}/{(name := next(names))}", json=fields).raise_for_status()
    return name


def publish(event_type):
    fields = {"subject": "seed", "actor": {"id": "a"}, "recipients": ["u"], "resourceId": put("/api/resources")}
    return post("/api/events", type=event_type, data={"total": 1200}, **fields)


def newest(path, ready=lambda item: True):
    deadline = time.monotonic() + 30
    while not ((items := api.get(path).raise_for_status().json()["data"]) and ready(items[0])):
        assert time.monotonic() < deadline, path
        time.sleep(0.01)
    return items[0]["id"]


def make(collection):
    """A new thing in this collection, and its id."""
    match collection.split("/")[1:]:
        case ["api", "organizations"]:
            name = put(collection)
            make(f"{collection}/{name}/keys")
            make(f"{collection}/{name}/sessions")
            return name
        case ["api", "plans" | "resources"]:
            return put(collection)
        case ["api", "event-types"]:
            return put(collection, schema={"type": "object"}, example={}, notify={"recipients": ["role:admin"]})
        case [*_, "keys" | "operator-keys"]:
            return post(collection, scopes=["event:read"])["id"]
        case [*_, "sessions"]:
            return post(collection, userId="u")["id"]
        case ["api", "sources"] | ["ingest"]:
            return post("/api/sources", scheme="skribly", secret=SECRET)["id"]
        case ["api", "events"]:
            return publish("seed")["sequence"]
        case ["api", "inbox"]:
            publish("seed")
            return newest("/api/inbox?userId=u")
        case ["api", "inbox", "subscriptions"]:
            return post(collection, userId="u", state="mute", subject=next(names))["id"]
        case ["api", "erasures"]:
            return post(collection, subject="nothing")["id"]
        case ["api", "webhooks"]:
            name = next(names)
            post(collection, id=name, url=RECEIVER, eventTypes=[name], signatures=["standard", "ed25519"])
            publish(name)
            make(f"{collection}/{name}/replays")
            return name
        case [*_, "deliveries"]:
            return newest(collection, lambda delivery: delivery["status"] != "pending")
        case [*_, "replays"]:
            return post(collection, since="2020-01-01T00:00:00Z")["id"]
    raise NotImplementedError(f"nothing makes an item of {collection}")


def make_pull_endpoint():
    """A new pull endpoint with a delivery, and its id."""
    name = next(names)
    post("/api/webhooks", id=name, type="pull", eventTypes=[name])
    publish(name)
    return name


@functools.lru_cache(maxsize=1)
def real_ids(template, occasion):
    """Each occasion has its own things, so that what one operation spoils is not missed by the next."""
    if re.fullmatch(r"/api/webhooks/\{id\}/(receive|ack|nack|extend)", template):
        return {"id": make_pull_endpoint()}
    ids = {}
    for parameter in re.finditer(r"/\{(\w+)\}", template):
        ids[parameter[1]] = make(template[: parameter.start()].format(**ids))
    return ids


RECEIPT = post(f"/api/webhooks/{make_pull_endpoint()}/receive", waitSeconds=30)["data"][0]["receipt"]

# The server accepts these, where chance seldom finds a request that it does. Other operations get `{}`.
BODIES = {
    "POST /api/events": {"type": "invoice.paid", "id": "repeated"},
    "POST /api/erasures": {"subject": "nothing"},
    "POST /api/inbox/subscriptions": {"state": "mute", "subject": "s"},
    "POST /api/operator-keys": {"scopes": ["event:read"]},
    "POST /api/organizations/{id}/keys": {"scopes": ["event:read"]},
    "POST /api/organizations/{id}/sessions": {"userId": "u"},
    "POST /api/sources": {"scheme": "standard"},
    "POST /api/webhooks": {"url": RECEIVER, "eventTypes": ["invoice.*"]},
    "POST /api/webhooks/{id}/ack": {"receipts": [RECEIPT]},
    "POST /api/webhooks/{id}/extend": {"receipts": [RECEIPT], "leaseSeconds": 60},
    "POST /api/webhooks/{id}/nack": {"receipts": [RECEIPT]},
    "POST /api/webhooks/{id}/replays": {"since": "2020-01-01T00:00:00Z"},
    "POST /ingest/{id}": {"specversion": "1.0", "id": "repeated", "source": "/a", "type": "invoice.paid"},
}
QUERIES = {"userId": "u", "q": "seed", "id": "repeated"}


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = case.operation
    if case.path == "/api/organizations/{id}" and case.path_parameters.get("id") == api.headers["x-organization-id"]:
        case.path_parameters["id"] = "another"
    if case.method.upper() != operation.method.upper() or case.meta.phase.name == "stateful":
        return
    turn = calls[operation.label]
    calls[operation.label] += 1
    if turn % 4 != 3:
        occasion = (operation.label, turn if case.method.upper() == "DELETE" else turn // 40)
        redirected.add(case.id)
        case.path_parameters = {name: str(value) for name, value in real_ids(case.path, occasion).items()}
    if case.query and case.meta.generation.mode.is_positive:
        # These would be refused first, and hide what the server thinks of the other parameters.
        case.query = {name: value for name, value in case.query.items() if name not in ["cursor", "mailboxId"]}
    if turn % 20 == 0:
        rewritten.add(case.id)
        case.query = {each.name: QUERIES[each.name] for each in operation.query if each.name in QUERIES}
        case.headers = {"x-organization-id": api.headers["x-organization-id"]}
        if operation.body:
            case.body, case.media_type = BODIES.get(operation.label, {}), "application/json"


@schemathesis.hook
def after_call(context, case, response):
    if 200 <= response.status_code < 300 and case.method.upper() == case.operation.method.upper():
        with open("succeeded", "a", encoding="utf-8") as succeeded:
            print(case.operation.label, file=succeeded)


# The server's rules that the document's schemas do not state.
BEYOND_SCHEMAS = [
    # They depend on what is stored, on the caller, or on the time.
    r"^cursor must be a list's nextCursor",
    r"^receipts item \d+ must be the `receipt` of a delivery",
    r"^\S+ `.+` does not exist",
    r"^\S+ cannot be changed",
    r"^secret is changed with POST",
    r"^Idempotency-Key was already used",
    r"^after (is beyond the stream's last|must be an event's) sequence",
    r"^userId is required with a key",
    r"^scopes `.+` is only for operator keys",
    r"^resourceIds is only for organization keys",
    r"^expiresAt must be in the future",
    # The parameter is shared with lists that have no such limit.
    r"^offset must be at most 10,000 here",
    # They relate two fields.
    r"^\S+ cannot be used together with ",
    r"^\S+ cannot be used with a pull endpoint",
    r"^url is required",  # Unless `type` is `pull`
    r"^\S+ must be the same as ",
    r"^wait needs after",
    r"^order can be `time` only together with subject",
    r"^subject or resourceId or type is required",
    r"^body must have at least one of ",
    r"^until must be later than since",
    # The value is in a language of its own: a pointer into an event, an address, a template or a JSON Schema.
    r"^filter (is not valid: )?has `",
    r"^alertEmails must (have only addresses|not have `.+` twice)",
    r"^q must have 1 to 1,000 words",
    r"^schema is not a valid JSON Schema",
    r"^notify\.tone must be one of",
]


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """Returns whether the failure counts."""
    if isinstance(failure, AcceptedNegativeData):
        was_mended = case.id in rewritten or (case.id in redirected and " in path " in failure.message)
        return not was_mended and response.status_code != 413
    if isinstance(failure, RejectedPositiveData):
        if case.path == "/ingest/{id}":  # Its body is the sender's, in one of several formats
            return False
        if "must be a whole number" in response.text and re.search(r"\d\.0\b", json.dumps(case.body, default=str)):
            return False  # To JSON Schema 5.0 is an integer, and it has no way to rule that spelling out
        errors = response.json().get("errors") or {"": [response.json()["detail"]]}
        problems = [f"{field} {problem}" for field in errors for problem in errors[field]]
        return not all(re.search("|".join(BEYOND_SCHEMAS), problem) for problem in problems)
    return True


# So that no list is empty.
for collection in [
    "erasures",
    "event-types",
    "inbox",
    "inbox/subscriptions",
    "operator-keys",
    "plans",
    "sources",
    "webhooks",
]:
    make(f"/api/{collection}")
