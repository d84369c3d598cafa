-- A replay queued it, so an ordered endpoint gets it by sequence among the others that replays queued.
ALTER TABLE waiting ADD COLUMN replayed INTEGER NOT NULL DEFAULT FALSE;
CREATE INDEX waiting_replayed ON waiting (endpoint, sequence) WHERE replayed;
-- In milliseconds: how long before `due_at` the retry was scheduled. It shows which were scheduled by a clock that has
-- since been set back.
ALTER TABLE waiting ADD COLUMN retry_delay INTEGER;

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
