use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};

use super::{Change, Draft, Error, Policy, PolicyManager, Snapshot};
use crate::backend::{Backend, Dialer};
use crate::config::Settings;
use crate::rules::{Action, Rule};
use crate::store::{Saved, Store};
use crate::telemetry::{Event, EventKind};

/// A manager whose server is never there, and each policy that its watcher was given.
struct Fixture {
    manager: Arc<PolicyManager>,
    store: Arc<Store>,
    watched: Arc<Mutex<Vec<Arc<Policy>>>>,
    _dir: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempdir().unwrap();
        let settings = settings(&dir, "");
        let store = Arc::new(Store::open(dir.path()).unwrap());
        let dialer = Dialer::new(&settings.backend).unwrap();
        let backend = Backend::start(dialer, Duration::from_secs(1));
        let watched = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&watched);
        let watcher = Box::new(move |policy| seen.lock().push(policy));
        let manager = PolicyManager::open(
            settings,
            store.clone(),
            backend,
            Arc::default(),
            vec![watcher],
        );
        Self {
            manager: manager.unwrap(),
            store,
            watched,
            _dir: dir,
        }
    }

    /// The revision and the number of rules of each.
    fn watched(&self) -> Vec<(u64, usize)> {
        let watched = self.watched.lock();
        watched
            .iter()
            .map(|it| (it.revision, it.rules.rules().len()))
            .collect()
    }

    fn stored_names(&self) -> Vec<String> {
        let rules = self.store.load().unwrap().rules;
        rules.iter().map(|rule| rule.name.clone()).collect()
    }
}

fn settings(dir: &TempDir, more: &str) -> Arc<Settings> {
    let path = dir.path().display();
    let text = format!(
        "backend = 'mysql://wlm@localhost?socket={path}/none'\ndata_dir = '{path}'\n{more}"
    );
    Arc::new(Settings::from_toml(&text).unwrap())
}

fn rule(name: &str, group: &str) -> Rule {
    Rule {
        resource_group: group.into(),
        ..Rule::new(0, name, "user=ann".parse().unwrap(), Action::Log)
    }
}

fn add(draft: &mut Draft, name: &str, group: &str) -> Result<Change, Error> {
    draft.add_rule(rule(name, group))?;
    Ok(Change::new(name))
}

#[tokio::test]
async fn a_watcher_has_each_revision_before_its_change_returns_and_no_refused_one() {
    let fixture = Fixture::new();
    let change = |name, group| {
        fixture
            .manager
            .change(None, |draft| add(draft, name, group))
    };
    change("a", "default").unwrap();
    assert_eq!(fixture.watched(), [(1, 0), (2, 1)]);
    assert!(matches!(change("a", "default"), Err(Error::NameInUse(_))));
    assert!(matches!(change("b", "nowhere"), Err(Error::Invalid(_))));
    change("c", "default").unwrap();
    assert_eq!(fixture.watched(), [(1, 0), (2, 1), (3, 2)]);
    assert_eq!(fixture.stored_names(), ["a", "c"]);
}

#[tokio::test]
async fn a_draft_of_a_past_revision_is_neither_written_nor_installed() {
    let fixture = Fixture::new();
    let manager = &fixture.manager;
    let mut stale = Draft::of(manager.current());
    add(&mut stale, "stale", "default").unwrap();
    manager
        .change(None, |draft| add(draft, "a", "default"))
        .unwrap();
    let outcome = manager.commit(stale, Some(&Event::new(EventKind::Changed, "stale")));
    assert!(matches!(
        outcome,
        Err(Error::Conflict {
            base: 1,
            current: 2
        })
    ));
    assert_eq!(fixture.watched(), [(1, 0), (2, 1)]);
    assert_eq!(fixture.stored_names(), ["a"]);
}

#[tokio::test]
async fn a_change_that_is_overtaken_is_made_again_on_the_new_revision() {
    let fixture = Fixture::new();
    let tries = AtomicU32::new(0);
    let changed = fixture.manager.change(None, |draft| {
        if tries.fetch_add(1, Relaxed) == 0 {
            fixture.manager.compact_rules()?;
        }
        add(draft, "a", "default")
    });
    assert_eq!((changed.unwrap(), tries.into_inner()), ("a".into(), 2));
    assert_eq!(fixture.watched(), [(1, 0), (2, 0), (3, 1)]);
    assert_eq!(fixture.stored_names(), ["a"]);
}

#[tokio::test]
async fn a_renamed_or_deleted_rule_frees_its_name() {
    let fixture = Fixture::new();
    let mut draft = Draft::of(fixture.manager.current());
    let id = draft.add_rule(rule("a", "default")).unwrap();
    draft
        .put_rule(Rule {
            id,
            ..rule("b", "default")
        })
        .unwrap();
    draft.add_rule(rule("a", "default")).unwrap();
    assert!(draft.add_rule(rule("b", "default")).is_err());
    draft.delete_rule(id);
    assert_eq!(draft.add_rule(rule("b", "default")).unwrap(), 3);
}

#[test]
fn a_stored_policy_is_validated_against_a_groups_file_without_a_server() {
    let dir = tempdir().unwrap();
    let file = dir.path().join("groups.json");
    let json = r#"{"rootGroups": [{"name": "bi", "hardConcurrencyLimit": 1}], "selectors": [{"group": "bi"}]}"#;
    fs::write(&file, json).unwrap();
    let load = |group| {
        let mut saved = Saved::default();
        saved.rules.insert(rule("a", group).into());
        let settings = settings(&dir, &format!("groups = '{}'", file.display()));
        Snapshot::load(saved, "wlm.db".as_ref(), settings)
    };
    assert!(load("bi").unwrap().policy.tree.contains("bi"));
    let error = load("etl").err().unwrap().to_string();
    assert!(
        error.starts_with("in wlm.db, rule 'a' names group 'etl'"),
        "{error}"
    );
}
