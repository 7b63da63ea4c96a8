-- Layout 1. Once a layout is released, a change needs a new number in database.py and a conversion of older files.

-- Facts about the whole file: `prefix`, and `moved_to` once it has been migrated.
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- The log. A partition's last record is never removed, so the highest offset tells where the partition ends.
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    number INTEGER NOT NULL,
    compacted INTEGER NOT NULL,
    append_time INTEGER NOT NULL,
    UNIQUE (topic, number)
);
CREATE TABLE records (
    partition_id INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    timestamp INTEGER NOT NULL,  -- Unix milliseconds.
    key BLOB,
    value BLOB NOT NULL,
    headers BLOB,  -- MessagePack: a list of names and values.
    PRIMARY KEY (partition_id, offset)
) WITHOUT ROWID;
CREATE TABLE group_offsets (
    topic TEXT NOT NULL,
    name TEXT NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (topic, name, partition)
) WITHOUT ROWID;

-- The store. Its values are the bytes that Redis would hold, each with a format number of its own.
CREATE TABLE heads (
    partition INTEGER PRIMARY KEY,
    fence TEXT NOT NULL,
    number INTEGER NOT NULL DEFAULT 0,
    checkpoint BLOB,
    outbox BLOB
);
CREATE TABLE snapshots (partition INTEGER NOT NULL, owner TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (partition, owner));
CREATE TABLE summaries (partition INTEGER NOT NULL, owner TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (partition, owner));
