-- Format version 1.

CREATE TABLE policy (
    last_rule_id INTEGER NOT NULL,
    paused INTEGER NOT NULL,
    -- The groups and selectors made with wlm, as JSON. NULL until the first change to them.
    groups TEXT
) STRICT;
INSERT INTO policy VALUES (0, 0, NULL);

CREATE TABLE rules (
    id INTEGER PRIMARY KEY,
    -- JSON, with the predicate in the words of the wlm language.
    rule TEXT NOT NULL
) STRICT;

-- Each is written together with its change.
CREATE TABLE changes (id INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;

-- The other recent events, written in the background.
CREATE TABLE events (id INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;

CREATE TABLE patterns (
    hash INTEGER NOT NULL,
    database TEXT NOT NULL,
    text BLOB NOT NULL,
    is_cut INTEGER NOT NULL,
    history BLOB NOT NULL,
    UNIQUE (hash, database)
) STRICT;
