-- Times are Unix milliseconds. A serial is never used again (AUTOINCREMENT), so what an erasure has yet to sweep
-- cannot come to belong to something new.

CREATE TABLE installation (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;
-- Ties the search index, which is in a file of its own, to this database. See `search.sql`.
INSERT INTO installation VALUES ('identity', randomblob(16));

-- `configured` marks a row that came from the configuration, which may therefore replace it.
CREATE TABLE plans (
    serial                INTEGER PRIMARY KEY AUTOINCREMENT,
    id                    TEXT NOT NULL UNIQUE,
    webhooks              INTEGER NOT NULL,
    max_endpoints         INTEGER,
    max_concurrency       INTEGER,
    deliveries_per_minute INTEGER,
    configured            INTEGER NOT NULL,
    created_at            INTEGER NOT NULL,
    updated_at            INTEGER NOT NULL
) STRICT;

CREATE TABLE event_types (
    serial            INTEGER PRIMARY KEY AUTOINCREMENT,
    name              TEXT NOT NULL UNIQUE,
    description       TEXT,
    schema            TEXT,
    example           TEXT,
    organization_only INTEGER NOT NULL,
    configured        INTEGER NOT NULL,
    created_at        INTEGER NOT NULL,
    updated_at        INTEGER NOT NULL,
    audit             INTEGER NOT NULL DEFAULT FALSE,
    summary           TEXT,
    notify            TEXT
) STRICT;

CREATE TABLE organizations (
    serial     INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    name       TEXT NOT NULL,
    slug       TEXT NOT NULL,
    plan_id    TEXT REFERENCES plans (id),
    suspended  INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
) STRICT;
CREATE INDEX organizations_by_plan ON organizations (plan_id);

-- What every commit reads and writes of an organization, kept narrow so that a thousand fit in a few pages.
CREATE TABLE streams (
    organization INTEGER PRIMARY KEY REFERENCES organizations ON DELETE CASCADE,
    sequence     INTEGER NOT NULL,
    accepted_at  INTEGER NOT NULL,
    version      INTEGER NOT NULL
) STRICT;

CREATE TABLE credentials (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    organization INTEGER REFERENCES organizations ON DELETE CASCADE,
    hash         BLOB NOT NULL UNIQUE,
    name         TEXT,
    scopes       TEXT NOT NULL,
    user_id      TEXT,
    role         TEXT,
    email        TEXT,
    expires_at   INTEGER,
    created_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX credentials_by_owner ON credentials (organization, kind, serial);
CREATE INDEX sessions_by_expiry ON credentials (expires_at) WHERE kind = 'session';

CREATE TABLE sources (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name         TEXT,
    scheme       TEXT NOT NULL,
    secret       BLOB NOT NULL,
    source       TEXT NOT NULL,
    created_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX sources_by_age ON sources (organization, serial);

-- A deleted resource keeps its row, for events that name it late.
CREATE TABLE resources (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    organization INTEGER NOT NULL,
    id           TEXT NOT NULL,
    name         TEXT NOT NULL,
    attributes   TEXT NOT NULL,
    deleted      INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL,
    UNIQUE (organization, id)
) STRICT;
CREATE INDEX resources_by_age ON resources (organization, serial) WHERE NOT deleted;

-- `revision` is the version of the organization's settings that last changed the row.
CREATE TABLE endpoints (
    serial            INTEGER PRIMARY KEY AUTOINCREMENT,
    organization      INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    id                TEXT NOT NULL,
    revision          INTEGER NOT NULL,
    epoch             INTEGER NOT NULL,
    generation        INTEGER NOT NULL,
    resource_id       TEXT,
    url               TEXT NOT NULL,
    event_types       TEXT NOT NULL,
    description       TEXT,
    active            INTEGER NOT NULL,
    disabled_reason   TEXT,
    paused            INTEGER NOT NULL,
    ordered           INTEGER NOT NULL,
    event_filter      TEXT,
    format            TEXT NOT NULL,
    signatures        TEXT NOT NULL,
    retry             TEXT,
    max_concurrency   INTEGER NOT NULL,
    rate_limit        INTEGER,
    secret            BLOB NOT NULL,
    private_key       BLOB,
    public_key        TEXT,
    retired_keys      BLOB,
    auth_header_name  TEXT,
    auth_header_value BLOB,
    created_at        INTEGER NOT NULL,
    updated_at        INTEGER NOT NULL,
    UNIQUE (organization, id)
) STRICT;
CREATE INDEX endpoints_by_age ON endpoints (organization, serial, revision);

-- Apart from `endpoints`, since the node that sends writes this, and any node writes that.
CREATE TABLE health (
    endpoint        INTEGER PRIMARY KEY,
    generation      INTEGER NOT NULL DEFAULT 0,
    last_success_at INTEGER,
    failing_since   INTEGER,
    exhausted       INTEGER NOT NULL DEFAULT 0,
    held_until      INTEGER,
    gone            INTEGER NOT NULL DEFAULT FALSE,
    disable_at      INTEGER
) STRICT;
CREATE INDEX health_by_disabling ON health (disable_at) WHERE disable_at IS NOT NULL;

-- Rows are appended in order of acceptance.
CREATE TABLE events (
    position     INTEGER PRIMARY KEY,
    organization INTEGER NOT NULL,
    sequence     INTEGER NOT NULL,
    accepted_at  INTEGER NOT NULL,
    deliveries   INTEGER NOT NULL,
    id           TEXT NOT NULL,
    source       TEXT NOT NULL,
    event_type   TEXT NOT NULL,
    time         TEXT NOT NULL,
    subject      TEXT,
    resource_id  TEXT,
    context      TEXT NOT NULL,
    data         BLOB,
    binary_data  BLOB,
    audited      INTEGER,
    notifies     INTEGER
) STRICT;
CREATE UNIQUE INDEX events_by_sequence ON events (organization, sequence);
-- Begins with the id so that generated ids, which are UUIDv7, append. The stream's lock keeps duplicates out.
-- `+ 0` keeps a search for an id off the other index.
CREATE INDEX events_by_id ON events (id, organization + 0, source);

-- Deliveries that have not ended. A row of an earlier epoch than its endpoint's is exhausted, and awaits the sweep.
CREATE TABLE waiting (
    endpoint      INTEGER NOT NULL,
    sequence      INTEGER NOT NULL,
    organization  INTEGER NOT NULL,
    id            BLOB NOT NULL,
    event_type    TEXT NOT NULL,
    format        TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    attempt_count INTEGER NOT NULL,
    max_attempts  INTEGER NOT NULL,
    response_code INTEGER,
    error_code    TEXT,
    last_error    TEXT,
    epoch         INTEGER NOT NULL,
    due_at        INTEGER NOT NULL,
    -- These four are set by a resend or a replay; see `Turn`.
    aside         INTEGER NOT NULL DEFAULT FALSE,
    extra         INTEGER NOT NULL DEFAULT FALSE,
    ticket        INTEGER NOT NULL DEFAULT 0,
    uncounted     INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (endpoint, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX waiting_by_due ON waiting (endpoint, epoch, aside, due_at, sequence);

-- Deliveries that have ended: a success if `error_code` is null, else exhausted.
CREATE TABLE ended (
    endpoint          INTEGER NOT NULL,
    sequence          INTEGER NOT NULL,
    organization      INTEGER NOT NULL,
    id                BLOB NOT NULL,
    event_type        TEXT NOT NULL,
    format            TEXT NOT NULL,
    created_at        INTEGER NOT NULL,
    attempt_count     INTEGER NOT NULL,
    max_attempts      INTEGER NOT NULL,
    response_code     INTEGER,
    error_code        TEXT,
    last_error        TEXT,
    -- The usual delivery succeeds at once with a short answer. It keeps that attempt here, and so costs one row.
    first_started_at  INTEGER,
    first_duration_ms INTEGER,
    first_response    BLOB,
    -- Set on a delivery that expired, whose record outlives its event.
    expired_event_id  TEXT,
    PRIMARY KEY (endpoint, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX ended_exhausted ON ended (endpoint, sequence) WHERE error_code IS NOT NULL;
CREATE INDEX ended_expired ON ended (created_at) WHERE expired_event_id IS NOT NULL;

CREATE TABLE attempts (
    endpoint      INTEGER NOT NULL,
    sequence      INTEGER NOT NULL,
    number        INTEGER NOT NULL,
    organization  INTEGER NOT NULL,
    started_at    INTEGER NOT NULL,
    duration_ms   INTEGER NOT NULL,
    response_code INTEGER,
    response_body BLOB,
    error         TEXT,
    PRIMARY KEY (endpoint, sequence, number)
) STRICT;

-- Why the waiting deliveries of an epoch are exhausted. The row goes when they have been swept into `ended`.
CREATE TABLE cutoffs (
    endpoint     INTEGER NOT NULL,
    epoch        INTEGER NOT NULL,
    organization INTEGER NOT NULL,
    error_code   TEXT NOT NULL,
    PRIMARY KEY (endpoint, epoch)
) STRICT, WITHOUT ROWID;

CREATE TABLE replays (
    serial        INTEGER PRIMARY KEY AUTOINCREMENT,
    id            TEXT NOT NULL UNIQUE,
    organization  INTEGER NOT NULL,
    endpoint      INTEGER NOT NULL,
    since         INTEGER NOT NULL,
    until         INTEGER,
    includes      TEXT NOT NULL,
    status        TEXT NOT NULL,
    next_sequence INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    queued        INTEGER NOT NULL,
    created_at    INTEGER NOT NULL,
    with_system   INTEGER NOT NULL DEFAULT FALSE,
    first_sequence INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX replays_by_age ON replays (endpoint, serial);
CREATE INDEX replays_running ON replays (organization, endpoint) WHERE status = 'running';

-- Resends that were asked for. The row goes when the node that sends has queued the attempt.
CREATE TABLE resends (
    endpoint     INTEGER NOT NULL,
    sequence     INTEGER NOT NULL,
    organization INTEGER NOT NULL,
    PRIMARY KEY (endpoint, sequence)
) STRICT, WITHOUT ROWID;

-- Recent test sends, by which they are limited.
CREATE TABLE test_sends (
    organization INTEGER NOT NULL,
    endpoint     INTEGER NOT NULL,
    sent_at      INTEGER NOT NULL
) STRICT;
CREATE INDEX test_sends_by_owner ON test_sends (organization, sent_at);

-- What was deleted and still has rows to sweep: an endpoint, or with none the organization.
CREATE TABLE erasures (
    serial       INTEGER PRIMARY KEY,
    organization INTEGER NOT NULL,
    endpoint     INTEGER
) STRICT;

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
