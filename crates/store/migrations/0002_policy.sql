ALTER TABLE api_keys ADD COLUMN allow_approve BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE api_keys ADD COLUMN allow_set_secrets BOOLEAN NOT NULL DEFAULT FALSE;
-- Policies are TOML.
ALTER TABLE api_keys ADD COLUMN default_policy TEXT NOT NULL DEFAULT '';
ALTER TABLE api_keys ADD COLUMN ceiling TEXT NOT NULL DEFAULT '';

ALTER TABLE sandboxes ADD COLUMN sent_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN received_bytes BIGINT NOT NULL DEFAULT 0;

CREATE TABLE policies (
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT NOT NULL,
    policy TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE secrets (
    project TEXT NOT NULL REFERENCES projects (name),
    name TEXT NOT NULL,
    -- JSON: where the value may go.
    binding TEXT NOT NULL,
    sealed TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE server_keys (
    name TEXT NOT NULL PRIMARY KEY,
    sealed TEXT NOT NULL
);

-- What has been approved for a sandbox's life, by its SHA-256.
CREATE TABLE standing_approvals (
    sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    covers TEXT NOT NULL,
    PRIMARY KEY (sandbox, covers)
);

-- JSON: each kind of thing that a sandbox did or tried on the network.
CREATE TABLE visits (
    sandbox TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    visit TEXT NOT NULL,
    PRIMARY KEY (sandbox, visit)
);
