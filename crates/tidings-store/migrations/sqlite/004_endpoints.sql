-- An endpoint's whole URL is encrypted. Only the form that events show is plain.
ALTER TABLE endpoints RENAME COLUMN url TO masked_url;
ALTER TABLE endpoints ADD COLUMN sealed_url BLOB;

-- What an entry's hash was computed from, if a URL in its `changes` has been masked since.
ALTER TABLE audit_entries ADD COLUMN sealed_changes BLOB;

-- Encrypting the URLs that are stored already needs the master key, so the next start does it. This row holds the
-- progress of that work, and is deleted when it is done.
INSERT INTO installation (name, value) SELECT 'plain_urls', CAST('{}' AS BLOB)
WHERE EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'endpoints');

