-- Times are Unix milliseconds. A serial is never used again (AUTOINCREMENT), so what an erasure has yet to sweep
-- cannot come to belong to something new.

CREATE TABLE installation (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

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
    updated_at        INTEGER NOT NULL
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
    binary_data  BLOB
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
    created_at    INTEGER NOT NULL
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
