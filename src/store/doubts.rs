//! The rules that a migration may have left without effect.

use jiff::Timestamp;
use rusqlite::Connection;

use super::error::Problem;
use crate::rules::Rule;

/// Read once, so that to ask for them never waits for the disk.
pub struct Doubts(Vec<Doubt>);

struct Doubt {
    rule: u64,
    update_time: Timestamp,
    reason: String,
}

impl Doubts {
    pub(super) fn read(db: &Connection) -> Result<Self, Problem> {
        let mut query =
            db.prepare("SELECT id, update_time, reason FROM rules_in_doubt ORDER BY id")?;
        let rows = query.query_map([], |row| <(i64, String, String)>::try_from(row))?;
        let doubts = rows.map(|row| {
            let (id, update_time, reason) = row?;
            Ok(Doubt {
                rule: id.cast_unsigned(),
                update_time: update_time.parse().map_err(Problem::damaged)?,
                reason,
            })
        });
        doubts.collect::<Result<_, _>>().map(Self)
    }

    /// `None` once an operator has updated the rule.
    pub fn warning(&self, rule: &Rule) -> Option<String> {
        let index = self.0.binary_search_by_key(&rule.id, |doubt| doubt.rule);
        let doubt = &self.0[index.ok()?];
        (doubt.update_time == rule.update_time).then(|| {
            format!(
                "rule '{}' may have stopped matching at an upgrade: {}; \
                 any update of the rule ends this warning",
                rule.name, doubt.reason
            )
        })
    }
}
