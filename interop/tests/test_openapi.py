"""The document is valid, and the server accepts, refuses and answers as it says, whatever Schemathesis sends."""

import json
import subprocess
import sys
from pathlib import Path

from openapi_spec_validator import OpenAPIV31SpecValidator

HOOKS = Path(__file__).resolve().parents[1] / "schemathesis_hooks.py"
ENDLESS = "/api/events/stream"


def test_the_document_is_valid_openapi(serve):
    document = serve().get("/openapi.json").json()
    assert [error.message for error in OpenAPIV31SpecValidator(document).iter_errors()] == []


def schemathesis(api, receiver, directory, *flags):
    """Returns its exit code, and the operations that never gave a 2xx."""
    headers = {name: api.headers[name] for name in ["Authorization", "x-organization-id"]}
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json", f"--url={api.url}"]
    command += [f"--header={name}:{value}" for name, value in headers.items()]
    command += [f"--exclude-path={ENDLESS}", "--generation-with-security-parameters=false", "--max-redirects=0"]
    command += ["--generation-database=none", "--suppress-health-check=all", "--request-timeout=30", *flags]
    variables = {"SCHEMATHESIS_HOOKS": HOOKS, "SERVER": api.url, "RECEIVER": receiver, "HEADERS": json.dumps(headers)}
    (succeeded := directory / "succeeded").touch()
    done = subprocess.run(command, env=variables | {"PYTHONDONTWRITEBYTECODE": "1"}, cwd=directory, timeout=900)
    paths = api.get("/openapi.json").json()["paths"]
    del paths[ENDLESS], paths["/openapi.json"]  # Schemathesis leaves out the document's own route
    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    return done.returncode, operations - set(succeeded.read_text(encoding="utf-8").splitlines())


def test_every_answer_is_as_the_document_says(serve, tap, tmp_path):
    flags = [
        "--checks=all",
        "--max-response-time=30",
        "--phases=examples,coverage,fuzzing",
        "--max-examples=5",
        "--seed=1",
    ]
    assert schemathesis(serve(), tap.url, tmp_path, *flags) == (0, set())
