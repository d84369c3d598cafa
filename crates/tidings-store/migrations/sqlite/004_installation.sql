ALTER TABLE endpoints ADD COLUMN subscribed_after INTEGER;
