//! The one way in which rules, groups and settings change: edit a copy, check it all together,
//! write it to disk, and only then put it in force. A failure at any step changes nothing.

use std::sync::Arc;

use jiff::Timestamp;

use super::cursor::quote;
use super::error::bad_value;
use super::groups_file::GroupsFile;
use super::table::{Row, line};
use super::{Error, Wlm, grants};
use crate::admission::Policy;
use crate::config::Settings;
use crate::groups::{Context, DEFAULT_GROUP, Spec, Tree};
use crate::notation::suggestion;
use crate::rules::{DATE_TIME, Matcher, Rule};
use crate::store::{Saved, Store};
use crate::telemetry::{Event, EventKind};

/// Cheap to copy: rules and groups are shared until they are edited.
#[derive(Clone)]
pub(super) struct State {
    pub settings: Arc<Settings>,
    pub saved: Saved,
    pub file: Option<Arc<GroupsFile>>,
    /// The groups in force: the file's and the stored ones. This and `policy` follow from the rest.
    pub groups: Arc<Spec>,
    pub policy: Policy,
}

/// What an edit did: its reply, which is also the detail of its event.
pub(super) struct Change(Event);

impl Change {
    pub fn new(reply: impl Into<String>) -> Self {
        Self(Event::new(EventKind::Changed, reply))
    }

    pub fn rule(mut self, name: &str) -> Self {
        self.0.rule = Some(name.into());
        self
    }

    pub fn group(mut self, name: &str) -> Self {
        self.0.group = Some(name.into());
        self
    }

    pub fn undo(mut self, statement: impl Into<Option<String>>) -> Self {
        self.0.undo = statement.into();
        self
    }
}

impl Wlm {
    /// `user` is `None` for what the proxy does by itself.
    pub(super) fn change(
        &self,
        user: Option<&str>,
        edit: impl FnOnce(&mut State) -> Result<Change, Error>,
    ) -> Result<Vec<Row>, Error> {
        let _changing = self.changing.lock();
        let old = self.state.load_full();
        let mut new = State::clone(&old);
        let Change(mut event) = edit(&mut new)?;
        event.user = user.map(str::to_owned);

        let has_new_groups = !new.has_groups_of(&old);
        if has_new_groups {
            new.build_tree()?;
        }
        let has_new_rules = !new.has_rules_of(&old);
        match has_new_groups {
            true => new.check_groups_of(new.saved.rules.values(), &old.policy.tree)?,
            false => {
                new.check_groups_of(new.saved.rules_changed_since(&old.saved), &old.policy.tree)?
            }
        }
        if has_new_rules {
            new.build_matcher()?;
        }
        new.policy.paused = new.saved.paused;
        grants::check(&self.backend, &old, &new)?;
        match self.store.commit(&old.saved, &new.saved, &event) {
            // A reload has only its event to store, and must work on a full disk.
            Err(error) if new.saved == old.saved => tracing::warn!("an event is lost: {error}"),
            committed => committed?,
        }

        let reply = line(&event.detail);
        self.admission.install(new.policy.clone());
        self.telemetry.event(event);
        new.log_warnings_not_in(&old.policy.tree);
        self.state.store(Arc::new(new));
        Ok(reply)
    }
}

impl State {
    pub fn load(store: &Store, settings: Arc<Settings>) -> Result<Self, Error> {
        let saved = store.load()?;
        let mut state = Self {
            file: GroupsFile::read(&settings)?,
            settings,
            groups: Arc::clone(&saved.groups),
            policy: Policy {
                paused: saved.paused,
                ..Policy::default()
            },
            saved,
        };
        state.build_tree()?;
        let tree = &state.policy.tree;
        for rule in state.saved.rules.values() {
            if let Some(group) = named_groups(rule).find(|group| !tree.contains(group)) {
                return Err(bad_value(format_args!(
                    "rule '{}' in {} names group '{group}', which does not exist; \
                     start with a --groups file that declares it, then change the rule",
                    rule.name,
                    store.path().display()
                )));
            }
        }
        state.check_groups_of(state.saved.rules.values(), tree)?;
        state.build_matcher()?;
        state.log_warnings_not_in(&Tree::default());
        Ok(state)
    }

    /// In the configured time zone.
    pub fn show_time(&self, time: Timestamp) -> String {
        self.settings
            .time_zone
            .to_datetime(time)
            .strftime(DATE_TIME)
            .to_string()
    }

    /// The stored groups, for an edit at `path`.
    pub fn groups_for(&mut self, path: &str) -> Result<&mut Spec, Error> {
        if let Some(file) = &self.file {
            let shown = file.path.display();
            if file.spec.owns(path) {
                return Err(bad_value(format_args!(
                    "group '{path}' belongs to the file {shown}; edit it there"
                )));
            }
            if path.split('.').next() == Some(DEFAULT_GROUP) {
                return Err(bad_value(format_args!(
                    "with the file {shown} there is no built-in group '{DEFAULT_GROUP}'; declare it there"
                )));
            }
        }
        Ok(Arc::make_mut(&mut self.saved.groups))
    }

    /// The stored groups, for an edit to the selectors.
    pub fn selectors(&mut self) -> Result<&mut Spec, Error> {
        match &self.file {
            Some(file) => Err(bad_value(format_args!(
                "the selectors belong to the file {}; edit them there",
                file.path.display()
            ))),
            None => Ok(Arc::make_mut(&mut self.saved.groups)),
        }
    }

    fn has_groups_of(&self, old: &Self) -> bool {
        let digest = |state: &Self| state.file.as_ref().map(|file| file.digest);
        Arc::ptr_eq(&self.saved.groups, &old.saved.groups)
            && digest(self) == digest(old)
            && context(&self.settings) == context(&old.settings)
    }

    fn has_rules_of(&self, old: &Self) -> bool {
        self.saved.rules.len() == old.saved.rules.len()
            && self.saved.rules_changed_since(&old.saved).next().is_none()
            && self.settings.time_zone == old.settings.time_zone
    }

    fn build_tree(&mut self) -> Result<(), Error> {
        self.groups = match &self.file {
            Some(file) => Arc::new(file.spec.with_roots_of(&self.saved.groups)?),
            None => Arc::clone(&self.saved.groups),
        };
        self.policy.tree = Arc::new(Tree::build(&self.groups, &context(&self.settings))?);
        Ok(())
    }

    fn build_matcher(&mut self) -> Result<(), Error> {
        let rules = self.saved.rules.values().cloned().collect();
        let matcher = Matcher::build(rules, &self.policy.rules, self.settings.time_zone.clone());
        self.policy.rules = Arc::new(matcher);
        Ok(())
    }

    fn check_groups_of<'a>(
        &self,
        rules: impl Iterator<Item = &'a Arc<Rule>>,
        before: &Tree,
    ) -> Result<(), Error> {
        let tree = &self.policy.tree;
        for rule in rules {
            let name = &rule.name;
            match named_groups(rule).find(|group| !tree.contains(group)) {
                Some(group) if before.contains(group) => {
                    return Err(bad_value(format_args!(
                        "group '{group}' cannot go while rule '{name}' names it; change or delete the rule first"
                    )));
                }
                Some(group) => return Err(self.no_such_group(group)),
                None => {}
            }
            if let Some(Err(problem)) = rule.action.target().map(|target| tree.check_target(target))
            {
                return Err(bad_value(format_args!(
                    "rule '{name}' could not resubmit: {problem}"
                )));
            }
        }
        Ok(())
    }

    /// Gives the statements that would create it, and its missing parents first.
    pub fn no_such_group(&self, path: &str) -> Error {
        let groups = self.groups.groups();
        let nearest = suggestion(path, groups.iter().map(|(path, _)| path.as_str()));
        let ends = path
            .match_indices('.')
            .map(|(dot, _)| dot)
            .chain([path.len()]);
        let missing = ends
            .map(|end| &path[..end])
            .filter(|path| !self.policy.tree.contains(path));
        let missing = missing.take(self.settings.limits.tree_depth);
        let statements: Vec<_> = missing
            .map(|path| format!("wlm add_group name={}", quote(path)))
            .collect();
        let remedy = match &self.file {
            Some(file) if file.spec.owns(path) => format!("declare it in {}", file.path.display()),
            _ => statements.join("; "),
        };
        let nearest = if nearest.is_empty() { "." } else { &nearest };
        bad_value(format_args!(
            "group '{path}' does not exist{nearest} To create it: {remedy}"
        ))
    }

    fn log_warnings_not_in(&self, before: &Tree) {
        if self.policy.tree.warnings() != before.warnings() {
            for warning in self.policy.tree.warnings() {
                tracing::warn!("{warning}");
            }
        }
    }
}

fn named_groups(rule: &Rule) -> impl Iterator<Item = &str> {
    [rule.resource_group.as_str()]
        .into_iter()
        .chain(rule.action.target())
}

pub(super) fn context(settings: &Settings) -> Context {
    Context {
        backend_memory: settings.backend_memory,
        queue_time: settings.limits.queue_time,
        max_instances: settings.limits.group_instances,
        max_depth: settings.limits.tree_depth,
    }
}
