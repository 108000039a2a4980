//! Brings a store of an earlier format up to date, whole or not at all.

use std::collections::HashMap;

use rusqlite::{Connection, Transaction, params};
use serde_json::Value;

use super::error::Problem;
use super::records;
use crate::rules::Predicate;
use crate::sql::{self, PatternHash};
use crate::workload::Record;

type Step = fn(&Transaction) -> Result<(), Problem>;

/// Each leads to the next format, starting from format 1.
const STEPS: [Step; 1] = [fold_repeats];

pub const FORMAT_VERSION: i32 = 1 + STEPS.len() as i32;

pub fn migrate(db: &mut Connection, from: i32) -> Result<(), Problem> {
    let transaction = db.transaction()?;
    for (_, step) in (1..).zip(STEPS).filter(|(format, _)| *format >= from) {
        step(&transaction)?;
    }
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}

/// In format 2 patterns fold repeated arguments, `CASE` arms and `OR` terms.
fn fold_repeats(db: &Transaction) -> Result<(), Problem> {
    db.execute_batch(include_str!("format-2.sql"))?;
    let refolding = Refolding::of_history(db)?;
    refolding.move_history(db)?;
    refolding.rehash_rules(db)
}

#[derive(Default)]
struct Refolding {
    /// What each hash in the history has become, where its text tells.
    hashes: HashMap<PatternHash, PatternHash>,
    /// The old and the new text of those that changed.
    texts: HashMap<PatternHash, [Vec<u8>; 2]>,
}

impl Refolding {
    fn of_history(db: &Transaction) -> Result<Self, Problem> {
        let mut refolding = Self::default();
        records::for_each(db, |record| {
            if !record.is_cut
                && let Some(text) = sql::refolded(&record.text)
            {
                refolding.hashes.insert(record.hash, PatternHash::of(&text));
                if text != record.text {
                    refolding.texts.insert(record.hash, [record.text, text]);
                }
            }
        })?;
        Ok(refolding)
    }

    fn move_history(&self, db: &Transaction) -> Result<(), Problem> {
        for (&old, [_, text]) in &self.texts {
            let hash = PatternHash::of(text);
            let records = records::with_hash(db, old)?;
            records::delete(db, old)?;
            for record in records {
                let text = text.clone();
                let mut moved = Record {
                    hash,
                    text,
                    ..record
                };
                if let Some(earlier) = records::find(db, hash, &moved.database)? {
                    moved.absorb(earlier);
                }
                records::put(db, &moved)?;
            }
        }
        Ok(())
    }

    /// Rules are read as plain JSON, so that this step outlasts later changes to their format.
    fn rehash_rules(&self, db: &Transaction) -> Result<(), Problem> {
        let mut query = db.prepare("SELECT id, rule FROM rules")?;
        let rules = query.query_map([], |row| <(i64, String)>::try_from(row))?;
        for (id, json) in rules.collect::<Result<Vec<_>, _>>()? {
            let damaged = |error: &dyn ToString| {
                Problem::damaged(format!("rule {id}: {}", error.to_string()))
            };
            let mut rule: Value = serde_json::from_str(&json).map_err(|error| damaged(&error))?;
            let predicate = Predicate::parse_stored(rule["predicate"].as_str().unwrap_or(""))
                .map_err(|error| damaged(&error))?;
            if let Some(reason) = self.doubt(&predicate) {
                let values = params![id, rule["update_time"].as_str(), reason];
                db.execute("INSERT INTO rules_in_doubt VALUES (?, ?, ?)", values)?;
            }
            let rehashed = predicate.rehashed(|hash| *self.hashes.get(&hash).unwrap_or(&hash));
            if rehashed != predicate.to_string() {
                rule["predicate"] = rehashed.into();
                let values = params![rule.to_string(), id];
                db.execute("UPDATE rules SET rule = ? WHERE id = ?", values)?;
            }
        }
        Ok(())
    }

    fn doubt(&self, predicate: &Predicate) -> Option<String> {
        let unknown = predicate
            .hashes()
            .filter(|hash| !self.hashes.contains_key(hash));
        let unknown: Vec<_> = unknown.map(|hash| hash.to_string()).collect();
        if !unknown.is_empty() {
            return Some(format!(
                "the history did not hold the whole pattern of pattern_hash {}; \
                 compare it with wlm calc_pattern_hash",
                unknown.join(", ")
            ));
        }
        let mut texts = self.texts.values();
        texts
            .any(|[old, new]| predicate.tells_patterns_apart(old, new))
            .then(|| "its like or regexp looks for a repeat that patterns now fold".to_owned())
    }
}
