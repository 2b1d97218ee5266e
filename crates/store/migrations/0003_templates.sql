ALTER TABLE api_keys ADD COLUMN allow_set_templates BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE api_keys ADD COLUMN allow_gpu BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE templates (
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT NOT NULL,
    -- The id under which a worker has its files.
    content TEXT NOT NULL,
    digest TEXT NOT NULL,
    origin TEXT NOT NULL,
    image TEXT,
    size_bytes BIGINT NOT NULL,
    -- Both JSON. The signatures are as its registry had them, and are verified at each use.
    settings TEXT NOT NULL,
    signatures TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);
