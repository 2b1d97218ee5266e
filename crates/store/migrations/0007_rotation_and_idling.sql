ALTER TABLE api_keys ADD COLUMN rotated_at BIGINT;
-- The secret that it had before, and until when that is taken too.
ALTER TABLE api_keys ADD COLUMN former_hash TEXT;
ALTER TABLE api_keys ADD COLUMN former_until BIGINT;
CREATE INDEX api_keys_by_former_hash ON api_keys (former_hash);

CREATE INDEX sandboxes_idling ON sandboxes (idle_at) WHERE state <> 'stopped' AND state <> 'paused';
