"""Follows the guide to pulling, and checks what it promises of its agent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_files import block_with

PAGE = "docs/guides/pull-with-an-agent.md"
AGENT = block_with(PAGE, "#!/bin/sh")
CREATE = block_with(PAGE, "endpoints create")
PUBLISH = block_with(PAGE, "tidings send")
SERVE = "tidings serve --dev"


@pytest.fixture
def terminal(open_terminal, receiver):
    """A terminal in which the server runs, and the guide's endpoint has its two deliveries."""
    with open_terminal(receiver=receiver) as terminal:
        terminal.run("\n".join([SERVE, CREATE, PUBLISH]))
        yield terminal


def statuses(terminal):
    """The statuses of the endpoint's deliveries, oldest first."""
    terminal.run("tidings deliveries list agent --json > deliveries.jsonl")
    # The agent prints to the same terminal.
    printed = terminal.run("""echo "statuses $(jq --slurp --compact-output 'map(.status)' deliveries.jsonl)" """)
    return json.loads(printed.partition("statuses ")[2].splitlines()[0])[::-1]


def test_the_agent_has_at_most_twenty_lines_and_passes_shellcheck():
    assert len(AGENT.splitlines()) <= 20
    subprocess.run([Path(sys.executable).with_name("shellcheck"), "-"], input=AGENT, text=True, check=True)


def test_the_agent_acknowledges_rejects_and_outlasts_a_restart(terminal, tmp_path):
    (tmp_path / "agent.sh").write_text(terminal.localize(AGENT))
    terminal.run(block_with(PAGE, "sh agent.sh").strip() + " 2> agent.errors &")
    terminal.wait_until(lambda: statuses(terminal) == ["success", "failed"])
    assert "true\n" in terminal.printed()
    assert "jq exited with 1" in terminal.run(block_with(PAGE, "deliveries list"))

    terminal.run("stop")
    terminal.wait_until((tmp_path / "agent.errors").read_text)
    terminal.run(f"{SERVE}\n{PUBLISH}")
    terminal.wait_until(lambda: statuses(terminal) == ["success", "failed"] * 2)


def test_listen_does_the_pulling_with_the_token_that_pasting_again_has_kept(terminal):
    terminal.run(CREATE)
    terminal.run(block_with(PAGE, "tidings listen"))
    assert statuses(terminal) == ["success", "success"]
