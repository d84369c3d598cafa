-- The stream's readers. The search index is in a file of its own; see `search.sql`.

INSERT INTO installation VALUES ('identity', randomblob(16));

ALTER TABLE event_types ADD COLUMN audit INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE event_types ADD COLUMN summary TEXT;
ALTER TABLE event_types ADD COLUMN notify TEXT;

-- Decided at acceptance. Null in events from before version 2, which go by the catalogue as their reader finds it.
ALTER TABLE events ADD COLUMN audited INTEGER;
ALTER TABLE events ADD COLUMN notifies INTEGER;

ALTER TABLE replays ADD COLUMN with_system INTEGER NOT NULL DEFAULT FALSE;

-- An endpoint's exhausted deliveries in the minute from `since`: those that raised an event, and those still to.
CREATE TABLE tallies (
    endpoint     INTEGER PRIMARY KEY,
    organization INTEGER NOT NULL,
    since        INTEGER NOT NULL,
    reported     INTEGER NOT NULL,
    unreported   INTEGER NOT NULL,
    error_code   TEXT
) STRICT;

-- The last sequence that a reader has taken. `seal` holds the two ends of the audit log's chain.
CREATE TABLE positions (
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    reader       TEXT NOT NULL,
    sequence     INTEGER NOT NULL,
    seal         BLOB,
    PRIMARY KEY (organization, reader)
) STRICT, WITHOUT ROWID;
INSERT INTO positions SELECT serial, 'inbox', 0, NULL FROM organizations;
INSERT INTO positions SELECT serial, 'audit', 0, NULL FROM organizations;

-- `+ 0` keeps each filter on its own index, here and in the inbox.
CREATE TABLE audit_entries (
    organization INTEGER NOT NULL,
    sequence     INTEGER NOT NULL,
    accepted_at  INTEGER NOT NULL,
    time         INTEGER NOT NULL,
    event_id     TEXT NOT NULL,
    event_type   TEXT NOT NULL,
    resource_id  TEXT,
    subject      TEXT,
    actor_id     TEXT,
    actor        TEXT NOT NULL,
    target       TEXT,
    outcome      TEXT NOT NULL,
    changes      TEXT,
    hash         TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX audit_by_sequence ON audit_entries (organization, sequence);
CREATE INDEX audit_by_type ON audit_entries ((organization + 0), event_type, sequence);
CREATE INDEX audit_by_resource ON audit_entries ((organization + 0), resource_id, sequence) WHERE resource_id IS NOT NULL;
CREATE INDEX audit_by_subject ON audit_entries ((organization + 0), subject, sequence) WHERE subject IS NOT NULL;
CREATE INDEX audit_by_actor ON audit_entries ((organization + 0), substr(actor_id, 1, 255), sequence) WHERE actor_id IS NOT NULL;

-- What an event says in every inbox that it is in.
CREATE TABLE notifications (
    organization INTEGER NOT NULL,
    sequence     INTEGER NOT NULL,
    id           BLOB NOT NULL,
    accepted_at  INTEGER NOT NULL,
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
) STRICT;

-- `ordinal` numbers an audience's items with no gap, so that counting them is a subtraction. An exception
-- has `skip_to`: the last item before it that is not one, so that a run of them is passed in one step.
CREATE TABLE inbox_items (
    organization INTEGER NOT NULL,
    audience     TEXT NOT NULL,
    sequence     INTEGER NOT NULL,
    ordinal      INTEGER NOT NULL,
    skip_to      INTEGER,
    PRIMARY KEY (organization, audience, sequence)
) STRICT, WITHOUT ROWID;

-- Each time that a user has read all: the items up to `sequence`.
CREATE TABLE inbox_readings (
    organization INTEGER NOT NULL,
    user_id      TEXT NOT NULL,
    audience     TEXT NOT NULL,
    sequence     INTEGER NOT NULL,
    read_at      INTEGER NOT NULL,
    PRIMARY KEY (organization, user_id, audience, sequence)
) STRICT, WITHOUT ROWID;

-- What a user has done to one item. It overrides the readings.
CREATE TABLE inbox_marks (
    organization INTEGER NOT NULL,
    user_id      TEXT NOT NULL,
    audience     TEXT NOT NULL,
    sequence     INTEGER NOT NULL,
    read_at      INTEGER,
    archived     INTEGER NOT NULL,
    PRIMARY KEY (organization, user_id, audience, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX marks_unread ON inbox_marks (user_id, audience, (organization + 1), sequence) WHERE read_at IS NULL AND NOT archived;
CREATE INDEX marks_archived ON inbox_marks (user_id, audience, (organization + 1), sequence) WHERE archived;

CREATE INDEX items_by_age ON inbox_items ((organization + 0), sequence);
CREATE INDEX readings_by_age ON inbox_readings ((organization + 0), sequence);
CREATE INDEX marks_by_age ON inbox_marks ((organization + 0), sequence);
