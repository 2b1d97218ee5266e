-- When a stopped sandbox's `retention_s` runs out.
ALTER TABLE sandboxes ADD COLUMN lapses_at BIGINT;
-- When to warn of that, or of `ends_at`. Null once the warning is out.
ALTER TABLE sandboxes ADD COLUMN warn_at BIGINT;

CREATE INDEX sandboxes_lapsing ON sandboxes (lapses_at) WHERE lapses_at IS NOT NULL;
CREATE INDEX sandboxes_to_warn_of ON sandboxes (warn_at) WHERE warn_at IS NOT NULL;

CREATE TABLE snapshots (
    id TEXT NOT NULL PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT,
    sandbox TEXT NOT NULL,
    worker TEXT NOT NULL,
    size_bytes BIGINT NOT NULL,
    -- JSON: what its disk lies over.
    base TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE UNIQUE INDEX snapshots_by_name ON snapshots (project, name) WHERE name IS NOT NULL;

CREATE TABLE volumes (
    id TEXT NOT NULL PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT NOT NULL,
    worker TEXT NOT NULL,
    size_mib BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE UNIQUE INDEX volumes_by_name ON volumes (project, name);

CREATE TABLE mounts (
    sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    volume TEXT NOT NULL REFERENCES volumes (id),
    PRIMARY KEY (sandbox, volume)
);
