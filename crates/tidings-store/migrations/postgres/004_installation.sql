ALTER TABLE endpoints ADD COLUMN subscribed_after BIGINT;

-- Where the schema was made, by which a copy of it shows. It has no key, so that pg_repack leaves its row alone.
CREATE TABLE origin (
    database_oid   BIGINT NOT NULL,
    table_oid      BIGINT NOT NULL,
    transaction_id BIGINT NOT NULL
);
ALTER TABLE origin REPLICA IDENTITY FULL;
