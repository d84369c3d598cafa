"""The manual's examples run, its links resolve, and it mentions every flag and route."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import textwrap
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text(encoding="utf-8")
    for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)

# A block is run unless one of its lines begins with one of these.
NOT_RUN = {
    "cargo ": "builds from source, which takes minutes",
    "dist/build": "makes a release build; test_packages.py runs it on the debug one",
    "docker ": "needs a container engine",
    "sudo ": "changes the machine",
}

# Commands that would not end are made to, and an answer of 400 or more is a failure.
SHELL = r"""
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "failed with $?: $BASH_COMMAND" >&2' ERR
curl() {
  command curl --disable --silent --show-error --fail-with-body "$@" || [[ $? = 28 && $* = *--max-time* ]] || return
  echo
}
stop() { if [[ ${server-} ]]; then kill "$server"; wait "$server"; server=; fi; }
tidings() {
  case $1 in
    serve)
      stop
      "$BINARY" "$@" >&2 & server=$!
      until curl "$TIDINGS_URL/readyz" &>/dev/null; do kill -0 "$server"; command sleep 0.02; done ;;
    listen) "$BINARY" "$@" --after 0 --no-follow ;;
    *) "$BINARY" "$@" ;;
  esac
}
sleep() { while api /metrics | grep '^tidings_reader_lag_events.* [1-9]' >/dev/null; do command sleep 0.02; done; }
sql() { psql --quiet --set ON_ERROR_STOP=1 "postgres://app@db.internal/$1" "${@:2}"; }
"""

# What a page presumes, unless it is in SET_UP: the README's server, and a key of its organization.
USUAL = """
tidings serve --dev
KEY=$(api /api/organizations/demo/keys -d '{"scopes": ["webhook:create", "webhook:read", "webhook:manage",
  "event:publish", "source:manage"]}' | jq -r .key)
"""
MINE = """api /api/webhooks -d '{"id": "mine", "url": "http://127.0.0.1:9000/hook", "eventTypes": ["invoice.*"]}'\n"""
SET_UP = {
    "docs/broodnet.md": "tidings serve --preset broodnet --dev",
    "docs/controls.md": USUAL + MINE,
    "docs/recovery.md": USUAL + MINE + """api /api/events -d '{"type": "invoice.paid"}'""",
    "docs/rotation.md": USUAL + MINE,
}

# What the text says to do before the block that holds these words.
BEFORE = {
    "tidings restore ": "stop",
    "pg_dump ": """
        export TIDINGS_OPERATOR_KEY=$(openssl rand -base64 32)
        TIDINGS_MASTER_KEY=$TIDINGS_OPERATOR_KEY tidings serve --database-url postgres://tidings@db.internal/tidings
        stop""",
    "> new.key": "sql tidings -c 'DROP SCHEMA tidings CASCADE'",
    "tidings send events.jsonl": """echo '{"type": "a.b"}' > events.jsonl; echo '[{"id": "7"}]' > invoices.json""",
    "--format tracker": """tidings send --type tracker.issue.created --data '{"issue": {"key": "A-1", "title": ""}}'""",
    "tidings verify ": r"""
        printf '{}' > body.json
        at=$(date --date 2026-07-18T10:00:00Z +%s)
        hex=$(sed s/^whsec_// signing.key | base64 -d | od -An -v -tx1 | tr -d ' \n')
        mac=$(printf 'a.%s.{}' "$at" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$hex" -binary | base64)
        printf 'webhook-id: a\nwebhook-timestamp: %s\nwebhook-signature: v1,%s\n' "$at" "$mac" > headers.txt""",
    "tidings copy ": """
        stop; unset TIDINGS_DATABASE_URL TIDINGS_OPERATOR_KEY_FILE TIDINGS_MASTER_KEY_FILE
        sql tidings -c 'DROP SCHEMA tidings CASCADE'""",
}


def blocks(page, language):
    return [textwrap.dedent(body) for _, found, body in FENCE.findall(PAGES[page]) if found == language]


def block_with(page, words):
    [block] = [block for block in blocks(page, "sh") if words in block]
    return block


def runnable(page):
    return [block for block in blocks(page, "sh") if not re.search(f"^({'|'.join(NOT_RUN)})", block, re.M)]


@contextlib.contextmanager
def reserved_port():
    """Bound but not listening, so that the system gives it to nobody else and our own server can still take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def receiver():
    """The address of a plain HTTP receiver that accepts anything."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def postgres(pems):
    """The address of a PostgreSQL with TLS, and with the databases `app` and `tidings` of the roles so named."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, reserved_port() as port:
        pem = Path(shutil.copy(pems / "server.pem", directory))
        pem.chmod(0o600)
        if user:
            shutil.chown(directory, user)
            shutil.chown(pem, user)

        def run(program, *arguments):
            subprocess.run([programs / program, *arguments], check=True, cwd=directory, user=user, env={}, timeout=60)

        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c ssl=on -c ssl_cert_file={pem} -c ssl_key_file={pem}"
        run("initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=app", "data")
        run("pg_ctl", "start", "--pgdata=data", "--options", settings)
        try:
            statements = ["CREATE DATABASE app", "CREATE USER tidings", "CREATE DATABASE tidings OWNER tidings"]
            run("psql", f"postgres://app@127.0.0.1:{port}/postgres", *[f"--command={each}" for each in statements])
            yield f"127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")


@pytest.fixture
def shell(request, built, receiver, pems, tmp_path):
    """Runs a script in which every address has become one of this test's, and returns its output."""

    def shell(script):
        database = request.getfixturevalue("postgres") if "postgres://" in script else "unused"
        [api] = re.findall(r"^api\(\) \{$.*?^\}$", PAGES["README.md"], re.M | re.S)
        shutil.copy(pems / "authority.pem", tmp_path / "ca.pem")
        with reserved_port() as port, tempfile.TemporaryFile("w+", encoding="utf-8") as output:
            server = f"127.0.0.1:{port}"

            def ours(url):
                if url["scheme"].startswith("postgres"):
                    return f"postgres://{url['user'] or ''}{database}"
                return f"http://{server if url['host'].endswith(':8484') else receiver}"

            script = f"{SHELL}\n{api}\n{script}\nstop"
            script = re.sub(r"""(?P<scheme>\w+)://(?P<user>[^\s/@]+@)?(?P<host>[^\s/'"$]+)""", ours, script)
            script = re.sub(r"--listen[ =]\S+", f"--listen {server}", script)
            variables = {
                "PATH": os.environ["PATH"],
                "BINARY": built.resolve() / "tidings",
                "TIDINGS_LISTEN": server,
                "TIDINGS_URL": f"http://{server}",
            }
            options = {"cwd": tmp_path, "env": variables, "stdin": subprocess.DEVNULL, "stdout": output}
            bash = subprocess.Popen(["bash", "-c", script], start_new_session=True, **options)
            try:
                bash.wait(timeout=60)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(bash.pid, signal.SIGKILL)
                output.seek(0)
                print(printed := output.read())
        assert bash.returncode == 0
        return printed

    return shell


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_the_examples_run(page, shell):
    script = [SET_UP.get(page, USUAL)]
    for block in runnable(page):
        script += [*(step for words, step in BEFORE.items() if words in block), block]
    assert '"data":[]' not in shell("\n".join(script)), "an example lists nothing"


def test_starting_on_postgresql_again_from_a_new_shell_finds_the_same_keys(shell):
    block = block_with("docs/postgresql.md", "tidings serve")
    empty = "sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'"
    shell(f"{empty}\n{block}")
    # A start with another master key is refused.
    shell(f"{block}\n{block}\nstop\n{empty}")


def test_restoring_a_damaged_dump_leaves_the_database_as_it_was(shell):
    dump, restore = block_with("docs/backups.md", "pg_dump "), block_with("docs/backups.md", "pg_restore ")
    damage = 'truncate --size -100 "$dump"'
    count = "sql tidings --tuples-only -c \"SELECT 'kept ' || COUNT(*) FROM tidings.organizations\""
    empty = "sql tidings -c 'DROP SCHEMA IF EXISTS tidings CASCADE'"
    script = [empty, BEFORE["pg_dump "], dump, restore, restore, damage, restore, count, empty]
    assert "kept 1\n" in shell("\n".join(script))


def test_the_examples_of_send_store_each_event_once_when_pasted_twice(shell):
    inputs = """
        echo '{"type": "a.b"} {"type": "a.b"}' > events.jsonl
        echo '[{"id": "7", "total": 1}, {"id": "7", "total": 2}, {"id": 8}, {"total": 3}]' > invoices.json
        export TIDINGS_OPERATOR_KEY_FILE=tidings-data/operator.key TIDINGS_ORGANIZATION=demo"""
    block = block_with("docs/cli.md", "tidings send events.jsonl")
    listing = "tidings tail --after 0 --no-follow --type a.b --type invoice.paid"
    assert "stored 7\n" in shell("\n".join([USUAL, inputs, block, block, f'echo "stored $({listing} | wc -l)"']))


@pytest.mark.parametrize(
    ("page", "words", "file"),
    [
        ("docs/installing.md", "secrets.env", "etc/tidings/secrets.env"),
        ("docs/installing.md", "useradd", "etc/tidings/tidings.toml"),
        ("docs/cli.md", "signing.key", "signing.key"),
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
    assert languages <= {"", "html", "jinja", "json", "nginx", "rust", "sh", "sql", "toml", "yaml"}
    assert [page for page, text in PAGES.items() if "```" in FENCE.sub("", text)] == []
    examples = "".join(block for page in PAGES for block in blocks(page, "sh"))
    assert [words for words in [*NOT_RUN, *BEFORE] if words not in examples] == []
    assert [page for page in SET_UP if not runnable(page)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "json")])
def test_the_json_parses(page):
    assert all(json.loads(block) for block in blocks(page, "json"))


def test_the_configuration_file_starts_a_server(serve, tmp_path):
    [text] = blocks("docs/running.md", "toml")
    (tmp_path / "tidings.toml").write_text(text, encoding="utf-8")
    api, settings = serve("--config", tmp_path / "tidings.toml"), tomllib.loads(text)
    assert [plan["id"] for plan in api.get("/api/plans").json()["data"]] == list(settings["plans"])
    for name, fields in settings["event_types"].items():
        assert api.get(f"/api/event-types/{name}").json()["summary"] == fields["summary"]


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = (CHECKOUT / page).parent / name if name else CHECKOUT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    relative = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
    links = [(page, link) for page, text in PAGES.items() for link in relative.findall(FENCE.sub("", text))]
    assert links
    assert [link for link in links if not resolves(*link)] == []


def test_every_flag_is_mentioned(built):
    usage = subprocess.check_output([built / "tidings", "serve", "--help"], text=True)
    flags = set(re.findall(r"^ {2,6}(--[a-z-]+)", usage, re.M))
    assert "--listen" in flags
    assert flags - set(re.findall(r"--[a-z-]+", PAGES["docs/running.md"])) == set()


def test_every_route_is_mentioned(serve):
    manual, routes = "".join(PAGES.values()), list(serve().get("/openapi.json").json()["paths"])

    def mentioned(route):
        """In full or as `…/its/end`, with anything for an id. A collection stands for its items."""
        parts = [r"/[^\s/`]+" if "{" in part else f"/{re.escape(part)}" for part in route.split("/")[1:]]
        forms = ["".join(parts), *("…" + "".join(parts[start:]) for start in range(3, len(parts)))]
        collection = route.rpartition("/")[0]
        if route.endswith("}") and collection in routes and mentioned(collection):
            return True
        return re.search(rf"({'|'.join(forms)})(?![\w-])", manual)

    assert routes
    assert [route for route in routes if not mentioned(route)] == []
