-- A replay queued it, so an ordered endpoint gets it by sequence among the others that replays queued.
ALTER TABLE waiting ADD COLUMN replayed BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX waiting_replayed ON waiting (endpoint, sequence) WHERE replayed;
-- In milliseconds: how long before `due_at` the retry was scheduled. It shows which were scheduled by a clock that has
-- since been set back.
ALTER TABLE waiting ADD COLUMN retry_delay BIGINT;

-- What the nodes remember of their clocks. See `ClockMark`.
CREATE TABLE clock_marks (
    name TEXT PRIMARY KEY,
    time BIGINT NOT NULL
);

-- Events that a wrong clock stamped, and the time that retention and time filters go by instead. See `TimeCorrections`.
CREATE TABLE time_corrections (
    organization   BIGINT NOT NULL REFERENCES organizations ON DELETE CASCADE,
    first_sequence BIGINT NOT NULL,
    last_sequence  BIGINT NOT NULL,
    counts_as      BIGINT NOT NULL,
    PRIMARY KEY (organization, last_sequence, counts_as)
);
