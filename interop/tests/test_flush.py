"""strace shows that an event is written and flushed after its request is read and before it is answered."""

import re
import subprocess


def test_each_answer_follows_a_flush_of_the_log(serve, tmp_path):
    api, trace = serve(), tmp_path / "trace"
    calls = "trace=read,recvfrom,write,writev,sendto,pwrite64,fsync,fdatasync"
    command = ["strace", "-f", "-y", "-s", "5000", "-e", calls, "-o", trace, "-p", str(api.process.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert "attached" in strace.stderr.readline()
        for number in range(20):
            api.create("/api/events", type="t", id=f"event-{number}-end")
        strace.terminate()

    # A call that another thread's interrupts is written in two lines, the second of which has its result.
    resumed = r"(?s: <unfinished.*?^\1 +<... f(?:data)?sync resumed>)"
    flush = rf"^(\d+) +f(?:data)?sync\(\d+<[^>]*-wal>{resumed}?\) += 0"
    rest = trace.read_text()
    for number in range(19):
        before, rest = re.split(r"HTTP/1.1 202", rest, maxsplit=1)
        written = re.search(rf"pwrite64\(\d+<[^>]*-wal>.*event-{number}-end", before)
        assert written and re.search(flush, before[written.end() :], re.MULTILINE), number
