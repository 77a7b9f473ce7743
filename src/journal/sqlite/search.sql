-- What searches use. This runs once, in a file that has no `unindexed`.

-- The delegations that `terms` does not have: those that run, and those that have ended and wait for the sweep.
CREATE TABLE unindexed (
    delegation INTEGER PRIMARY KEY REFERENCES delegations ON DELETE CASCADE,
    created    INTEGER NOT NULL,
    is_due     INTEGER NOT NULL, -- The sweep is to index it.
    terms      TEXT              -- Null unless they were written with its end.
) STRICT;

CREATE INDEX unindexed_by_created ON unindexed (created);
CREATE INDEX unindexed_due ON unindexed (created) WHERE is_due;

INSERT INTO unindexed (delegation, created, is_due) SELECT key, created, ended NOT NULL FROM delegations;

CREATE TRIGGER delegation_added AFTER INSERT ON delegations BEGIN
    INSERT INTO unindexed (delegation, created, is_due) VALUES (new.key, new.created, new.ended NOT NULL);
END;

-- A rowid is a place: the creation time times 256, plus a count. So the index gives its matches in the order of a listing.
CREATE VIRTUAL TABLE terms USING fts5 (list, tokenize = ascii, detail = none, columnsize = 0);

CREATE TABLE places (
    place      INTEGER PRIMARY KEY,
    delegation INTEGER NOT NULL UNIQUE REFERENCES delegations ON DELETE CASCADE
) STRICT;

CREATE TRIGGER place_removed AFTER DELETE ON places BEGIN
    DELETE FROM terms WHERE rowid = old.place;
END;
