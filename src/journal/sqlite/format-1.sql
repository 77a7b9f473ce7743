CREATE TABLE delegations (
    key            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    created        INTEGER NOT NULL, -- Microseconds since 1970.
    ended          INTEGER,          -- Likewise; null while it runs.
    task_id        TEXT NOT NULL,
    served_task_id TEXT NOT NULL,
    parent_id      TEXT NOT NULL,
    context_id     TEXT NOT NULL,
    state          TEXT NOT NULL,
    agent          TEXT NOT NULL,
    caller         TEXT NOT NULL,
    summary        BLOB NOT NULL,    -- A Record, without its large fields.
    record         BLOB NOT NULL     -- A Record. It is last, so that reading the other columns never pages through it.
) STRICT;

CREATE INDEX by_ended ON delegations (ended);
CREATE INDEX by_created ON delegations (created, id);
CREATE INDEX by_task_id ON delegations (task_id, created, id) WHERE task_id <> '';
CREATE INDEX by_served_task_id ON delegations (served_task_id, created, id) WHERE served_task_id <> '';
CREATE INDEX by_parent_id ON delegations (parent_id, created, id) WHERE parent_id <> '';
CREATE INDEX by_context_id ON delegations (context_id, created, id) WHERE context_id <> '';
CREATE INDEX by_state ON delegations (state, created, id);
CREATE INDEX by_agent ON delegations (agent, created, id);
CREATE INDEX by_caller ON delegations (caller, created, id);

-- One row for each append.
CREATE TABLE batches (
    delegation INTEGER NOT NULL REFERENCES delegations ON DELETE CASCADE,
    last       INTEGER NOT NULL, -- The sequence of its last event.
    events     BLOB NOT NULL,    -- A Page.
    PRIMARY KEY (delegation, last)
) STRICT;

CREATE TABLE notes (
    delegation INTEGER NOT NULL REFERENCES delegations ON DELETE CASCADE,
    name       TEXT NOT NULL,
    value      BLOB NOT NULL,
    PRIMARY KEY (delegation, name)
) STRICT;
