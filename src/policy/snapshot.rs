//! One revision of the policy: what was declared, and what was compiled from it.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::error::{Error, invalid};
use super::groups_file::{GroupsFile, context};
use crate::config::Settings;
use crate::groups::{Spec, Tree};
use crate::notation::{quote, suggestion};
use crate::rules::{DATE_TIME, Matcher, Rule};
use crate::store::Saved;

/// All that decides a statement's fate. It is replaced whole, never edited.
#[derive(Clone, Default)]
pub struct Policy {
    /// Rises with each policy that is put in force, so it tells whether a cached decision still
    /// holds. The default policy has 0, and the one loaded at the start has 1.
    pub revision: u64,
    pub rules: Arc<Matcher>,
    pub tree: Arc<Tree>,
    /// Everything is let through at once, and still counted.
    pub paused: bool,
}

/// A policy with its sources, all of which have been validated together.
pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub saved: Saved,
    pub file: Option<Arc<GroupsFile>>,
    /// The groups in force: the file's and the stored ones.
    pub groups: Arc<Spec>,
    pub policy: Arc<Policy>,
}

impl Snapshot {
    /// Validates what a store holds against the groups file of the settings, as a start does. It
    /// needs no server and writes nothing. `store` is the path to name in an error.
    pub fn load(saved: Saved, store: &Path, settings: Arc<Settings>) -> Result<Self, Error> {
        let file = GroupsFile::read(&settings)?;
        let (groups, tree) = build_tree(&saved.groups, file.as_deref(), &settings)?;
        let stranded = saved.rules.iter().filter_map(|rule| {
            let problem = match missing_group(rule, &tree) {
                Some(group) => format!(
                    "rule '{}' names group '{group}', which does not exist",
                    rule.name
                ),
                None => check_target(rule, &tree).err()?.to_string(),
            };
            Some((rule.id.to_string(), problem))
        });
        let (ids, problems): (Vec<_>, Vec<_>) = stranded.unzip();
        if !ids.is_empty() {
            return Err(invalid(format_args!(
                "in {}, {}. Give a --groups file that has what the rules need, or, with the proxy \
                 stopped and the same settings, run: wlm-proxy delete-rule {}",
                store.display(),
                problems.join("; "),
                ids.join(" ")
            )));
        }
        let rules = Matcher::default().update(&saved.rules, &settings.time_zone);
        let policy = Arc::new(Policy {
            revision: 1,
            rules: Arc::new(rules),
            tree,
            paused: saved.paused,
        });
        Ok(Self {
            settings,
            saved,
            file,
            groups,
            policy,
        })
    }

    pub fn revision(&self) -> u64 {
        self.policy.revision
    }

    /// In the configured time zone.
    pub fn show_time(&self, time: Timestamp) -> String {
        let time = self.settings.time_zone.to_datetime(time);
        time.strftime(DATE_TIME).to_string()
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
        invalid(format_args!(
            "group '{path}' does not exist{nearest} To create it: {remedy}"
        ))
    }

    /// What is declared and does not work as its author may think.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        let stored = self.saved.groups.selectors();
        let unused = (self.file.is_some() && stored.iter().any(|it| !it.is_built_in())).then_some(
            "the selectors added with wlm are not in force while there is a groups file",
        );
        let of_tree = self.policy.tree.warnings().iter();
        of_tree.map(String::as_str).chain(unused)
    }
}

/// The groups in force, and their tree.
pub(super) fn build_tree(
    stored: &Arc<Spec>,
    file: Option<&GroupsFile>,
    settings: &Settings,
) -> Result<(Arc<Spec>, Arc<Tree>), Error> {
    let groups = match file {
        Some(file) => Arc::new(file.spec.with_roots_of(stored)?),
        None => Arc::clone(stored),
    };
    let tree = Tree::build(&groups, &context(settings))?;
    Ok((groups, Arc::new(tree)))
}

pub(super) fn missing_group<'a>(rule: &'a Rule, tree: &Tree) -> Option<&'a str> {
    let named = [rule.resource_group.as_str()].into_iter();
    let mut named = named.chain(rule.action.target());
    named.find(|group| !tree.contains(group))
}

pub(super) fn check_target(rule: &Rule, tree: &Tree) -> Result<(), Error> {
    match rule.action.target().map(|target| tree.check_target(target)) {
        Some(Err(problem)) => Err(invalid(format_args!(
            "rule '{}' could not resubmit: {problem}",
            rule.name
        ))),
        _ => Ok(()),
    }
}
