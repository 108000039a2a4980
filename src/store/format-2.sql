-- What format version 2 adds to version 1.

-- Whether the server has accepted a statement of the pattern.
ALTER TABLE patterns ADD COLUMN is_accepted INTEGER NOT NULL DEFAULT 0;

-- Rules that a migration may have left without effect. A row holds until its rule is updated.
CREATE TABLE rules_in_doubt (
    id INTEGER PRIMARY KEY,
    update_time TEXT NOT NULL,
    reason TEXT NOT NULL
) STRICT;
