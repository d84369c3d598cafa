-- Sequences that a stream skipped when a restored store was resumed: no event has one above `after` and up to
-- `through`. Readers need this to tell a gap from events that retention has removed, or that they have yet to take.
CREATE TABLE sequence_gaps (
    organization INTEGER NOT NULL REFERENCES organizations ON DELETE CASCADE,
    after        INTEGER NOT NULL,
    through      INTEGER NOT NULL,
    PRIMARY KEY (organization, after)
) STRICT, WITHOUT ROWID;
