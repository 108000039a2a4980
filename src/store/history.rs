//! The history of patterns. It is written in small batches, so that no change waits long behind it.

use std::time::Instant;

use super::{Error, Store, records};
use crate::sql::PatternHash;
use crate::workload::{Patterns, Record};

const BATCH: usize = 500;

impl Store {
    pub fn restore_history(&self, patterns: &Patterns) -> Result<(), Error> {
        let restore = |record| _ = patterns.restore(Instant::now(), &record);
        self.transact(|db| Ok(records::for_each(db, restore)?))
    }

    /// Writes the patterns that have changed, and drops those that the table no longer holds.
    pub fn save_history(&self, patterns: &Patterns) -> Result<(), Error> {
        let mut after = 0;
        while let Some(last) = self.drop_evicted(patterns, after)? {
            after = last;
        }
        let mut unsaved = patterns.unsaved();
        loop {
            let batch: Vec<_> = unsaved.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            self.put(&batch).inspect_err(|_| {
                batch
                    .iter()
                    .for_each(|record| patterns.mark_unsaved(record))
            })?;
        }
    }

    /// Forgets a pattern in every database.
    pub fn reset_history(&self, hash: PatternHash) -> Result<(), Error> {
        self.transact(|db| Ok(records::delete(db, hash)?))
    }

    fn put(&self, batch: &[Record]) -> Result<(), Error> {
        self.transact(|db| Ok(batch.iter().try_for_each(|it| records::put(db, it))?))
    }

    /// Looks at one batch of rows, and returns the last of them.
    fn drop_evicted(&self, patterns: &Patterns, after: i64) -> Result<Option<i64>, Error> {
        self.transact(|db| {
            let mut query = db.prepare(
                "SELECT rowid, hash, database FROM patterns WHERE rowid > ? ORDER BY rowid LIMIT ?",
            )?;
            let keys = query.query_map([after, BATCH as i64], |row| row.try_into())?;
            let keys: Vec<(i64, i64, String)> = keys.collect::<Result<_, _>>()?;
            let mut delete = db.prepare("DELETE FROM patterns WHERE rowid = ?")?;
            for (row, hash, database) in &keys {
                if !patterns.contains(database, PatternHash(*hash)) {
                    delete.execute([row])?;
                }
            }
            Ok(keys.last().map(|(row, ..)| *row))
        })
    }
}
