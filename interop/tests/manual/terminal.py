"""A shell into which tests paste the manual's commands."""

import contextlib
import os
import re
import signal
import subprocess
import time

from markdown_files import PAGES

TIMEOUT_SECONDS = 60
URL = re.compile(r"""(?P<scheme>\w+)://(?P<user>[^\s/@]+@)?(?P<host>[^\s/'"$]+)""")
[API_FUNCTION] = re.findall(r"^api\(\) \{$.*?^\}$", PAGES["README.md"], re.M | re.S)

# Commands that would not end are made to, and a response of 400 or more is a failure.
PRELUDE = r"""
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
    listen)
      if [[ $* = *--endpoint* ]]; then "$BINARY" "$@" --no-follow; else "$BINARY" "$@" --after 0 --no-follow; fi ;;
    *) "$BINARY" "$@" ;;
  esac
}
sleep() { while api /metrics | grep '^tidings_reader_lag_events.* [1-9]' >/dev/null; do command sleep 0.02; done; }
sql() { psql --quiet --set ON_ERROR_STOP=1 "postgres://app@db.internal/$1" "${@:2}"; }
"""


class Terminal:
    """One bash process. Every address in what it runs is replaced with one of the test's own, on loopback."""

    def __init__(self, binary, directory, output, *, server, receiver, database="unused"):
        self.server, self.receiver, self.database = server, receiver, database
        self.output = output
        self.finished = output.with_suffix(".finished")
        variables = {
            "PATH": os.environ["PATH"],
            "BINARY": binary,
            "TIDINGS_LISTEN": server,
            "TIDINGS_URL": f"http://{server}",
        }
        with output.open("w") as stdout:
            self.bash = subprocess.Popen(
                ["bash"], cwd=directory, env=variables, stdin=subprocess.PIPE, stdout=stdout, start_new_session=True
            )
        self.run(PRELUDE + API_FUNCTION)

    def localize(self, text):
        def ours(url):
            if url["scheme"].startswith("postgres"):
                return f"postgres://{url['user'] or ''}{self.database}"
            return f"http://{self.server if url['host'].endswith(':8484') else self.receiver}"

        return re.sub(r"--listen[ =]\S+", f"--listen {self.server}", URL.sub(ours, text))

    def run(self, commands):
        """Returns what the commands printed. The test fails if one of them does."""
        start = len(self.printed())
        self.finished.unlink(missing_ok=True)
        self.bash.stdin.write(f"{{\n{self.localize(commands)}\n}} </dev/null\n: >'{self.finished}'\n".encode())
        self.bash.stdin.flush()
        self.wait_until(self.finished.exists)
        return self.printed()[start:]

    def printed(self):
        """Everything printed so far, also by background jobs."""
        return self.output.read_text(encoding="utf-8")

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self.bash.poll() is None, "a command failed"
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.01)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()
        print(self.printed())
