//! A rule as it is stored and listed.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::action::Action;
use super::error::Error;
use super::predicate::Predicate;
use super::property::Stage;
use super::validity::Validity;
use crate::groups::ROOT_GROUP;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub id: u64,
    pub name: String,
    pub description: Option<String>,
    /// A declared path. The rule applies there and below.
    pub resource_group: String,
    pub enabled: bool,
    /// Higher is tried first.
    pub priority: i64,
    /// Must rise with each change but to `enabled`: that is how live statements meet the rule anew.
    pub version: u64,
    pub compatible_group: Option<String>,
    pub validity: Validity,
    pub creator: String,
    pub update_user: String,
    pub create_time: Timestamp,
    pub update_time: Timestamp,
    pub predicate: Predicate,
    pub action: Action,
}

/// No action holds a NaN. With this, comparing an `Arc` of a rule with its copy reads no field.
impl Eq for Rule {}

impl Rule {
    /// An enabled rule at version 1 that covers every group, with all else at its default.
    pub fn new(id: u64, name: &str, predicate: Predicate, action: Action) -> Self {
        Self {
            id,
            name: name.into(),
            description: None,
            resource_group: ROOT_GROUP.into(),
            enabled: true,
            priority: 0,
            version: 1,
            compatible_group: None,
            validity: Validity::Always,
            creator: String::new(),
            update_user: String::new(),
            create_time: Timestamp::UNIX_EPOCH,
            update_time: Timestamp::UNIX_EPOCH,
            predicate,
            action,
        }
    }

    pub fn stage(&self) -> Stage {
        self.predicate.stage()
    }

    /// Whether the action suits the predicate.
    pub fn check(&self) -> Result<(), Error> {
        if self.predicate.needs_idle_session() {
            self.check_for_idle_sessions()?;
        }
        let mut properties = self.predicate.conditions().iter().map(|it| it.property);
        match properties.find(|it| it.stage() != Stage::BeforeQueueing) {
            Some(late) if self.action == Action::Exempt => Err(Error::Value(format!(
                "EXEMPT is decided before a statement queues, when {} is not known",
                late.name
            ))),
            _ => Ok(()),
        }
    }

    fn check_for_idle_sessions(&self) -> Result<(), Error> {
        let mut properties = self.predicate.conditions().iter().map(|it| it.property);
        let flaw = match properties.find(|it| !it.is_known_when_idle(true)) {
            Some(property) => format!("which has no {}", property.name),
            None if self.acts_on_idle_sessions() => return Ok(()),
            None => format!("which takes KILL or LOG, not {}", self.action.name()),
        };
        Err(Error::Value(format!(
            "session_idle_time holds only for an idle session, {flaw}"
        )))
    }

    pub(super) fn acts_on_idle_sessions(&self) -> bool {
        matches!(self.action, Action::Kill | Action::Log)
    }

    /// Whether its purpose is to stop statements that are running on the server.
    pub fn needs_cancel(&self) -> bool {
        match &self.action {
            Action::Kill | Action::Block(_) => {
                self.stage() >= Stage::Executing && !self.predicate.needs_idle_session()
            }
            Action::AddProperties(properties) => properties.query_timeout.is_some(),
            _ => false,
        }
    }

    pub fn needs_memory(&self) -> bool {
        self.predicate.needs_memory()
    }

    /// Whether it applies in the group with this declared path.
    pub(super) fn covers(&self, path: &str) -> bool {
        crate::groups::is_within(path, &self.resource_group)
    }

    /// Rules are tried in the order of this key.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        let urgency = match self.action {
            Action::Exempt => 0,
            Action::Kill => 1,
            _ => 2,
        };
        (Reverse(self.priority), urgency, self.id)
    }
}
