//! An edited copy of a snapshot, and the validation that makes it the next one.

use std::sync::Arc;

use super::error::{Error, invalid};
use super::groups_file::{GroupsFile, context};
use super::snapshot::{Policy, Snapshot, build_tree, check_target, missing_group};
use crate::config::Settings;
use crate::groups::{DEFAULT_GROUP, Spec};
use crate::rules::{Matcher, Rule};
use crate::store::Saved;

/// Cheap to make: it shares rules and groups with its base until they are edited.
pub struct Draft {
    base: Arc<Snapshot>,
    settings: Arc<Settings>,
    saved: Saved,
    file: Option<Arc<GroupsFile>>,
    /// The matcher to which the edited rules are applied.
    matcher: Arc<Matcher>,
}

impl Draft {
    pub(super) fn of(base: Arc<Snapshot>) -> Self {
        Self {
            settings: Arc::clone(&base.settings),
            saved: base.saved.clone(),
            file: base.file.clone(),
            matcher: Arc::clone(&base.policy.rules),
            base,
        }
    }

    /// The snapshot as it was before any edit.
    pub fn base(&self) -> &Arc<Snapshot> {
        &self.base
    }

    /// Gives the rule the next id, and returns that.
    pub fn add_rule(&mut self, rule: Rule) -> Result<u64, Error> {
        let (count, limit) = (self.saved.rules.len(), self.settings.limits.rules);
        if count >= limit {
            return Err(Error::Limit(format!(
                "there are {count} rules already (limits.rules={limit})"
            )));
        }
        let id = self.saved.last_rule_id + 1;
        self.put_rule(Rule { id, ..rule })?;
        self.saved.last_rule_id = id;
        Ok(id)
    }

    /// Replaces the rule that has its id.
    pub fn put_rule(&mut self, rule: Rule) -> Result<(), Error> {
        let namesake = self.saved.rules.named(&rule.name);
        if let Some(other) = namesake.filter(|other| other.id != rule.id) {
            return Err(Error::NameInUse(format!(
                "rule {} already has the name '{}'",
                other.id, rule.name
            )));
        }
        self.saved.rules.insert(Arc::new(rule));
        Ok(())
    }

    pub fn delete_rule(&mut self, id: u64) {
        self.saved.rules.remove(id);
    }

    /// The stored groups, for an edit at `path`.
    pub fn groups_for(&mut self, path: &str) -> Result<&mut Spec, Error> {
        if let Some(file) = &self.file {
            let shown = file.path.display();
            if file.spec.owns(path) {
                return Err(invalid(format_args!(
                    "group '{path}' belongs to the file {shown}; edit it there"
                )));
            }
            if path.split('.').next() == Some(DEFAULT_GROUP) {
                return Err(invalid(format_args!(
                    "with the file {shown} there is no built-in group '{DEFAULT_GROUP}'; declare it there"
                )));
            }
        }
        Ok(Arc::make_mut(&mut self.saved.groups))
    }

    /// The stored groups, for an edit to the selectors.
    pub fn selectors(&mut self) -> Result<&mut Spec, Error> {
        match &self.file {
            Some(file) => Err(invalid(format_args!(
                "the selectors belong to the file {}; edit them there",
                file.path.display()
            ))),
            None => Ok(Arc::make_mut(&mut self.saved.groups)),
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.saved.paused = paused;
    }

    /// Takes these settings, and the groups file that they name as it now stands.
    pub(super) fn reload(&mut self, settings: Arc<Settings>) -> Result<(), Error> {
        self.file = GroupsFile::read(&settings)?;
        self.settings = settings;
        Ok(())
    }

    /// Changes no verdict; see [`Matcher::compacted`].
    pub(super) fn compact_rules(&mut self) {
        self.matcher = Arc::new(self.matcher.compacted());
    }

    /// The next revision. Only what was edited is checked and compiled again.
    pub(super) fn validate(self) -> Result<Snapshot, Error> {
        let has_new_groups = self.has_new_groups();
        let Self {
            base,
            settings,
            saved,
            file,
            mut matcher,
        } = self;
        let (groups, tree) = if has_new_groups {
            build_tree(&saved.groups, file.as_deref(), &settings)?
        } else {
            (Arc::clone(&base.groups), Arc::clone(&base.policy.tree))
        };
        if !matcher.is_of(&saved.rules, &settings.time_zone) {
            matcher = Arc::new(matcher.update(&saved.rules, &settings.time_zone));
        }
        let policy = Arc::new(Policy {
            revision: base.revision() + 1,
            rules: matcher,
            tree,
            paused: saved.paused,
        });
        let next = Snapshot {
            settings,
            saved,
            file,
            groups,
            policy,
        };
        let check = |rule: &Arc<Rule>| check_groups_of(rule, &base, &next);
        let rules = &next.saved.rules;
        if has_new_groups {
            rules.iter().try_for_each(check)?;
        } else {
            rules.put_since(&base.saved.rules).try_for_each(check)?;
        }
        Ok(next)
    }

    fn has_new_groups(&self) -> bool {
        let digest = |file: &Option<Arc<GroupsFile>>| file.as_ref().map(|file| file.digest);
        self.saved.groups != self.base.saved.groups
            || digest(&self.file) != digest(&self.base.file)
            || context(&self.settings) != context(&self.base.settings)
    }
}

fn check_groups_of(rule: &Rule, base: &Snapshot, next: &Snapshot) -> Result<(), Error> {
    match missing_group(rule, &next.policy.tree) {
        Some(group) if base.policy.tree.contains(group) => Err(invalid(format_args!(
            "group '{group}' cannot go while rule '{}' names it; change or delete the rule first",
            rule.name
        ))),
        Some(group) => Err(next.no_such_group(group)),
        None => check_target(rule, &next.policy.tree),
    }
}
