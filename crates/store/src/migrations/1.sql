-- Times are milliseconds since 1970. Every BYTEA named `sealed` is encrypted, and names its key.

CREATE TABLE keys (id BIGINT PRIMARY KEY, wrapped BYTEA NOT NULL, created BIGINT NOT NULL, retired BIGINT NOT NULL);

CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    usr TEXT NOT NULL,
    tool TEXT NOT NULL,
    state TEXT NOT NULL,
    -- The intent, for as long as a later call must take this operation into account.
    claim TEXT,
    -- When a worker should next look at it; the end of time for a stuck one, and NULL once it has ended.
    due BIGINT,
    sealed BYTEA NOT NULL
);
CREATE INDEX operations_by_claim ON operations (claim) WHERE claim IS NOT NULL;
CREATE INDEX operations_open ON operations (due) WHERE due IS NOT NULL;

-- What an operation's siblings must wait for.
CREATE TABLE holds (
    subject TEXT NOT NULL,
    operation TEXT NOT NULL,
    running BIGINT NOT NULL,
    in_doubt BIGINT NOT NULL,
    doubted BIGINT NOT NULL,
    PRIMARY KEY (subject, operation)
) /* WITHOUT ROWID */;

-- Each operation that may have had its effect, in each bucket that counts it.
CREATE TABLE charges (
    bucket TEXT NOT NULL,
    at BIGINT NOT NULL,
    operation TEXT NOT NULL,
    amount TEXT NOT NULL,
    PRIMARY KEY (bucket, at, operation)
) /* WITHOUT ROWID */;

-- The sum of a bucket's charges after `since`, for each window that limits it.
CREATE TABLE totals (
    bucket TEXT NOT NULL,
    span BIGINT NOT NULL,
    since BIGINT NOT NULL,
    total TEXT NOT NULL,
    tool TEXT NOT NULL,
    live_until BIGINT NOT NULL,
    PRIMARY KEY (bucket, span)
);

CREATE TABLE definitions (
    label TEXT PRIMARY KEY,
    body TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    at BIGINT NOT NULL,
    signature TEXT NOT NULL
);

CREATE TABLE snapshots (digest TEXT PRIMARY KEY, at BIGINT NOT NULL, sealed BYTEA NOT NULL);

CREATE TABLE revocations (kind TEXT NOT NULL, name TEXT NOT NULL, who TEXT NOT NULL, at BIGINT NOT NULL, PRIMARY KEY (kind, name));

CREATE TABLE marks (
    tenant TEXT NOT NULL,
    usr TEXT NOT NULL,
    conversation TEXT NOT NULL,
    kind TEXT NOT NULL,
    request TEXT NOT NULL,
    tool TEXT NOT NULL,
    at BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (tenant, usr, conversation, kind)
);

CREATE TABLE handles (handle TEXT PRIMARY KEY, usr TEXT NOT NULL);

CREATE TABLE vault (name TEXT PRIMARY KEY, sealed BYTEA NOT NULL, leased_until BIGINT NOT NULL);

CREATE TABLE spent (nonce TEXT PRIMARY KEY, expires BIGINT NOT NULL);

CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    body TEXT NOT NULL,
    due BIGINT,
    attempts BIGINT NOT NULL,
    delivered TEXT NOT NULL
);
CREATE INDEX alerts_by_time ON alerts (at);
CREATE INDEX alerts_due ON alerts (due) WHERE due IS NOT NULL;

CREATE TABLE counters (minute BIGINT NOT NULL, name TEXT NOT NULL, value BIGINT NOT NULL, PRIMARY KEY (minute, name));

CREATE TABLE events (
    -- The chain in the top bits, and the place in it below.
    place BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    usr TEXT,
    operation TEXT,
    body TEXT NOT NULL,
    hash BYTEA NOT NULL,
    sealed BYTEA
);
CREATE INDEX events_by_id ON events (id);
CREATE INDEX events_by_user ON events (usr, id) WHERE usr IS NOT NULL;
CREATE INDEX events_by_operation ON events (operation) WHERE operation IS NOT NULL;

CREATE TABLE chains (chain BIGINT PRIMARY KEY, seq BIGINT NOT NULL, hash BYTEA NOT NULL);

CREATE TABLE checkpoints (id TEXT PRIMARY KEY, body TEXT NOT NULL);

-- How much of each journal file has reached `events`.
CREATE TABLE journals (name TEXT PRIMARY KEY, taken BIGINT NOT NULL);
