"""The manual's limits on fields and parameters are the server's: the last value is accepted, and the next is not.

The limits on whole requests and responses are in the integration tests, which watch the server's memory meanwhile.
"""

import json

import pytest
from markdown_files import PAGES

NOTIFY = {"recipients": ["role:admin"]}


def text(length):
    """The manual counts characters, and this one takes four bytes of UTF-8, or two units of UTF-16."""
    return "\N{GRINNING FACE}" * length


def endpoint(**fields):
    """The test adds the URL."""
    return "POST", "/api/webhooks", {"json": {"eventTypes": ["none"]} | fields}


def event(**fields):
    return "POST", "/api/events", {"json": {"type": "t"} | fields}


def post(path, **fields):
    return "POST", path, {"json": fields}


def put(path, **fields):
    return "PUT", path, {"json": fields}


def get(path, **parameters):
    return "GET", path, {"params": parameters}


def keyed_event(key):
    return "POST", "/api/events", {"json": {"type": "t"}, "headers": {"idempotency-key": key}}


def attributes_of_size(size):
    attributes = {name: "v" * 2000 for name in "abcd"} | {"e": ""}
    return attributes | {"e": "v" * (size - len(json.dumps(attributes, separators=(",", ":"))))}


# By the page and the words that state them: each limit, and the request that has a given size.
LIMITS = {
    ("api", "{1,128}"): [
        (128, lambda n: put(f"/api/organizations/{'a' * n}")),
        (128, lambda n: put(f"/api/plans/{'a' * n}")),
        (128, lambda n: put(f"/api/resources/{'a' * n}")),
        (128, lambda n: endpoint(id="a" * n)),
    ],
    ("api", "1 to 200"): [(200, lambda n: get("/api/webhooks", limit=n))],
    ("api", "255 characters"): [
        (255, lambda n: put("/api/organizations/acme", name=text(n))),
        (255, lambda n: put("/api/resources/r", name=text(n))),
        (255, lambda n: post("/api/operator-keys", name=text(n), scopes=["event:read"])),
        (255, lambda n: post("/api/sources", name=text(n), scheme="standard")),
        (255, lambda n: post("/api/organizations/acme/sessions", userId="u", name=text(n))),
        (255, lambda n: event(id=text(n))),
        (255, lambda n: event(type="t" * n)),
        (255, lambda n: event(subject=text(n))),
    ],
    ("api", "actor's `id`, `name`, `email` or `address` | 2,048 characters"): [
        (2048, lambda n: event(actor={"type": "user", "name": text(n)})),
        (2048, lambda n: event(actor={"type": "user", "id": text(n)})),
    ],
    ("api", "64, of 2,048 characters each and 8 KiB together as JSON"): [
        (64, lambda n: put("/api/resources/r", attributes={f"a{each}": "v" for each in range(n)})),
        (2048, lambda n: put("/api/resources/r", attributes={"a": "é" * n})),
        (8192, lambda n: put("/api/resources/r", attributes=attributes_of_size(n))),
    ],
    ("api", "4,096 characters"): [
        (4096, lambda n: endpoint(description=text(n))),
        (4096, lambda n: put("/api/event-types/d", description=text(n))),
    ],
    ("endpoints", "16 to 256 characters"): [(256, lambda n: endpoint(secret=text(n)))],
    ("endpoints", "8,192 characters"): [(8192, lambda n: endpoint(authHeader={"name": "X-Key", "value": "v" * n}))],
    ("endpoints", "up to 20 delays of 1 to 86,400, and `timeoutSeconds`, of 1 to 60"): [
        (20, lambda n: endpoint(retry={"delaysSeconds": [1] * n})),
        (86_400, lambda n: endpoint(retry={"delaysSeconds": [n]})),
        (60, lambda n: endpoint(retry={"timeoutSeconds": n})),
    ],
    ("endpoints", "1 to 1,024"): [(1024, lambda n: endpoint(maxConcurrency=n))],
    ("endpoints", "1 to 1,000,000"): [(1_000_000, lambda n: endpoint(rateLimitPerSecond=n))],
    ("endpoints", "up to 10 [JSON pointers]"): [
        (10, lambda n: endpoint(filter={f"/data/{each}": [1] for each in range(n)}))
    ],
    ("endpoints", "12 levels"): [(12, lambda n: endpoint(filter={"/data" * n: [1]}))],
    ("endpoints", "1 to 256 allowed values"): [(256, lambda n: endpoint(filter={"/data": list(range(n))}))],
    ("endpoints", "strings of up to 2,048 characters"): [(2048, lambda n: endpoint(filter={"/data": [text(n)]}))],
    ("access", "1 to 86,400"): [(86_400, lambda n: post("/api/organizations/acme/sessions", userId="u", ttlSeconds=n))],
    ("event-types", "templates of up to 4,096 characters"): [
        (4096, lambda n: put("/api/event-types/d", summary=text(n))),
        (4096, lambda n: put("/api/event-types/d", notify=NOTIFY | {"body": text(n)})),
    ],
    ("event-types", "Up to 32 roles"): [
        (32, lambda n: put("/api/event-types/d", notify={"recipients": [f"/{each}" for each in range(n)]}))
    ],
    ("publishing", "1 to 255 printable"): [(255, lambda n: keyed_event("k" * n))],
    ("reading", "for up to 256"): [(256, lambda n: get("/api/events", type=[f"t{each}" for each in range(n)]))],
    ("reading", "at most 30"): [(30, lambda n: get("/api/events", after=0, wait=n))],
    ("reading", "over 1,000 different terms"): [
        (1000, lambda n: get("/api/search", q=" ".join(f"w{each}" for each in range(n))))
    ],
}


@pytest.mark.parametrize(("page", "words"), LIMITS)
def test_the_manual_states_the_limit(page, words):
    assert words in " ".join(PAGES[f"docs/reference/{page}.md"].split())


def test_the_last_value_is_accepted_and_the_next_is_invalid(serve, tap):
    api, faults = serve(), []
    for (_, words), limits in LIMITS.items():
        for limit, request_of_size in limits:
            for size, statuses in [(limit, {200, 201, 202}), (limit + 1, {422})]:
                method, path, options = request_of_size(size)
                if (method, path) == ("POST", "/api/webhooks"):
                    options["json"]["url"] = tap.url
                response = api.request(method, path, **options)
                if response.status_code not in statuses:
                    faults.append(f"{words}: {method} {path[:40]} of {size} got {response.text[:200]}")
    assert not faults, "\n".join(faults)
