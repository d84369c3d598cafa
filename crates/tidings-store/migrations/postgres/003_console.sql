-- As on SQLite.

CREATE TABLE activity (
    span       BIGINT NOT NULL,
    start      BIGINT NOT NULL,
    endpoint   BIGINT NOT NULL,
    successes  BIGINT NOT NULL,
    failures   BIGINT NOT NULL,
    total_ms   BIGINT NOT NULL,
    longest_ms BIGINT NOT NULL,
    PRIMARY KEY (span, start, endpoint)
) WITH (fillfactor = 70);

CREATE TABLE failures (
    endpoint      BIGINT PRIMARY KEY,
    delivery      BYTEA NOT NULL,
    event_type    TEXT NOT NULL,
    error_code    TEXT NOT NULL,
    response_code BIGINT,
    error         TEXT NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE passes (
    hash       BYTEA PRIMARY KEY,
    kind       TEXT NOT NULL,
    credential BYTEA NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX passes_by_expiry ON passes (expires_at);

ALTER TABLE replays ADD COLUMN first_sequence BIGINT NOT NULL DEFAULT 0;

-- These have no primary key, so a publication of all the database's tables would forbid deleting from them.
ALTER TABLE audit_entries REPLICA IDENTITY USING INDEX audit_by_sequence;
ALTER TABLE test_sends REPLICA IDENTITY FULL;
