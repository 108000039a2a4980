//! The rows of the table of patterns.

use rusqlite::{OptionalExtension, Result, Row, Transaction, params};

use crate::sql::PatternHash;
use crate::workload::Record;

fn read(row: &Row) -> Result<Record> {
    Ok(Record {
        hash: PatternHash(row.get("hash")?),
        database: row.get("database")?,
        text: row.get("text")?,
        is_cut: row.get("is_cut")?,
        is_accepted: row.get("is_accepted")?,
        history: row.get("history")?,
    })
}

pub fn for_each(db: &Transaction, mut take: impl FnMut(Record)) -> Result<()> {
    let mut query = db.prepare("SELECT * FROM patterns")?;
    let mut records = query.query_map([], read)?;
    records.try_for_each(|record| record.map(&mut take))
}

pub fn with_hash(db: &Transaction, hash: PatternHash) -> Result<Vec<Record>> {
    let mut query = db.prepare_cached("SELECT * FROM patterns WHERE hash = ?")?;
    query.query_map([hash.0], read)?.collect()
}

pub fn find(db: &Transaction, hash: PatternHash, database: &str) -> Result<Option<Record>> {
    let mut query = db.prepare_cached("SELECT * FROM patterns WHERE hash = ? AND database = ?")?;
    query.query_row(params![hash.0, database], read).optional()
}

pub fn put(db: &Transaction, it: &Record) -> Result<()> {
    let mut put = db.prepare_cached(
        "INSERT INTO patterns VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
         ON CONFLICT DO UPDATE SET text = ?3, is_cut = ?4, history = ?5, is_accepted = ?6",
    )?;
    let values = params![
        it.hash.0,
        it.database,
        it.text,
        it.is_cut,
        it.history,
        it.is_accepted
    ];
    put.execute(values).map(drop)
}

/// In every database.
pub fn delete(db: &Transaction, hash: PatternHash) -> Result<()> {
    db.execute("DELETE FROM patterns WHERE hash = ?", [hash.0])
        .map(drop)
}
