//! The rules of one policy, by id and by name.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::rule::Rule;

/// A copy shares its memory with the original. So copying a set, editing one rule and finding that
/// edit again all take logarithmic time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSet {
    by_id: OrdMap<u64, Arc<Rule>>,
    ids: OrdMap<Arc<str>, u64>,
}

/// One difference between two sets.
#[derive(Clone, Copy)]
pub enum RuleChange<'a> {
    /// The rule is new, or has a new form.
    Put(&'a Arc<Rule>),
    Delete(u64),
}

impl RuleSet {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// In the order of ids.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.by_id.values()
    }

    pub fn get(&self, id: u64) -> Option<&Arc<Rule>> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Rule>> {
        self.get(*self.ids.get(name)?)
    }

    /// Replaces the rule with the same id. It is for the caller to keep names unique.
    pub fn insert(&mut self, rule: Arc<Rule>) {
        let (id, name) = (rule.id, rule.name.as_str().into());
        if let Some(old) = self.by_id.insert(id, rule) {
            self.ids.remove(old.name.as_str());
        }
        self.ids.insert(name, id);
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(old) = self.by_id.remove(&id) {
            self.ids.remove(old.name.as_str());
        }
    }

    /// What turns `old` into this set.
    pub fn changes_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = RuleChange<'a>> {
        old.by_id.diff(&self.by_id).map(|item| match item {
            DiffItem::Add(_, rule) | DiffItem::Update { new: (_, rule), .. } => {
                RuleChange::Put(rule)
            }
            DiffItem::Remove(id, _) => RuleChange::Delete(*id),
        })
    }

    /// The rules that `old` lacks, or has in another form.
    pub fn put_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a Arc<Rule>> {
        self.changes_since(old).filter_map(|change| match change {
            RuleChange::Put(rule) => Some(rule),
            RuleChange::Delete(_) => None,
        })
    }
}

impl Extend<Arc<Rule>> for RuleSet {
    fn extend<I: IntoIterator<Item = Arc<Rule>>>(&mut self, rules: I) {
        rules.into_iter().for_each(|rule| self.insert(rule));
    }
}

impl FromIterator<Arc<Rule>> for RuleSet {
    fn from_iter<I: IntoIterator<Item = Arc<Rule>>>(rules: I) -> Self {
        let mut set = Self::default();
        set.extend(rules);
        set
    }
}
