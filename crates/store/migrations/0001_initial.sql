-- Times are milliseconds since 1970.

CREATE TABLE projects (
    name TEXT NOT NULL PRIMARY KEY,
    max_sandboxes BIGINT,
    max_cpus DOUBLE PRECISION,
    max_memory_mib BIGINT,
    max_disk_mib BIGINT
);

INSERT INTO projects (name) VALUES ('default');

CREATE TABLE api_keys (
    id TEXT NOT NULL PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    name TEXT,
    project TEXT NOT NULL REFERENCES projects (name),
    allow_host_template BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE sandboxes (
    id TEXT NOT NULL PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT,
    state TEXT NOT NULL,
    worker TEXT NOT NULL,
    generation BIGINT NOT NULL,
    cpus DOUBLE PRECISION NOT NULL,
    memory_mib BIGINT NOT NULL,
    disk_mib BIGINT NOT NULL,
    pids BIGINT NOT NULL,
    idle_ms BIGINT NOT NULL,
    -- JSON: what is never searched.
    settings TEXT NOT NULL,
    idempotency_key TEXT,
    request_hash TEXT,
    created_at BIGINT NOT NULL,
    idle_at BIGINT NOT NULL,
    ends_at BIGINT,
    failure TEXT
);

CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (project, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX sandboxes_by_request ON sandboxes (project, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX sandboxes_by_age ON sandboxes (project, created_at, id);
CREATE INDEX sandboxes_awake ON sandboxes (state) WHERE state <> 'stopped';
CREATE INDEX sandboxes_ending ON sandboxes (ends_at) WHERE ends_at IS NOT NULL;

-- A row is written before the act; `outcome` is filled in after it. Ids sort by time.
CREATE TABLE operations (
    id TEXT NOT NULL PRIMARY KEY,
    project TEXT NOT NULL,
    actor TEXT NOT NULL,
    kind TEXT NOT NULL,
    sandbox TEXT,
    detail TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    finished_at BIGINT,
    outcome TEXT
);

CREATE INDEX operations_unfinished ON operations (id) WHERE outcome IS NULL;
