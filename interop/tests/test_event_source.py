"""Other people's clients of server-sent events, and the example that the manual shows."""

import signal
import sys
import time
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
FOLLOW = TESTS.parent / "receivers/follow.js"
CLIENTS = {
    "eventsource 4": ["node", TESTS / "sse-client.js", "eventsource"],
    "eventsource 5": ["node", TESTS / "sse-client.js", "eventsource-5"],
    "fetch-event-source": ["node", TESTS / "sse-client.js", "fetch-event-source"],
    "httpx-sse": [sys.executable, TESTS / "sse_client.py"],
}
POSITION = "stream position"


def follow(start, api, query="", organization="acme"):
    """Starts every client. Each has had its first message when this returns."""
    key = api.create(f"/api/organizations/{organization}/keys", scopes=["event:read"])["key"]
    url = f"{api.url}/api/events/stream?{query}"
    return {name: start([*command, url], TIDINGS_KEY=key) for name, command in CLIENTS.items()}


def assert_all_print(followers, expected):
    assert {name: follower.line().strip() for name, follower in followers.items()} == dict.fromkeys(CLIENTS, expected)


def publish_while_away(serve, api, followers, stop, event_type):
    """Restarts the server, and publishes before any follower has connected again. Returns the new server."""
    for follower in followers.values():
        follower.process.send_signal(signal.SIGSTOP)
    api.process.send_signal(stop)
    api.process.wait()
    api = serve(port=api.base_url.port)
    api.create("/api/events", type=event_type)
    for follower in followers.values():
        follower.process.send_signal(signal.SIGCONT)
    return api


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_client_misses_an_event_when_it_reconnects_before_its_first(serve, start, stop):
    api = serve()
    followers = follow(start, api)
    api = publish_while_away(serve, api, followers, stop, "missed")
    assert_all_print(followers, "missed")
    api.post("/api/events", content='{"type": "last", "data": [\n\n1]}', headers={"content-type": "application/json"})
    assert_all_print(followers, "last")


def test_no_client_fails_or_expires_on_a_stream_that_is_silent_or_matches_nothing_for_long(serve, start):
    api = serve("--retention", "2s")
    api.put("/api/organizations/silent", json={}).raise_for_status()
    silent = follow(start, api, organization="silent")
    narrow = follow(start, api, "type=wanted")
    api.create("/api/events", type="other")

    # It comes after 15 s, by when the silent streams, which are older, have had their comment.
    assert_all_print(narrow, POSITION)
    api.post("/api/events", json={"type": "first"}, headers={"x-organization-id": "silent"}).raise_for_status()
    assert_all_print(silent, "first")

    deadline = time.monotonic() + 30
    while api.get("/api/events").json()["data"]:
        assert time.monotonic() < deadline, "retention removed nothing"
        time.sleep(0.01)
    api.process.terminate()
    api.process.wait()
    serve(port=api.base_url.port).create("/api/events", type="wanted")
    assert_all_print(narrow, "wanted")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_it_resumes_across_a_restart(serve, start, stop):
    api = serve()
    key = api.create("/api/organizations/acme/keys", scopes=["event:read"])["key"]
    api.create("/api/events", type="first")
    follower = start(["node", FOLLOW, str(api.base_url)], TIDINGS_KEY=key)
    assert follower.url == "First."
    api.post("/api/events", content='{"type": "second", "data": [\r\n1]}', headers={"content-type": "application/json"})
    assert follower.line() == "3 Second.\n"

    # Stopped, so that the next event is published while it is away.
    follower.process.send_signal(signal.SIGSTOP)
    api.process.send_signal(stop)
    api.process.wait()
    api = serve(port=api.base_url.port)
    api.create("/api/events", type="missed")
    follower.process.send_signal(signal.SIGCONT)
    assert follower.line() == "4 Missed.\n"
    api.create("/api/events", type="last")
    assert follower.line() == "5 Last.\n"
