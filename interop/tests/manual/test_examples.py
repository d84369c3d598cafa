"""The examples of the README, the guides and the reference run as they are written."""

import json
import re
import tomllib

import pytest
from markdown_files import FENCE, PAGES, block_with, blocks

# A block is run unless one of its lines begins with one of these.
NOT_RUN = {
    "cargo ": "builds from source, which takes minutes",
    "dist/build": "makes a release build; test_packages.py runs it on the debug one",
    "docker ": "needs a container engine",
    "sudo ": "changes the machine",
}

# These pages have files to save and programs that keep running. test_tutorial.py and test_agent.py follow them.
FOLLOWED_ELSEWHERE = {"docs/tutorial.md", "docs/guides/pull-with-an-agent.md"}

# What a page presumes, unless it is in SET_UP: the README's server.
USUAL = "tidings serve --dev\n"
MINE = """api /api/webhooks -d '{"id": "mine", "url": "http://127.0.0.1:9000/hook", "eventTypes": ["invoice.*"]}'\n"""
SET_UP = {
    "docs/guides/broodnet.md": "tidings serve --preset broodnet --dev",
    "docs/guides/change-the-master-key.md": USUAL + MINE + "stop",
    "docs/guides/recover-from-an-outage.md": USUAL + MINE + """api /api/events -d '{"type": "invoice.paid"}'""",
    "docs/guides/rotate-a-secret.md": USUAL + MINE,
    "docs/reference/usage.md": USUAL + """api /api/events -d '{"type": "invoice.paid"}'""",
}

# What the text says to do before the block that holds these words.
BEFORE = {
    "tidings restore ": "stop",
    "pg_dump ": """
        sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'
        export TIDINGS_OPERATOR_KEY=$(openssl rand -base64 32)
        TIDINGS_MASTER_KEY=$TIDINGS_OPERATOR_KEY tidings serve --database-url postgres://tidings@db.internal/tidings
        stop""",
    "tidings send events.jsonl": """echo '{"type": "a.b"}' > events.jsonl; echo '[{"id": "7"}]' > invoices.json""",
    "tidings verify ": r"""
        printf '{}' > body.json
        at=$(date --date 2026-07-18T10:00:00Z +%s)
        hex=$(sed s/^whsec_// signing.key | base64 -d | od -An -v -tx1 | tr -d ' \n')
        mac=$(printf 'a.%s.{}' "$at" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$hex" -binary | base64)
        printf 'webhook-id: a\nwebhook-timestamp: %s\nwebhook-signature: v1,%s\n' "$at" "$mac" > headers.txt""",
    "sslmode=verify-full": "sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'",
    "tidings copy ": """
        stop; unset TIDINGS_DATABASE_URL TIDINGS_OPERATOR_KEY_FILE TIDINGS_MASTER_KEY_FILE
        sql tidings -c 'DROP SCHEMA tidings CASCADE'""",
}


def runnable(page):
    return [block for block in blocks(page, "sh") if not re.search(f"^({'|'.join(NOT_RUN)})", block, re.M)]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page) and page not in FOLLOWED_ELSEWHERE])
def test_the_examples_run(page, shell):
    script = [SET_UP.get(page, USUAL)]
    for block in runnable(page):
        script += [*(step for words, step in BEFORE.items() if words in block), block]
    assert '"data":[]' not in shell("\n".join(script)), "an example lists nothing"


def test_the_issue_tracker_prints_what_its_guide_says(shell):
    script = "\n".join(runnable("docs/guides/build-an-issue-tracker.md"))
    expected = re.findall(r"^# (.*)", script, re.M)
    assert len(expected) > 5
    assert [line for line in shell(USUAL + script).splitlines() if line in expected] == expected


def test_starting_on_postgresql_again_from_a_new_shell_finds_the_same_keys(shell):
    block = block_with("docs/guides/run-on-postgresql.md", "tidings serve")
    empty = "sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'"
    shell(f"{empty}\n{block}")
    # A start with another master key is refused.
    shell(f"{block}\n{block}\nstop\n{empty}")


def test_restoring_a_damaged_dump_leaves_the_database_as_it_was(shell):
    page = "docs/guides/back-up-and-restore.md"
    dump, restore = block_with(page, "pg_dump "), block_with(page, "pg_restore ")
    damage = 'truncate --size -100 "$dump"'
    count = "sql tidings --tuples-only -c \"SELECT 'kept ' || COUNT(*) FROM tidings.organizations\""
    empty = "sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'"
    script = [BEFORE["pg_dump "], dump, restore, restore, damage, restore, count, empty]
    assert "kept 1\n" in shell("\n".join(script))


def test_the_examples_of_send_store_each_event_once_when_pasted_twice(shell):
    inputs = """
        echo '{"type": "a.b"} {"type": "a.b"}' > events.jsonl
        echo '[{"id": "7", "total": 1}, {"id": "7", "total": 2}, {"id": 8}, {"total": 3}]' > invoices.json
    """
    block = block_with("docs/guides/publish-events.md", "tidings send events.jsonl")
    listing = "tidings tail --after 0 --no-follow --type a.b --type invoice.paid"
    assert "stored 7\n" in shell("\n".join([USUAL, inputs, block, block, f'echo "stored $({listing} | wc -l)"']))


@pytest.mark.parametrize(
    ("page", "words", "file"),
    [
        ("docs/guides/install.md", "secrets.env", "etc/tidings/secrets.env"),
        ("docs/guides/install.md", "useradd", "etc/tidings/tidings.toml"),
        ("docs/guides/write-a-receiver.md", "signing.key", "signing.key"),
    ],
)
def test_pasting_again_keeps_a_private_file_as_it_is(page, words, file, shell, tmp_path):
    # Files are written for real, below the test's directory. What would change the machine does nothing.
    stand_ins = """
        mkdir -p etc/tidings etc/systemd/system; touch tidings.toml tidings.service
        sudo() { case $1 in useradd | systemctl) ;; *) "$@" ;; esac; }
        sudoedit() { :; }; tidings() { :; }
    """
    block = block_with(page, words).replace("/etc/", "etc/").replace("-g tidings ", "")
    shell(stand_ins + block)
    assert (tmp_path / file).stat().st_mode & 0o007 == 0
    (tmp_path / file).write_text("the only copy")
    shell(stand_ins + block)
    assert (tmp_path / file).read_text() == "the only copy"


def test_no_block_escapes_and_no_exception_is_stale():
    languages = {language for text in PAGES.values() for _, language, _ in FENCE.findall(text)}
    assert languages <= {"html", "jinja", "json", "nginx", "python", "rust", "sh", "sql", "text", "toml", "yaml"}
    assert [page for page, text in PAGES.items() if "```" in FENCE.sub("", text)] == []
    examples = "".join(block for page in PAGES for block in blocks(page, "sh"))
    assert [words for words in [*NOT_RUN, *BEFORE] if words not in examples] == []
    assert [page for page in SET_UP if not runnable(page)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "json")])
def test_the_json_parses(page):
    assert all(json.loads(block) for block in blocks(page, "json"))


def test_the_configuration_file_starts_a_server(serve, tmp_path):
    [text] = blocks("docs/reference/configuration.md", "toml")
    (tmp_path / "tidings.toml").write_text(text, encoding="utf-8")
    api, settings = serve("--config", tmp_path / "tidings.toml"), tomllib.loads(text)
    assert [plan["id"] for plan in api.get("/api/plans").json()["data"]] == list(settings["plans"])
    for name, fields in settings["event_types"].items():
        assert api.get(f"/api/event-types/{name}").json()["summary"] == fields["summary"]
