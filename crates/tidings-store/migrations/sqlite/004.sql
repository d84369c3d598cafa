-- An endpoint's whole URL is encrypted. Only the form that events show is plain.
ALTER TABLE endpoints RENAME COLUMN url TO masked_url;
ALTER TABLE endpoints ADD COLUMN sealed_url BLOB;

-- What an entry's hash was computed from, if a URL in its `changes` has been masked since.
ALTER TABLE audit_entries ADD COLUMN sealed_changes BLOB;

-- Encrypting the URLs that are stored already needs the master key, so the next start does it. This row holds the
-- progress of that work, and is deleted when it is done.
INSERT INTO installation (name, value) SELECT 'plain_urls', CAST('{}' AS BLOB)
WHERE EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'endpoints');

-- A digest of the signed message that brought the event, if it came through a source.
ALTER TABLE events ADD COLUMN message BLOB;

-- The stream's sequence when the resource was created. Events up to it belong to an earlier resource with this id.
ALTER TABLE resources ADD COLUMN created_after INTEGER;
-- For a resource that a source made and the API has not changed: the time of the event that last described it.
ALTER TABLE resources ADD COLUMN described_at INTEGER;

-- Only events after this sequence count as missing.
ALTER TABLE replays ADD COLUMN missing_after INTEGER NOT NULL DEFAULT 0;

-- Requests that were accepted with an Idempotency-Key: a digest of each, and its answer.
CREATE TABLE idempotency_keys (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    organization INTEGER NOT NULL,
    name         TEXT NOT NULL,
    request      BLOB NOT NULL,
    answer       TEXT NOT NULL,
    accepted_at  INTEGER NOT NULL,
    UNIQUE (organization, name)
) STRICT;
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (accepted_at);

-- The readers of the inboxes and the audit log find their events by these, and read no other event's row. `+ 0` keeps
-- them off the index of all events.
CREATE INDEX events_to_notify ON events (organization + 0, sequence) WHERE notifies;
CREATE INDEX events_to_audit ON events (organization + 0, sequence) WHERE audited;

-- Events of `skribly` sources that retention has removed, by a digest of their `source`. A row with an empty
-- `event_id` stands for all that are no later than it.
CREATE TABLE expired_messages (
    organization INTEGER NOT NULL,
    source       BLOB NOT NULL,
    signed_at    INTEGER NOT NULL,
    event_id     TEXT NOT NULL,
    PRIMARY KEY (organization, source, signed_at, event_id)
) STRICT, WITHOUT ROWID;

-- Ids that have been deleted, so that their outbox rows reach no later organization with the same id.
CREATE TABLE deleted_organizations (
    id             TEXT PRIMARY KEY,
    -- The serial that it last had, or 0 if that is not known.
    organization   INTEGER NOT NULL,
    -- Whether the rows that it left in the outbox have been refused.
    outbox_cleared INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Earlier deletions are in the operator's audit log, or on their way there.
INSERT INTO deleted_organizations (id, organization, outbox_cleared)
SELECT subject, 0, EXISTS (SELECT 1 FROM organizations WHERE id = deletions.subject) FROM (
    SELECT subject FROM audit_entries WHERE organization + 0 = 0 AND event_type = 'system.organization.deleted'
    UNION
    SELECT subject FROM events WHERE organization = 0 AND event_type = 'system.organization.deleted'
    AND sequence > (SELECT sequence FROM positions WHERE organization = 0 AND reader = 'audit')
) AS deletions WHERE subject IS NOT NULL;

-- Sequences that a stream skipped when a restored store was resumed: no event has one above `after` and up to
-- `through`. Readers need this to tell a gap from events that retention has removed, or that they have yet to take.
CREATE TABLE sequence_gaps (
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    after        INTEGER NOT NULL,
    through      INTEGER NOT NULL,
    PRIMARY KEY (organization, after)
) STRICT, WITHOUT ROWID;

-- A replay queued it, so an ordered endpoint gets it by sequence among the others that replays queued.
ALTER TABLE waiting ADD COLUMN replayed INTEGER NOT NULL DEFAULT FALSE;
CREATE INDEX waiting_replayed ON waiting (endpoint, sequence) WHERE replayed;
-- In milliseconds: how long before `due_at` the retry was scheduled. It shows which were scheduled by a clock that has
-- since been set back.
ALTER TABLE waiting ADD COLUMN retry_delay INTEGER;

-- Changes whenever the type is saved, so that a node reads only the types that have changed.
ALTER TABLE event_types ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;

-- What the nodes remember of their clocks. See `ClockMark`.
CREATE TABLE clock_marks (
    name TEXT PRIMARY KEY,
    time INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Events that a wrong clock stamped, and the time that retention and time filters go by instead. See `TimeCorrections`.
CREATE TABLE time_corrections (
    organization   INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    first_sequence INTEGER NOT NULL,
    last_sequence  INTEGER NOT NULL,
    counts_as      INTEGER NOT NULL,
    PRIMARY KEY (organization, last_sequence, counts_as)
) STRICT, WITHOUT ROWID;

-- The stream's sequence when the endpoint was created, or its types or its filter last changed.
ALTER TABLE endpoints ADD COLUMN subscribed_after INTEGER;

-- The endpoint's generation when the attempt began, which tells the URL that it went to.
ALTER TABLE attempts ADD COLUMN generation INTEGER;
ALTER TABLE ended ADD COLUMN first_generation INTEGER;
ALTER TABLE failures ADD COLUMN generation INTEGER;

-- The URLs that an endpoint has had, masked and without their queries. Its present URL is not among them.
CREATE TABLE earlier_urls (
    endpoint         INTEGER NOT NULL,
    first_generation INTEGER NOT NULL,
    last_generation  INTEGER NOT NULL,
    url              TEXT NOT NULL,
    PRIMARY KEY (endpoint, last_generation)
) STRICT, WITHOUT ROWID;

-- Requests to retry an endpoint's failed deliveries now. The row goes when the node that sends has been through them.
CREATE TABLE retries (
    endpoint      INTEGER NOT NULL,
    -- The serial of the replay that asked, and that takes the backlog over, or else 0.
    replay        INTEGER NOT NULL,
    organization  INTEGER NOT NULL,
    next_sequence INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    with_system   INTEGER NOT NULL,
    held_until    INTEGER,
    PRIMARY KEY (endpoint, replay)
) STRICT, WITHOUT ROWID;

-- The serial of the replay among whose results the delivery counts.
ALTER TABLE waiting ADD COLUMN replay INTEGER;
CREATE INDEX waiting_by_replay ON waiting (replay, epoch, due_at) WHERE replay IS NOT NULL;

-- Apart from `replays`, since the commits of outcomes write this, and any node writes that.
CREATE TABLE replay_results (
    replay     INTEGER PRIMARY KEY REFERENCES replays ON DELETE CASCADE,
    succeeded  INTEGER NOT NULL DEFAULT 0,
    taken_over INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The stream's sequence when the endpoint was last reactivated. The events just before it are the ones that it missed.
ALTER TABLE endpoints ADD COLUMN reactivated_after INTEGER;

-- Set if `data` or `binary_data` is compressed with zstd: its length as it was published.
ALTER TABLE events ADD COLUMN raw_length INTEGER;

-- Deliveries that were accepted and are not in `waiting` yet, in tiles of some events and some endpoints. See `Tile`.
CREATE TABLE fan_outs (
    organization   INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    first_endpoint INTEGER NOT NULL,
    last_endpoint  INTEGER NOT NULL,
    accepted_at    INTEGER NOT NULL,
    seed           INTEGER NOT NULL,
    event_types    TEXT NOT NULL,
    recipients     TEXT NOT NULL,
    PRIMARY KEY (organization, first_sequence, first_endpoint)
) STRICT;

-- The watermark, which is set while the stream has rows in `fan_outs`. No later delivery is sent yet.
ALTER TABLE streams ADD COLUMN expanded_through INTEGER;

-- The cutoff is kept until no fan-out up to this sequence is left, since those still add rows of its epoch.
ALTER TABLE cutoffs ADD COLUMN unexpanded_through INTEGER;

-- Deliveries that succeeded at once, on their way into `ended`. PostgreSQL has no such tables. See `unfiled.rs`.
CREATE TABLE success_runs (
    run           INTEGER PRIMARY KEY,
    row_count     INTEGER NOT NULL,
    -- The run's rows up to this endpoint have been copied to `ended`, and no longer count.
    filed_through INTEGER NOT NULL
) STRICT;

-- Its columns are those of `ended`, after `run`.
CREATE TABLE recent_successes (
    run               INTEGER NOT NULL,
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
    first_started_at  INTEGER,
    first_duration_ms INTEGER,
    first_response    BLOB,
    expired_event_id  TEXT,
    first_generation  INTEGER,
    PRIMARY KEY (run, endpoint, sequence)
) STRICT, WITHOUT ROWID;
