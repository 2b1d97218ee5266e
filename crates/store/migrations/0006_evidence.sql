-- An event is written here in the transaction of what it tells of, and stays until it is in the log's files.
CREATE TABLE audit_queue (
    id INTEGER PRIMARY KEY,
    event TEXT NOT NULL
);

-- One row: the newest record in the files, and the last that the webhook has taken.
CREATE TABLE audit_head (
    seq BIGINT NOT NULL,
    hash TEXT NOT NULL,
    delivered BIGINT NOT NULL
);

-- A sandbox's account outlives it.
CREATE TABLE accounts (
    sandbox TEXT NOT NULL PRIMARY KEY,
    project TEXT NOT NULL,
    task TEXT,
    name TEXT,
    model TEXT,
    policy_digest TEXT NOT NULL,
    template_digest TEXT,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- All of its records come after this one.
    after_seq BIGINT NOT NULL,
    -- Its usage goes up to here, and is to be brought up to date by `due_at`, which is null once nothing more accrues.
    metered_at BIGINT NOT NULL,
    due_at BIGINT,
    -- Those that are not in `usage` yet.
    commands BIGINT NOT NULL,
    -- All JSON.
    gauges TEXT NOT NULL,
    usage TEXT NOT NULL,
    profile TEXT NOT NULL
);
CREATE INDEX accounts_due ON accounts (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX accounts_by_task ON accounts (project, task) WHERE task IS NOT NULL;
CREATE INDEX accounts_by_name ON accounts (project, name) WHERE name IS NOT NULL;

-- JSON: what a sandbox used in each of so many hours, from this one on. Hours count from 1970.
CREATE TABLE usage_hours (
    sandbox TEXT NOT NULL,
    hour BIGINT NOT NULL,
    hours BIGINT NOT NULL,
    usage TEXT NOT NULL,
    PRIMARY KEY (sandbox, hour, hours)
);

-- JSON: the sum of its accounts.
ALTER TABLE projects ADD COLUMN usage TEXT NOT NULL DEFAULT '{}';

CREATE TABLE tasks (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    outcome TEXT NOT NULL,
    outside_usd DOUBLE PRECISION NOT NULL,
    finished_at BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE budgets (
    project TEXT NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    set_by TEXT NOT NULL,
    -- Both JSON.
    limits TEXT NOT NULL,
    usage TEXT NOT NULL,
    outside_usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (project, name, scope, set_by)
);
