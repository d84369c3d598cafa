-- The search index. It has its own file and writer, so that no commit of events waits for it. All of it is made from
-- the events, so a file of another version is not migrated but made again.

-- The index has the sequences after `trimmed`, up to `sequence`.
CREATE TABLE search_positions (
    organization INTEGER PRIMARY KEY,
    trimmed      INTEGER NOT NULL,
    sequence     INTEGER NOT NULL
) STRICT;

-- FTS5 knows a row by one number, which has no room for both an organization and a sequence. So each block of
-- sequences that has an event gets a serial, and a row's number begins with that.
CREATE TABLE search_blocks (
    serial       INTEGER PRIMARY KEY,
    organization INTEGER NOT NULL,
    block        INTEGER NOT NULL,
    UNIQUE (organization, block)
) STRICT;

CREATE VIRTUAL TABLE search_words USING fts5 (words, content = '', contentless_delete = 1, tokenize = 'ascii');

-- The `identity` of the database that it was made from.
CREATE TABLE search_origin (value BLOB) STRICT;
