-- Attempts, counted by the minute and by the hour. Endpoint 0 is all of them. The key begins with the time so that
-- a write for many endpoints touches few pages, and so that what is old goes from one end.
CREATE TABLE activity (
    span       INTEGER NOT NULL,
    start      INTEGER NOT NULL,
    endpoint   INTEGER NOT NULL,
    successes  INTEGER NOT NULL,
    failures   INTEGER NOT NULL,
    total_ms   INTEGER NOT NULL,
    longest_ms INTEGER NOT NULL,
    PRIMARY KEY (span, start, endpoint)
) STRICT, WITHOUT ROWID;

-- Each endpoint's last failed attempt.
CREATE TABLE failures (
    endpoint      INTEGER PRIMARY KEY,
    delivery      BLOB NOT NULL,
    event_type    TEXT NOT NULL,
    error_code    TEXT NOT NULL,
    response_code INTEGER,
    error         TEXT NOT NULL
) STRICT;

-- Links into the console, and the browsers that have come in. `credential` is the sealed hash of a key or session.
CREATE TABLE passes (
    hash       BLOB PRIMARY KEY,
    kind       TEXT NOT NULL,
    credential BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;
CREATE INDEX passes_by_expiry ON passes (expires_at);

ALTER TABLE replays ADD COLUMN first_sequence INTEGER NOT NULL DEFAULT 0;
