-- One text serves SQLite and PostgreSQL: flags and times (Unix milliseconds) are BIGINT, and
-- JSON is TEXT.

CREATE TABLE deployment (
    singleton BIGINT PRIMARY KEY,
    epoch BIGINT NOT NULL,
    record TEXT NOT NULL,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE standbys (
    address TEXT PRIMARY KEY,
    seen_at BIGINT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE batches (
    id BIGINT PRIMARY KEY,
    request_key TEXT NOT NULL,
    indexes TEXT NOT NULL,
    submitted_at BIGINT NOT NULL,
    next_index BIGINT NOT NULL,
    queued BIGINT NOT NULL,
    running BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    cancelled BIGINT NOT NULL,
    is_cancelled BIGINT NOT NULL,
    waiting TEXT,
    course TEXT NOT NULL,
    spec TEXT NOT NULL
);
CREATE INDEX batches_by_request ON batches (request_key);
CREATE INDEX open_batches ON batches (id) WHERE queued + running > 0;

-- Of the batches that have ended, in one row.
CREATE TABLE totals (
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    cancelled BIGINT NOT NULL
);
INSERT INTO totals VALUES (0, 0, 0);

CREATE TABLE jobs (
    batch BIGINT NOT NULL,
    job_index BIGINT NOT NULL,
    state TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    exit_code BIGINT,
    reason TEXT,
    failures BIGINT NOT NULL,
    losses BIGINT NOT NULL,
    PRIMARY KEY (batch, job_index)
);

CREATE TABLE attempts (
    batch BIGINT NOT NULL,
    job_index BIGINT NOT NULL,
    number BIGINT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL,
    machine BIGINT,
    PRIMARY KEY (batch, job_index, number)
);
CREATE INDEX open_attempts ON attempts (batch) WHERE is_open = 1;
CREATE INDEX attempts_by_machine ON attempts (machine) WHERE machine IS NOT NULL;

CREATE TABLE machines (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    vendor_id TEXT,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL,
    rented_for BIGINT,
    billed_until BIGINT
);
CREATE INDEX open_machines ON machines (id) WHERE is_open = 1;
CREATE INDEX machines_by_name ON machines (name);
CREATE INDEX machines_by_vendor_id ON machines (vendor_id);
CREATE INDEX machines_by_batch ON machines (rented_for);
CREATE INDEX machines_by_bill ON machines (billed_until);

CREATE TABLE providers (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE hosts (
    id BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE controls (
    singleton BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE users (
    name TEXT PRIMARY KEY,
    token_digest TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX users_by_token ON users (token_digest);

CREATE TABLE notices (
    id TEXT PRIMARY KEY,
    made_at BIGINT NOT NULL,
    is_due BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX due_notices ON notices (made_at) WHERE is_due = 1;
