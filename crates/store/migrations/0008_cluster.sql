ALTER TABLE operations ADD COLUMN worker TEXT NOT NULL DEFAULT 'local';

-- JSON: the newest copy of its files in the cluster's storage. It is stored while they have not changed since.
ALTER TABLE sandboxes ADD COLUMN copy TEXT;
ALTER TABLE sandboxes ADD COLUMN is_stored BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE volumes ADD COLUMN copy TEXT;
ALTER TABLE volumes ADD COLUMN is_stored BOOLEAN NOT NULL DEFAULT FALSE;
-- Rises whenever its files may begin to change.
ALTER TABLE volumes ADD COLUMN generation BIGINT NOT NULL DEFAULT 0;
-- JSON: the last time that it went back to its copy.
ALTER TABLE volumes ADD COLUMN recovered TEXT;

-- Those that may own something. A suspicion is set by whoever first sees that Kubernetes has given one up.
CREATE TABLE workers (
    name TEXT NOT NULL PRIMARY KEY,
    suspicion TEXT
);

-- Those that wait. Both JSON.
CREATE TABLE approvals (
    id TEXT NOT NULL PRIMARY KEY,
    worker TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    brief TEXT NOT NULL,
    whole TEXT NOT NULL
);

-- A cluster's audit log. A file goes by the `seq` before its first record, and is `open`, `ended` or `stored`.
CREATE TABLE audit_files (
    file BIGINT NOT NULL PRIMARY KEY,
    length BIGINT NOT NULL,
    state TEXT NOT NULL
);

-- The content of those that are not stored yet.
CREATE TABLE audit_parts (
    file BIGINT NOT NULL,
    start BIGINT NOT NULL,
    lines TEXT NOT NULL,
    PRIMARY KEY (file, start)
);

-- Only on PostgreSQL, where a worker has a small share of the rows.
CREATE INDEX sandboxes_by_worker ON sandboxes (worker);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox);
CREATE INDEX mounts_by_volume ON mounts (volume);
