//! What `wlm` statements change: rules, groups and the pause.

use std::error::Error as StdError;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::error::{Error, Problem};
use super::{Store, events, file};
use crate::groups::Spec;
use crate::rules::{Action, Predicate, Rule, RuleChange, RuleSet, Validity};
use crate::telemetry::Event;

/// A copy shares its rules and groups until they are edited.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub rules: RuleSet,
    /// Ids are never reused.
    pub last_rule_id: u64,
    /// The groups and selectors made with `wlm`.
    pub groups: Arc<Spec>,
    pub paused: bool,
}

impl Store {
    pub fn load(&self) -> Result<Saved, Error> {
        self.transact(|db| read(db))
    }

    /// What a start in `data_dir` would load. It takes no lock on the directory, and creates and
    /// writes nothing, so a proxy may be running there.
    pub fn peek(data_dir: &Path) -> Result<Saved, Error> {
        let peek = || match file::open_to_read(data_dir)? {
            Some(mut db) => read(&*db.transaction()?),
            None => Ok(Saved::default()),
        };
        let path = Self::path_in(data_dir);
        peek().map_err(|problem| Error { path, problem })
    }

    /// Writes what differs from `old`, which is what the store holds, and the change's event.
    pub fn commit(&self, old: &Saved, new: &Saved, event: &Event) -> Result<(), Error> {
        self.transact(|db| {
            let mut put = db.prepare("INSERT OR REPLACE INTO rules VALUES (?, ?)")?;
            for change in new.rules.changes_since(&old.rules) {
                match change {
                    RuleChange::Put(rule) => {
                        let json = serde_json::to_string(&StoredRule::of(rule))?;
                        StoredRule::read(rule.id, &json).map_err(unreadable)?;
                        put.execute(params![rule.id.cast_signed(), json])?
                    }
                    RuleChange::Delete(id) => {
                        db.execute("DELETE FROM rules WHERE id = ?", [id.cast_signed()])?
                    }
                };
            }
            if old.groups != new.groups {
                let json = serde_json::to_string(&new.groups)?;
                serde_json::from_str::<Spec>(&json).map_err(unreadable)?;
                db.execute("UPDATE policy SET groups = ?", [json])?;
            }
            let values = params![new.last_rule_id.cast_signed(), new.paused];
            db.execute("UPDATE policy SET last_rule_id = ?, paused = ?", values)?;
            events::add_change(db, event)
        })
    }
}

/// The same in every format so far.
fn read(db: &Connection) -> Result<Saved, Problem> {
    let query = "SELECT last_rule_id, paused, groups FROM policy";
    let (last_rule_id, paused, groups): (i64, bool, Option<String>) =
        db.query_row(query, [], |row| row.try_into())?;
    let groups = groups.map(|json| serde_json::from_str(&json)).transpose()?;
    let mut saved = Saved {
        rules: RuleSet::default(),
        last_rule_id: last_rule_id.cast_unsigned(),
        groups: groups.unwrap_or_default(),
        paused,
    };
    let mut query = db.prepare("SELECT id, rule FROM rules")?;
    for row in query.query_map([], |row| <(i64, String)>::try_from(row))? {
        let (id, json) = row?;
        let rule = StoredRule::read(id.cast_unsigned(), &json);
        let rule = rule.map_err(|error| Problem::damaged(format!("rule {id}: {error}")))?;
        saved.rules.insert(Arc::new(rule));
    }
    Ok(saved)
}

/// What is written is read back first, since the next start would stumble on it.
fn unreadable(error: impl Display) -> Problem {
    Problem::Unusable(format!("it could not read this change back: {error}"))
}

/// The stored format, kept apart from [`Rule`] so that the one can change without the other.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRule {
    name: String,
    description: Option<String>,
    resource_group: String,
    enabled: bool,
    priority: i64,
    version: u64,
    compatible_group: Option<String>,
    /// A period is in UTC, so that it stays put when the time zone is changed.
    validity: [Option<String>; 2],
    creator: String,
    update_user: String,
    create_time: String,
    update_time: String,
    predicate: String,
    action: String,
    attrs: Option<String>,
}

impl StoredRule {
    fn of(rule: &Rule) -> Self {
        Self {
            name: rule.name.clone(),
            description: rule.description.clone(),
            resource_group: rule.resource_group.clone(),
            enabled: rule.enabled,
            priority: rule.priority,
            version: rule.version,
            compatible_group: rule.compatible_group.clone(),
            validity: rule.validity.texts(&TimeZone::UTC),
            creator: rule.creator.clone(),
            update_user: rule.update_user.clone(),
            create_time: rule.create_time.to_string(),
            update_time: rule.update_time.to_string(),
            predicate: rule.predicate.to_string(),
            action: rule.action.name().into(),
            attrs: rule.action.attrs(),
        }
    }

    fn read(id: u64, json: &str) -> Result<Rule, Box<dyn StdError>> {
        let stored: Self = serde_json::from_str(json)?;
        let [begin, end] = stored.validity.each_ref().map(Option::as_deref);
        Ok(Rule {
            id,
            validity: Validity::parse(begin, end, Timestamp::UNIX_EPOCH, &TimeZone::UTC)?,
            create_time: stored.create_time.parse()?,
            update_time: stored.update_time.parse()?,
            predicate: Predicate::parse_stored(&stored.predicate)?,
            action: Action::parse(&stored.action, stored.attrs.as_deref())?,
            name: stored.name,
            description: stored.description,
            resource_group: stored.resource_group,
            enabled: stored.enabled,
            priority: stored.priority,
            version: stored.version,
            compatible_group: stored.compatible_group,
            creator: stored.creator,
            update_user: stored.update_user,
        })
    }
}
