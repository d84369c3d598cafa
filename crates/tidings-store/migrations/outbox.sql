-- Insert organization_id and event in your own transaction. Tidings publishes each committed row and removes it.
CREATE TABLE tidings_outbox (
    -- The event's id, unless it has its own.
    id              UUID NOT NULL DEFAULT gen_random_uuid(),
    organization_id TEXT NOT NULL,
    -- The JSON that you would post to /api/events.
    event           TEXT NOT NULL,
    -- Why Tidings refused the row, or what it waits for. Set it to NULL to have the row tried again.
    error           TEXT,
    position        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX tidings_outbox_pending ON tidings_outbox (position) WHERE error IS NULL;
