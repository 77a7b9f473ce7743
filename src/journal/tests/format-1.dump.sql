-- A journal of format 1, as Baton wrote it. Never regenerate it.
PRAGMA auto_vacuum = 2;
PRAGMA journal_mode = wal;
PRAGMA application_id = 1111577678;
PRAGMA user_version = 1;
PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
CREATE TABLE batches (
    delegation INTEGER NOT NULL REFERENCES delegations ON DELETE CASCADE,
    last       INTEGER NOT NULL,
    events     BLOB NOT NULL,
    PRIMARY KEY (delegation, last)
) STRICT;
INSERT INTO "batches" VALUES(1,1,X'0A0A100122066C616E652031');
INSERT INTO "batches" VALUES(1,3,X'0A0A100222066C616E6520320A0A100322066C616E652033');
INSERT INTO "batches" VALUES(2,1,X'0A0A100122066C616E652031');
CREATE TABLE delegations (
    key            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    created        INTEGER NOT NULL,
    ended          INTEGER,
    task_id        TEXT NOT NULL,
    served_task_id TEXT NOT NULL,
    parent_id      TEXT NOT NULL,
    context_id     TEXT NOT NULL,
    state          TEXT NOT NULL,
    agent          TEXT NOT NULL,
    caller         TEXT NOT NULL,
    summary        BLOB NOT NULL,
    record         BLOB NOT NULL
) STRICT;
INSERT INTO "delegations" VALUES(1,'ended',1700000000000000,1798183919849003,'','','','','STATE_COMPLETED','planner','',X'0A2A0A05656E6465641207706C616E6E657218033A060880E2CFAA064A060880E2CFAA0662061204646F6E65',X'0A2A0A05656E6465641207706C616E6E657218033A060880E2CFAA064A060880E2CFAA0662061204646F6E65');
INSERT INTO "delegations" VALUES(2,'running',1700000000000000,NULL,'','served','','','STATE_WORKING','planner','billing',X'0A1C0A0772756E6E696E671207706C616E6E657218023A060880E2CFAA06120762696C6C696E671A0201022A076D6573736167653202030438024205747261636550055A06736572766564',X'0A1C0A0772756E6E696E671207706C616E6E657218023A060880E2CFAA06120762696C6C696E671A02010222061204706C616E2A076D657373616765320203043802420574726163654A060A047461736B50055A06736572766564');
CREATE TABLE notes (
    delegation INTEGER NOT NULL REFERENCES delegations ON DELETE CASCADE,
    name       TEXT NOT NULL,
    value      BLOB NOT NULL,
    PRIMARY KEY (delegation, name)
) STRICT;
INSERT INTO "notes" VALUES(1,'key',X'76616C7565');
CREATE INDEX by_ended ON delegations (ended);
CREATE INDEX by_created ON delegations (created, id);
CREATE INDEX by_task_id ON delegations (task_id, created, id) WHERE task_id <> '';
CREATE INDEX by_served_task_id ON delegations (served_task_id, created, id) WHERE served_task_id <> '';
CREATE INDEX by_parent_id ON delegations (parent_id, created, id) WHERE parent_id <> '';
CREATE INDEX by_context_id ON delegations (context_id, created, id) WHERE context_id <> '';
CREATE INDEX by_state ON delegations (state, created, id);
CREATE INDEX by_agent ON delegations (agent, created, id);
CREATE INDEX by_caller ON delegations (caller, created, id);
COMMIT;
