-- As on SQLite, and the search index.

ALTER TABLE event_types ADD COLUMN audit BOOLEAN NOT NULL DEFAULT FALSE, ADD COLUMN summary TEXT, ADD COLUMN notify TEXT;
ALTER TABLE events ADD COLUMN audited BOOLEAN, ADD COLUMN notifies BOOLEAN;
ALTER TABLE replays ADD COLUMN with_system BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE tallies (
    endpoint     BIGINT PRIMARY KEY,
    organization BIGINT NOT NULL,
    since        BIGINT NOT NULL,
    reported     BIGINT NOT NULL,
    unreported   BIGINT NOT NULL,
    error_code   TEXT
);

CREATE TABLE positions (
    organization BIGINT NOT NULL REFERENCES organizations ON DELETE CASCADE,
    reader       TEXT COLLATE "C" NOT NULL,
    sequence     BIGINT NOT NULL,
    seal         BYTEA,
    PRIMARY KEY (organization, reader)
) WITH (fillfactor = 50);
INSERT INTO positions SELECT serial, reader, 0, NULL FROM organizations, unnest(ARRAY['inbox', 'audit']) AS reader;

CREATE TABLE audit_entries (
    organization BIGINT NOT NULL,
    sequence     BIGINT NOT NULL,
    accepted_at  BIGINT NOT NULL,
    time         BIGINT NOT NULL,
    event_id     TEXT NOT NULL,
    event_type   TEXT COLLATE "C" NOT NULL,
    resource_id  TEXT COLLATE "C",
    subject      TEXT COLLATE "C",
    actor_id     TEXT COLLATE "C",
    actor        TEXT NOT NULL,
    target       TEXT,
    outcome      TEXT NOT NULL,
    changes      TEXT,
    hash         TEXT NOT NULL
);
CREATE UNIQUE INDEX audit_by_sequence ON audit_entries (organization, sequence);
CREATE INDEX audit_by_type ON audit_entries ((organization + 0), event_type, sequence);
CREATE INDEX audit_by_resource ON audit_entries ((organization + 0), resource_id, sequence) WHERE resource_id IS NOT NULL;
CREATE INDEX audit_by_subject ON audit_entries ((organization + 0), subject, sequence) WHERE subject IS NOT NULL;
CREATE INDEX audit_by_actor ON audit_entries ((organization + 0), substr(actor_id, 1, 255), sequence) WHERE actor_id IS NOT NULL;

CREATE TABLE notifications (
    organization BIGINT NOT NULL,
    sequence     BIGINT NOT NULL,
    id           BYTEA NOT NULL,
    accepted_at  BIGINT NOT NULL,
    event_type   TEXT NOT NULL,
    resource_id  TEXT,
    subject      TEXT,
    actor_id     TEXT,
    title        TEXT NOT NULL,
    body         TEXT,
    url          TEXT,
    tone         TEXT NOT NULL,
    reason       TEXT,
    PRIMARY KEY (organization, sequence)
);

CREATE TABLE inbox_items (
    organization BIGINT NOT NULL,
    audience     TEXT COLLATE "C" NOT NULL,
    sequence     BIGINT NOT NULL,
    ordinal      BIGINT NOT NULL,
    skip_to      BIGINT,
    PRIMARY KEY (organization, audience, sequence)
);

CREATE TABLE inbox_readings (
    organization BIGINT NOT NULL,
    user_id      TEXT COLLATE "C" NOT NULL,
    audience     TEXT COLLATE "C" NOT NULL,
    sequence     BIGINT NOT NULL,
    read_at      BIGINT NOT NULL,
    PRIMARY KEY (organization, user_id, audience, sequence)
);

CREATE TABLE inbox_marks (
    organization BIGINT NOT NULL,
    user_id      TEXT COLLATE "C" NOT NULL,
    audience     TEXT COLLATE "C" NOT NULL,
    sequence     BIGINT NOT NULL,
    read_at      BIGINT,
    archived     BOOLEAN NOT NULL,
    PRIMARY KEY (organization, user_id, audience, sequence)
);
CREATE INDEX marks_unread ON inbox_marks (user_id, audience, (organization + 1), sequence) WHERE read_at IS NULL AND NOT archived;
CREATE INDEX marks_archived ON inbox_marks (user_id, audience, (organization + 1), sequence) WHERE archived;

CREATE INDEX items_by_age ON inbox_items ((organization + 0), sequence);
CREATE INDEX readings_by_age ON inbox_readings ((organization + 0), sequence);
CREATE INDEX marks_by_age ON inbox_marks ((organization + 0), sequence);

CREATE TABLE search_positions (
    organization BIGINT PRIMARY KEY,
    trimmed      BIGINT NOT NULL,
    sequence     BIGINT NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE search_words (
    organization BIGINT NOT NULL,
    sequence     BIGINT NOT NULL,
    words        TSVECTOR NOT NULL,
    PRIMARY KEY (organization, sequence)
);
-- Each batch empties the pending list itself, in one sorted pass.
CREATE INDEX search_by_word ON search_words USING GIN (words) WITH (gin_pending_list_limit = 65536);
-- Nothing goes by its statistics, which are slow to gather.
ALTER TABLE search_words ALTER COLUMN words SET STATISTICS 0;
