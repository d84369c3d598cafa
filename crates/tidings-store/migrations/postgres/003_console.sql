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

-- GIN keeps a word for ever, even when no row has it. So the search index has two halves, which take turns: one is
-- written, and the other is truncated once retention has emptied it. The index is made again from the events.
DROP TABLE search_words;
TRUNCATE search_positions;
ALTER TABLE format ADD COLUMN search_half BIGINT NOT NULL DEFAULT 0;
CREATE TABLE search_words (
    organization BIGINT NOT NULL,
    sequence     BIGINT NOT NULL,
    half         BIGINT NOT NULL,
    words        TSVECTOR NOT NULL,
    PRIMARY KEY (organization, sequence, half)
) PARTITION BY LIST (half);
CREATE TABLE search_words_0 PARTITION OF search_words FOR VALUES IN (0);
CREATE TABLE search_words_1 PARTITION OF search_words FOR VALUES IN (1);
CREATE INDEX search_by_word_0 ON search_words_0 USING GIN (words) WITH (gin_pending_list_limit = 65536);
CREATE INDEX search_by_word_1 ON search_words_1 USING GIN (words) WITH (gin_pending_list_limit = 65536);
ALTER TABLE search_words ALTER COLUMN words SET STATISTICS 0;
ALTER TABLE format REPLICA IDENTITY FULL;
