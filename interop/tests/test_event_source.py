"""The `eventsource` package, in the example that the manual shows."""

import signal
from pathlib import Path

import pytest

FOLLOW = Path(__file__).parent.parent / "receivers/follow.js"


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
