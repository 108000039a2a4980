//! Groups and selectors as they were declared, and the edits that `wlm` makes to them.
//!
//! An edit checks names only. Values are checked, with everything else, by
//! [`Tree::build`](super::Tree::build), so edit a clone and keep it if that succeeds.

use serde::{Deserialize, Serialize};

use super::keys::{self, Values};
use super::{DEFAULT_GROUP, Error, GROUP_KEYS, Place, SELECTOR_KEYS};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub(super) roots: Vec<GroupSpec>,
    pub(super) selectors: Vec<SelectorSpec>,
    pub(super) cpu_quota_period: Option<String>,
    pub(super) last_selector_id: u64,
    /// What was doubtful in the text of a file, and no longer shows in the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSpec {
    /// The last segment of the group's path.
    pub name: String,
    pub values: Values,
    pub children: Vec<GroupSpec>,
}

impl GroupSpec {
    fn assign(
        &mut self,
        path: &str,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<(), Error> {
        self.values
            .extend(keys::values(GROUP_KEYS, pairs, &Place::Group(path.into()))?);
        self.values
            .retain(|_, value| !value.is_empty() && !value.eq_ignore_ascii_case("null"));
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelectorSpec {
    /// Never reused. A file's selectors count from 1; the built-in catch-all is 0.
    pub id: u64,
    pub group: String,
    pub conditions: Values,
}

impl SelectorSpec {
    pub fn is_built_in(&self) -> bool {
        self.id == 0
    }
}

/// The one unlimited leaf `default`, and the built-in catch-all that sends everything there.
impl Default for Spec {
    fn default() -> Self {
        Self {
            roots: vec![GroupSpec {
                name: DEFAULT_GROUP.into(),
                ..GroupSpec::default()
            }],
            selectors: vec![SelectorSpec {
                id: 0,
                group: DEFAULT_GROUP.into(),
                conditions: Values::new(),
            }],
            cpu_quota_period: None,
            last_selector_id: 0,
            warnings: Vec::new(),
        }
    }
}

impl Spec {
    /// Every group with its dotted path, parents before their children.
    pub fn groups(&self) -> Vec<(String, &GroupSpec)> {
        let mut all = Vec::new();
        let mut left: Vec<_> = self
            .roots
            .iter()
            .rev()
            .map(|root| (root.name.clone(), root))
            .collect();
        while let Some((path, group)) = left.pop() {
            left.extend(
                group
                    .children
                    .iter()
                    .rev()
                    .map(|child| (join(&path, &child.name), child)),
            );
            all.push((path, group));
        }
        all
    }

    pub fn group(&self, path: &str) -> Option<&GroupSpec> {
        let mut segments = path.split('.');
        let root = segments
            .next()
            .and_then(|name| self.roots.iter().find(|root| root.name == name))?;
        segments.try_fold(root, |group, name| {
            group.children.iter().find(|child| child.name == name)
        })
    }

    /// A file's top-level `cpuQuotaPeriod`, which stands for each group that sets none.
    pub fn cpu_quota_period(&self) -> Option<&str> {
        self.cpu_quota_period.as_deref()
    }

    /// In the order in which they are tried.
    pub fn selectors(&self) -> &[SelectorSpec] {
        &self.selectors
    }

    /// Whether `path` lies under one of these roots, whether or not it exists.
    pub fn owns(&self, path: &str) -> bool {
        self.roots
            .iter()
            .any(|root| path.split('.').next() == Some(&root.name))
    }

    /// A file's spec with the roots that `wlm` added beside it. The stored selectors and the
    /// built-in `default` are left out, since the file decides where statements go.
    pub fn with_roots_of(&self, stored: &Self) -> Result<Self, Error> {
        let mut merged = self.clone();
        for root in stored
            .roots
            .iter()
            .filter(|root| root.name != DEFAULT_GROUP)
        {
            if self.owns(&root.name) {
                let problem = "declared in the file and also by wlm add_group; remove one of them";
                return Err(Place::Group(root.name.clone()).refuse(problem));
            }
            merged.roots.push(root.clone());
        }
        Ok(merged)
    }

    /// Keys left out are unlimited.
    pub fn add_group(
        &mut self,
        path: &str,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<(), Error> {
        let (siblings, name) = self.siblings(path)?;
        if siblings.iter().any(|sibling| sibling.name == name) {
            return Err(Error::Exists(path.into()));
        }
        let mut group = GroupSpec {
            name: name.into(),
            ..GroupSpec::default()
        };
        group.assign(path, pairs)?;
        siblings.push(group);
        Ok(())
    }

    /// Changes only the keys given. An empty value or `null` removes its key.
    pub fn update_group(
        &mut self,
        path: &str,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<(), Error> {
        let (siblings, name) = self.siblings(path)?;
        let group = siblings.iter_mut().find(|sibling| sibling.name == name);
        let group = group.ok_or_else(|| Error::NoGroup(path.into()))?;
        group.assign(path, pairs)
    }

    /// Removes a group that has no children and that no selector or group names.
    pub fn delete_group(&mut self, path: &str) -> Result<GroupSpec, Error> {
        let place = Place::Group(path.into());
        if let Some(selector) = self
            .selectors
            .iter()
            .find(|selector| selector.group == path)
        {
            return Err(place.refuse(format!("selector {} sends statements to it", selector.id)));
        }
        let hands_over = |group: &GroupSpec| {
            group
                .values
                .get("long_query_group")
                .is_some_and(|to| to == path)
        };
        if let Some((leaf, _)) = self.groups().iter().find(|(_, group)| hands_over(group)) {
            return Err(place.refuse(format!("it is the long_query_group of '{leaf}'")));
        }
        let (siblings, name) = self.siblings(path)?;
        let index = siblings.iter().position(|sibling| sibling.name == name);
        let index = index.ok_or_else(|| Error::NoGroup(path.into()))?;
        if let Some(child) = siblings[index].children.first() {
            return Err(place.refuse(format!("delete its child '{path}.{}' first", child.name)));
        }
        Ok(siblings.remove(index))
    }

    /// Adds a selector at `position`, counted from 1, or else last, and returns its id. The
    /// built-in catch-all stays behind all others.
    pub fn add_selector(
        &mut self,
        group: &str,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
        position: Option<usize>,
    ) -> Result<u64, Error> {
        let id = self.last_selector_id + 1;
        let place = Place::Selector(id);
        let last = self
            .selectors
            .iter()
            .filter(|selector| !selector.is_built_in())
            .count()
            + 1;
        let position = position.unwrap_or(last);
        if !(1..=last).contains(&position) {
            return Err(place.error("position", format!("must be from 1 to {last}")));
        }
        let conditions = keys::values(SELECTOR_KEYS, pairs, &place)?;
        self.selectors.insert(
            position - 1,
            SelectorSpec {
                id,
                group: group.into(),
                conditions,
            },
        );
        self.last_selector_id = id;
        Ok(id)
    }

    /// Returns the selector and the position, counted from 1, that it had.
    pub fn delete_selector(&mut self, id: u64) -> Result<(SelectorSpec, usize), Error> {
        let index = self.selectors.iter().position(|selector| selector.id == id);
        let index = index.ok_or(Error::NoSelector(id))?;
        if self.selectors[index].is_built_in() {
            let problem = "it is built in; to override it, add a selector with only a group";
            return Err(Place::Selector(id).refuse(problem));
        }
        Ok((self.selectors.remove(index), index + 1))
    }

    /// The list in which `path` stands or would stand, and its last segment.
    fn siblings<'a>(&mut self, path: &'a str) -> Result<(&mut Vec<GroupSpec>, &'a str), Error> {
        let Some((parent, name)) = path.rsplit_once('.') else {
            return Ok((&mut self.roots, path));
        };
        let mut siblings = &mut self.roots;
        for segment in parent.split('.') {
            let group = siblings.iter_mut().find(|group| group.name == segment);
            siblings = &mut group.ok_or_else(|| Error::NoGroup(parent.into()))?.children;
        }
        Ok((siblings, name))
    }
}

pub(super) fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() {
        name.into()
    } else {
        format!("{parent}.{name}")
    }
}
