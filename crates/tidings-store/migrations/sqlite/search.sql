-- The search index. It has its own file and writer, so that no commit of events waits for it. All of it is made from
-- the events, so a file of another version is not migrated but made again.

-- The last sequence that the index has taken of each stream.
CREATE TABLE search_positions (
    organization INTEGER PRIMARY KEY,
    sequence     INTEGER NOT NULL
) STRICT;

-- Each is the index of some consecutive events of one stream. A serial is never used again, so it also shows whether a
-- segment has been replaced.
CREATE TABLE search_segments (
    serial         INTEGER PRIMARY KEY AUTOINCREMENT,
    organization   INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    last_sequence  INTEGER NOT NULL,
    -- The size of its pages' entries.
    bytes          INTEGER NOT NULL,
    UNIQUE (organization, last_sequence)
) STRICT;

-- The key begins with the segment's serial, so new pages append, however many streams they are for.
CREATE TABLE search_pages (
    segment   INTEGER NOT NULL,
    last_term BLOB NOT NULL,
    entries   BLOB NOT NULL,
    UNIQUE (segment, last_term)
) STRICT;

-- The `identity` of the database that it was made from.
CREATE TABLE search_origin (value BLOB) STRICT;
