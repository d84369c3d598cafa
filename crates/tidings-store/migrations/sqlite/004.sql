-- An endpoint's whole URL is encrypted. Only the form that events show is plain.
ALTER TABLE endpoints RENAME COLUMN url TO masked_url;
ALTER TABLE endpoints ADD COLUMN sealed_url BLOB;

-- What an entry's hash was computed from, if a URL in its `changes` has been masked since.
ALTER TABLE audit_entries ADD COLUMN sealed_changes BLOB;

-- Encrypting the URLs that are stored already needs the master key, so the next start does it. This row holds the
-- progress of that work, and is deleted when it is done. Its last step rewrites the file, which also clears what
-- format version 3 has left in the free space.
INSERT INTO installation (name, value) SELECT 'plain_urls', CAST('{}' AS BLOB)
WHERE EXISTS (SELECT 1 FROM organizations);

-- A digest of the signed message that brought the event, if it came through a source.
ALTER TABLE events ADD COLUMN message BLOB;

-- The stream's sequence when the resource was created. Events up to it belong to an earlier resource with this id.
ALTER TABLE resources ADD COLUMN created_after INTEGER NOT NULL DEFAULT 0;
UPDATE resources SET created_after = earlier.sequence FROM (
    SELECT events.organization, resource_id, MAX(sequence) AS sequence FROM events CROSS JOIN resources
    WHERE resources.organization = events.organization AND resources.id = resource_id AND accepted_at < created_at
    GROUP BY events.organization, resource_id
) AS earlier WHERE resources.organization = earlier.organization AND resources.id = earlier.resource_id;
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

-- In days. An event keeps the two values that applied when it was accepted.
ALTER TABLE plans ADD COLUMN retention_days INTEGER;
ALTER TABLE event_types ADD COLUMN retention_days INTEGER;
ALTER TABLE events ADD COLUMN plan_days INTEGER;
ALTER TABLE events ADD COLUMN type_days INTEGER;
-- Set together with `expired_event_id`, from the event.
ALTER TABLE ended ADD COLUMN plan_days INTEGER;

-- Events that the server's retention has passed, and that their plan or their type keeps for longer.
CREATE TABLE kept_events (
    organization   INTEGER NOT NULL,
    sequence       INTEGER NOT NULL,
    accepted_at    INTEGER NOT NULL,
    -- When the event's deliveries expire, or if they are gone already, the event itself.
    due_at         INTEGER NOT NULL,
    has_deliveries INTEGER NOT NULL,
    PRIMARY KEY (organization, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX kept_events_by_due ON kept_events (due_at, accepted_at);

-- How far retention has come in a stream that has had kept events. In any other stream, the oldest event tells.
CREATE TABLE retention_marks (
    organization    INTEGER PRIMARY KEY,
    passed_through  INTEGER NOT NULL,
    removed_through INTEGER NOT NULL
) STRICT;

-- Blocks of sequences in which the search index may still have the words of events that are removed or erased.
CREATE TABLE stale_blocks (
    cause        TEXT NOT NULL,
    organization INTEGER NOT NULL,
    block        INTEGER NOT NULL,
    PRIMARY KEY (cause, organization, block)
) STRICT, WITHOUT ROWID;

ALTER TABLE event_types ADD COLUMN internal INTEGER NOT NULL DEFAULT FALSE;
-- Whether the event's type was internal when the event was accepted.
ALTER TABLE events ADD COLUMN internal INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE events ADD COLUMN imported INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE events ADD COLUMN erased INTEGER NOT NULL DEFAULT FALSE;
CREATE INDEX events_erased ON events ((organization + 0), sequence) WHERE erased;

-- A JSON array of the only resources that the credential reaches.
ALTER TABLE credentials ADD COLUMN resource_ids TEXT;
-- It stays set when the format changes again, since the endpoint's history keeps the entries.
ALTER TABLE endpoints ADD COLUMN has_had_audit_entries INTEGER NOT NULL DEFAULT FALSE;

ALTER TABLE audit_entries ADD COLUMN context TEXT;
-- Set only if the event named its target. Any other entry's target is its subject, or else its resource.
ALTER TABLE audit_entries ADD COLUMN target_id TEXT;
ALTER TABLE audit_entries ADD COLUMN source TEXT;
-- Set once the entry is erased. It proves what remains, as `hash` no longer can.
ALTER TABLE audit_entries ADD COLUMN erasure_seal BLOB;
CREATE INDEX audit_by_target ON audit_entries ((organization + 0), (COALESCE(target_id, subject, resource_id)), sequence)
WHERE target IS NOT NULL;
CREATE INDEX audit_by_outcome ON audit_entries ((organization + 0), outcome, sequence) WHERE outcome IN ('failure', 'denied');

ALTER TABLE erasures RENAME TO deletions;

-- Requests to erase events. `criteria` is encrypted, and is null once the erasure is done.
CREATE TABLE erasures (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    criteria     BLOB,
    erased       INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    completed_at INTEGER
) STRICT;
CREATE INDEX erasures_by_age ON erasures (organization, serial);
CREATE INDEX erasures_running ON erasures ((organization + 0), serial) WHERE completed_at IS NULL;

-- Events that are erased, and whose deliveries, inbox items and audit entries are still to follow.
CREATE TABLE erasure_remains (
    organization INTEGER NOT NULL,
    sequence     INTEGER NOT NULL,
    PRIMARY KEY (organization, sequence)
) STRICT, WITHOUT ROWID;

-- An item can now go from the middle of its list, so the lists are counted by `inbox_tallies`.
ALTER TABLE inbox_items DROP COLUMN ordinal;
ALTER TABLE inbox_items ADD COLUMN subject TEXT;
ALTER TABLE inbox_items ADD COLUMN resource_id TEXT;
-- In place of the notification's own.
ALTER TABLE inbox_items ADD COLUMN reason TEXT;
-- As `skip_to`, among the items of one subject.
ALTER TABLE inbox_items ADD COLUMN subject_skip_to INTEGER;
-- The item is no exception, and its list has no later item of its subject.
ALTER TABLE inbox_items ADD COLUMN is_newest INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE inbox_marks ADD COLUMN subject TEXT;

UPDATE inbox_items SET subject = notifications.subject, resource_id = notifications.resource_id
FROM notifications WHERE notifications.organization = inbox_items.organization AND notifications.sequence = inbox_items.sequence;
UPDATE inbox_marks SET subject = notifications.subject
FROM notifications WHERE notifications.organization = inbox_marks.organization AND notifications.sequence = inbox_marks.sequence;
UPDATE inbox_items SET is_newest = TRUE WHERE skip_to IS NULL AND subject IS NULL;
UPDATE inbox_items SET is_newest = TRUE WHERE (organization, audience, sequence) IN (
    SELECT organization, audience, MAX(sequence) FROM inbox_items WHERE skip_to IS NULL AND subject IS NOT NULL
    GROUP BY organization, audience, subject
);

-- What is added to `organization` keeps each query on the index that is meant for it.
CREATE INDEX items_by_subject ON inbox_items ((organization + 1), audience, subject, sequence) WHERE subject IS NOT NULL;
CREATE INDEX items_newest ON inbox_items ((organization + 2), audience, sequence) WHERE is_newest;
CREATE INDEX marks_by_subject ON inbox_marks ((organization + 2), user_id, audience, subject, sequence) WHERE subject IS NOT NULL;

-- How many items a list has after its previous tally, up to `last_sequence`. An empty `subject` stands for the whole list.
CREATE TABLE inbox_tallies (
    organization  INTEGER NOT NULL,
    audience      TEXT NOT NULL,
    subject       TEXT NOT NULL,
    last_sequence INTEGER NOT NULL,
    items         INTEGER NOT NULL,
    PRIMARY KEY (organization, audience, subject, last_sequence)
) STRICT, WITHOUT ROWID;
INSERT INTO inbox_tallies (organization, audience, subject, last_sequence, items)
SELECT organization, audience, '', MAX(sequence), COUNT(*) FROM (
    SELECT organization, audience, sequence,
           (ROW_NUMBER() OVER (PARTITION BY organization, audience ORDER BY sequence) - 1) / 61 AS run
    FROM inbox_items
) AS numbered GROUP BY organization, audience, run HAVING COUNT(*) = 61;
INSERT INTO inbox_tallies (organization, audience, subject, last_sequence, items)
SELECT organization, audience, subject, MAX(sequence), COUNT(*) FROM (
    SELECT organization, audience, subject, sequence,
           (ROW_NUMBER() OVER (PARTITION BY organization, audience, subject ORDER BY sequence) - 1) / 61 AS run
    FROM inbox_items WHERE subject IS NOT NULL
) AS numbered GROUP BY organization, audience, subject, run HAVING COUNT(*) = 61;

-- Users' mutes and watches. `kind` says whether `target` is a subject, a resource or a type.
CREATE TABLE inbox_subscriptions (
    serial       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    organization INTEGER NOT NULL,
    user_id      TEXT NOT NULL,
    kind         TEXT NOT NULL,
    target       TEXT NOT NULL,
    state        TEXT NOT NULL,
    created_at   INTEGER NOT NULL,
    UNIQUE (organization, kind, target, user_id)
) STRICT;
CREATE INDEX subscriptions_by_user ON inbox_subscriptions ((organization + 0), user_id, serial);

-- An endpoint's outage, which is its failures between two successes.
ALTER TABLE endpoints ADD COLUMN replay_on_recovery INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE health ADD COLUMN reported_since INTEGER;
ALTER TABLE health ADD COLUMN first_failed INTEGER;
ALTER TABLE health ADD COLUMN first_exhausted INTEGER;
ALTER TABLE health ADD COLUMN last_exhausted INTEGER;
ALTER TABLE health ADD COLUMN outage_ended INTEGER NOT NULL DEFAULT FALSE;
CREATE INDEX health_to_report ON health (failing_since) WHERE failing_since IS NOT NULL AND reported_since IS NULL;
CREATE INDEX health_recovered ON health (endpoint) WHERE outage_ended;

-- What the stream has taken in on the day of its last event.
ALTER TABLE streams ADD COLUMN usage_day INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN usage_events INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN usage_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN usage_deliveries INTEGER NOT NULL DEFAULT 0;

-- All other usage. `day` counts from the Unix epoch, and comes first so that a commit's rows share their pages.
CREATE TABLE usage_days (
    day          INTEGER NOT NULL,
    organization INTEGER NOT NULL,
    -- Whether the row is written by the holder of the partition, and not under the stream's lock.
    by_holder    INTEGER NOT NULL,
    events       INTEGER NOT NULL,
    bytes        INTEGER NOT NULL,
    deliveries   INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    PRIMARY KEY (day, organization, by_holder)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_organization ON usage_days (organization + 0, day);

-- The ids of deleted organizations, for as long as their usage is kept.
CREATE TABLE usage_owners (
    organization INTEGER PRIMARY KEY,
    id           TEXT NOT NULL
) STRICT;

ALTER TABLE organizations ADD COLUMN alert_emails TEXT NOT NULL DEFAULT '[]';

-- What each of those addresses has yet to be told.
CREATE TABLE alerts (
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    recipient    TEXT NOT NULL,
    endpoint     INTEGER NOT NULL,
    kind         TEXT NOT NULL,
    url          TEXT NOT NULL,
    detail       TEXT NOT NULL,
    created_at   INTEGER NOT NULL,
    PRIMARY KEY (organization, recipient, endpoint)
) STRICT, WITHOUT ROWID;
CREATE INDEX alerts_by_endpoint ON alerts (endpoint + 0, recipient);

-- When each may next get a message, and how many have been tried in a row.
CREATE TABLE alert_pauses (
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    recipient    TEXT NOT NULL,
    ends_at      INTEGER NOT NULL,
    streak       INTEGER NOT NULL,
    PRIMARY KEY (organization, recipient)
) STRICT, WITHOUT ROWID;

-- Pull endpoints, order by key and batches.
ALTER TABLE endpoints ADD COLUMN endpoint_type TEXT NOT NULL DEFAULT 'webhook';
ALTER TABLE endpoints ADD COLUMN order_by TEXT;
ALTER TABLE endpoints ADD COLUMN batching TEXT;

-- The delivery's key queue, and whether it waits there behind another.
ALTER TABLE waiting ADD COLUMN key_queue INTEGER;
ALTER TABLE waiting ADD COLUMN parked INTEGER NOT NULL DEFAULT FALSE;
CREATE INDEX waiting_by_key ON waiting ((endpoint + 0), key_queue, sequence) WHERE key_queue IS NOT NULL;
DROP INDEX waiting_by_due;
CREATE INDEX waiting_by_due ON waiting (endpoint, epoch, aside, parked, due_at, sequence);

CREATE TABLE order_marks (
    endpoint       INTEGER PRIMARY KEY,
    order_by       TEXT,
    sorted_through INTEGER NOT NULL
) STRICT;

-- The batch in which the delivery has failed, and with which it is retried.
ALTER TABLE waiting ADD COLUMN batch INTEGER;
CREATE INDEX waiting_by_batch ON waiting ((endpoint + 0), batch, sequence) WHERE batch IS NOT NULL;
-- The answer to a batch is stored once, in the attempt of the member with this sequence.
ALTER TABLE attempts ADD COLUMN answer_in INTEGER;

-- A row has the leases that were granted together, and have been extended together since.
CREATE TABLE leases (
    endpoint       INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    organization   INTEGER NOT NULL,
    -- The node that has set `ends_at`, and by whose clock the leases run out.
    node           INTEGER NOT NULL,
    started_at     INTEGER NOT NULL,
    renewed_at     INTEGER NOT NULL,
    ends_at        INTEGER NOT NULL,
    -- JSON: each lease's sequence, attempt, ticket and key.
    deliveries     TEXT NOT NULL,
    PRIMARY KEY (endpoint, first_sequence)
) STRICT;
CREATE INDEX leases_by_end ON leases (ends_at);

-- How much of a rate has been spent, where any node may spend it. `endpoint` is 0 for the plan's rate.
CREATE TABLE paces (
    organization INTEGER NOT NULL,
    endpoint     INTEGER NOT NULL,
    paced_nanos  INTEGER NOT NULL,
    PRIMARY KEY (organization, endpoint)
) STRICT, WITHOUT ROWID;

CREATE TABLE pull_tokens (
    hash       BLOB PRIMARY KEY,
    endpoint   INTEGER NOT NULL REFERENCES endpoints ON DELETE CASCADE,
    -- Set once the token has been rotated out.
    expires_at INTEGER
) STRICT;
CREATE INDEX pull_tokens_by_endpoint ON pull_tokens (endpoint);
