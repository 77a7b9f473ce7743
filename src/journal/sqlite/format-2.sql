-- What format 2 has beside the tables of format 1. This runs at every start, so a table or an index can be added here
-- with no new format, if a Baton that does not know it can leave it alone. One that is about a delegation refers to it
-- with ON DELETE CASCADE.

-- Small values that change without the record, whose row may be large.
CREATE TABLE IF NOT EXISTS marks (
    delegation    INTEGER PRIMARY KEY REFERENCES delegations ON DELETE CASCADE,
    epoch         TEXT,   -- The boot in which its record was written; null if all that was written is on the disk.
    remote_cancel INTEGER
) STRICT;

-- What retention may remove. A delegation that is not here stays, whether it has ended or not.
CREATE TABLE IF NOT EXISTS removable (
    delegation INTEGER PRIMARY KEY REFERENCES delegations ON DELETE CASCADE,
    caller     TEXT NOT NULL,
    ended      INTEGER NOT NULL,
    size       INTEGER NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS removable_by_ended ON removable (ended);
CREATE INDEX IF NOT EXISTS removable_by_caller ON removable (caller, ended);
CREATE INDEX IF NOT EXISTS removable_by_size ON removable (size);

-- The sum of each caller's sizes in `removable`.
CREATE TABLE IF NOT EXISTS shares (caller TEXT PRIMARY KEY, size INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TRIGGER IF NOT EXISTS share_grows AFTER INSERT ON removable BEGIN
    INSERT INTO shares VALUES (new.caller, new.size) ON CONFLICT DO UPDATE SET size = size + new.size;
END;

CREATE TRIGGER IF NOT EXISTS share_shrinks AFTER DELETE ON removable BEGIN
    UPDATE shares SET size = size - old.size WHERE caller = old.caller;
    DELETE FROM shares WHERE caller = old.caller AND size <= 0;
END;

-- About what each delegation takes of the file.
CREATE VIEW IF NOT EXISTS sizes AS
SELECT key, caller, ended, 1024 + length(summary) + length(record)
    + (SELECT ifnull(sum(32 + length(events)), 0) FROM batches WHERE delegation = key) AS size
FROM delegations;

CREATE TABLE IF NOT EXISTS tombstones (
    id     TEXT PRIMARY KEY,
    ended  INTEGER NOT NULL,
    record BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS tombstones_by_ended ON tombstones (ended);

CREATE TABLE IF NOT EXISTS jobs (
    id            TEXT PRIMARY KEY,
    delegation_id TEXT NOT NULL,
    agent         TEXT NOT NULL,
    kind          INTEGER NOT NULL,
    created       INTEGER NOT NULL,
    due           INTEGER NOT NULL,
    waiting_since INTEGER NOT NULL, -- Like `due`, but never before it was made or woken.
    body          BLOB NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS jobs_by_agent ON jobs (agent, due);
CREATE INDEX IF NOT EXISTS jobs_by_waiting_since ON jobs (waiting_since);
CREATE INDEX IF NOT EXISTS jobs_by_delegation_id ON jobs (delegation_id);

-- A question that is in the inbox and has no closing is open, and its delegation is not removable.
CREATE TABLE IF NOT EXISTS questions (
    asker       INTEGER PRIMARY KEY REFERENCES delegations ON DELETE CASCADE,
    asked       INTEGER NOT NULL, -- Its delegation's `created`.
    is_in_inbox INTEGER NOT NULL,
    closing     BLOB              -- A Closing.
) STRICT;

CREATE INDEX IF NOT EXISTS open_questions ON questions (asked) WHERE is_in_inbox AND closing IS NULL;

CREATE TABLE IF NOT EXISTS entries (
    name      TEXT PRIMARY KEY,
    expires   INTEGER NOT NULL,
    is_listed INTEGER NOT NULL,
    value     BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires);

-- What erasures are owed: 'scrub' until the files have been cleared, 'rebuild' in a file that has never been, and
-- 'rebuild later' in one that was too large to rebuild at once.
CREATE TABLE IF NOT EXISTS chores (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
