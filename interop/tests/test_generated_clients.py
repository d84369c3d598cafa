"""The clients that two common generators make from /openapi.json compile, and work against the server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLIENTS = Path(__file__).resolve().parents[1] / "clients"


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, timeout=120, encoding="utf-8", **options)


def build(*command, directory):
    done = run(*command, cwd=directory)
    assert done.returncode == 0, done.stdout


def python(directory):
    (directory / "config.json").write_text('{"post_hooks": []}', encoding="utf-8")
    generate = [sys.executable, "-m", "openapi_python_client", "generate", "--path=openapi.json", "--fail-on-warning"]
    build(*generate, "--config=config.json", "--meta=none", "--output-path=tidings", directory=directory)
    return [sys.executable, shutil.copy(CLIENTS / "use.py", directory)]


def typescript(directory):
    (directory / "node_modules").symlink_to(CLIENTS.parent / "node_modules")
    shutil.copy(CLIENTS / "use.ts", directory / "use.mts")
    generate = CLIENTS / "node_modules/.bin/openapi-typescript"
    build(generate, "openapi.json", "--output=tidings.d.ts", directory=directory)
    options = ["--strict", "--module", "nodenext", "--target", "es2023", "--types", "node"]
    build(directory / "node_modules/.bin/tsc", *options, "use.mts", directory=directory)
    return ["node", directory / "use.mjs"]


@pytest.mark.parametrize("generate", [python, typescript])
def test_a_generated_client_creates_an_endpoint_publishes_and_reads(serve, tap, tmp_path, generate):
    api = serve()
    (tmp_path / "openapi.json").write_bytes(api.get("/openapi.json").content)

    used = run(*generate(tmp_path), api.url, api.key, tap.url, check=True, env={"PATH": os.environ["PATH"]})

    assert json.loads(used.stdout) == ["gold", "eu", "not_found"]
    _, body = tap.next()
    assert json.loads(body)["type"] == "order.paid"
