//! The history of patterns. It is written in small batches, so that no change waits long behind it.

use std::time::Instant;

use rusqlite::params;

use super::{Error, Store};
use crate::sql::PatternHash;
use crate::workload::{Patterns, Record};

const BATCH: usize = 500;

impl Store {
    pub fn restore_history(&self, patterns: &Patterns) -> Result<(), Error> {
        self.transact(|db| {
            let mut query =
                db.prepare("SELECT hash, database, text, is_cut, history FROM patterns")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let record = Record {
                    hash: PatternHash(row.get(0)?),
                    database: row.get(1)?,
                    text: row.get(2)?,
                    is_cut: row.get(3)?,
                    history: row.get(4)?,
                };
                patterns.restore(Instant::now(), &record);
            }
            Ok(())
        })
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
        self.transact(|db| {
            Ok(db
                .execute("DELETE FROM patterns WHERE hash = ?", [hash.0])
                .map(drop)?)
        })
    }

    fn put(&self, records: &[Record]) -> Result<(), Error> {
        self.transact(|db| {
            let mut put = db.prepare(
                "INSERT INTO patterns VALUES (?1, ?2, ?3, ?4, ?5) \
                 ON CONFLICT DO UPDATE SET text = ?3, is_cut = ?4, history = ?5",
            )?;
            for it in records {
                put.execute(params![
                    it.hash.0,
                    it.database,
                    it.text,
                    it.is_cut,
                    it.history
                ])?;
            }
            Ok(())
        })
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
