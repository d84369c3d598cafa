"""The library's Tracker requests against real PHP, byte for byte, and PHP's requests through the server."""

import hmac
import json
import random
import struct
import subprocess
import uuid
from datetime import datetime
from pathlib import Path

PHP = ["php", Path(__file__).parent / "tracker.php"]
PIECES = [
    *"ąćęłńóśźżĄŻ🎉𝄞/\\\"'<>&\u2028\u2029\u00a0\ufeff\uffff\x7f\x80 az",
    *map(chr, range(32)),
    "https://a.example/b",
]
POWERS_OF_TWO = [2.0**n for n in range(-1074, 1024)]
FLOATS = [0.0, -0.0, 1.0, 1.5, 0.1, 0.1 + 0.2, 1 / 3, 5e-324, 1.7976931348623157e308, *(10.0**n for n in range(-8, 24))]
# The last second before each of Warsaw's changes in 2026, and the first after.
CHANGES = {
    "2026-03-29T00:59:59Z": "2026-03-29T01:59:59+01:00",
    "2026-03-29T01:00:00Z": "2026-03-29T03:00:00+02:00",
    "2026-10-25T00:59:59Z": "2026-10-25T02:59:59+02:00",
    "2026-10-25T01:00:00Z": "2026-10-25T02:00:00+01:00",
}


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(12)))


def number(rng):
    any_finite = struct.unpack("d", struct.pack("Q", rng.getrandbits(64) & ~(1 << rng.randrange(52, 63))))[0]
    scaled = rng.uniform(-1, 1) * 10.0 ** rng.randrange(-7, 22)
    return rng.choice(
        [rng.choice(FLOATS), any_finite, scaled, round(rng.random() * 99, 2), rng.randrange(-(2**63), 2**63)]
    )


def value(rng, depth=0):
    match rng.randrange(6 if depth < 3 else 4):
        case 0:
            return rng.choice([None, True, False, {}, []])
        case 1:
            return text(rng)
        case 2 | 3:
            return number(rng)
        case 4:
            return [value(rng, depth + 1) for _ in range(rng.randrange(4))]
        case _:
            # A PHP object's property cannot begin with U+0000.
            return {text(rng).lstrip("\0"): value(rng, depth + 1) for _ in range(rng.randrange(4))}


def line(rng, **fixed):
    issue = {"key": "ACME-7", "title": text(rng), "spent_hours": number(rng), "custom": value(rng)}
    return {
        "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
        "event": rng.choice(["issue.created", "issue.updated", "issue.deleted", "comment.created"]),
        "at": rng.randrange(946_684_800, 1_798_761_600),
        "zone": rng.choice(["Europe/Warsaw", "UTC", "America/St_Johns", "Asia/Kathmandu"]),
        "escaped": rng.random() < 0.5,
        "secret": "s" + text(rng) * 9,
        "data": {"issue": issue, "comment": {"id": 1, "author": None, "body": text(rng)}},
        **fixed,
    }


def run(command, lines):
    given = "".join(json.dumps(line) + "\n" for line in lines).encode()
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    return [line.split(b" ", 1) for line in output.split(b"\n")[:-1]]


def test_requests_equal_phps_in_both_encodings(built):
    rng = random.Random(7)
    lines = [line(rng) for _ in range(5000)]
    lines[0]["data"]["floats"] = FLOATS + POWERS_OF_TWO
    ours, theirs = run([built / "examples/build_requests"], lines), run(PHP, lines)
    assert len(ours) == len(theirs) == len(lines)
    for our, their in zip(ours, theirs, strict=True):
        assert our[::-1] == their[::-1]


def test_sent_at_is_right_on_both_sides_of_daylight_saving(built):
    rng = random.Random(7)
    lines = [line(rng, at=int(datetime.fromisoformat(utc).timestamp()), zone="Europe/Warsaw") for utc in CHANGES]
    for command in [[built / "examples/build_requests"], PHP]:
        assert [json.loads(body)["sent_at"] for _, body in run(command, lines)] == list(CHANGES.values())


def test_what_php_sends_to_a_source_reaches_a_tracker_receiver_as_php_wrote_it(serve, tap):
    api, rng = serve("--preset", "skribly", "--time-zone", "Europe/Warsaw"), random.Random(7)
    source = api.create("/api/sources", scheme="skribly", secret="theirs")
    endpoint = api.create("/api/webhooks", url=tap.url, format="tracker", eventTypes=["*"])
    for signature, sent in run(PHP, [line(rng, secret="theirs", zone="Europe/Warsaw") for _ in range(40)]):
        assert api.post(source["url"], content=sent, headers={"X-Skryba-Signature": signature}).status_code == 202
        headers, body = tap.next()
        assert body == sent.replace(json.loads(sent)["id"].encode(), headers["webhook-id"].encode())
        expected = "sha256=" + hmac.new(endpoint["secret"].encode(), body, "sha256").hexdigest()
        assert headers["x-skribly-signature"] == headers["x-skryba-signature"] == expected
