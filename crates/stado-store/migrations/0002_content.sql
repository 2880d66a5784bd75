-- What keeps chunks in the object store: a manifest, or an upload that is in progress. The name is
-- its key there, and the id is a hash of the name.
CREATE TABLE holders (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    -- For a manifest, the disk that its files take. For an upload, what it has sent.
    bytes BIGINT NOT NULL,
    -- When a submit last used it. It is null unless it expires by that time.
    used_at BIGINT,
    -- When the collector is to check whether it is still wanted.
    check_at BIGINT
);
CREATE INDEX holders_by_use ON holders (used_at) WHERE used_at IS NOT NULL;
CREATE INDEX holders_to_check ON holders (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE chunk_references (
    holder BIGINT NOT NULL,
    chunk BYTEA NOT NULL,
    -- The prefix of a chunk that is not shared, or else empty.
    scope TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (holder, chunk)
);
CREATE INDEX references_by_chunk ON chunk_references (chunk);

CREATE TABLE volumes (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- The content that a running attempt was given for each of its writable mounts.
CREATE TABLE attempt_mounts (
    attempt TEXT NOT NULL,
    position BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (attempt, position)
);
