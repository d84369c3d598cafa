CREATE TABLE sequence_gaps (
    organization BIGINT NOT NULL REFERENCES organizations ON DELETE CASCADE,
    after        BIGINT NOT NULL,
    through      BIGINT NOT NULL,
    PRIMARY KEY (organization, after)
);

-- An event whose words do not fit one `tsvector` now has a row for each part of them. The index of format 3 lacks
-- such words, so it is emptied, and its reader makes it again from the events.
TRUNCATE search_words, search_positions;
ALTER TABLE search_words ADD COLUMN part BIGINT NOT NULL;
ALTER TABLE search_words DROP CONSTRAINT search_words_pkey;
ALTER TABLE search_words ADD PRIMARY KEY (organization, sequence, half, part);
