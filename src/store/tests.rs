use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use tempfile::{TempDir, tempdir};

use super::file::FILE_NAME;
use super::{Saved, Store, records};
use crate::rules::{Action, Predicate, Rule, Validity};
use crate::sql::PatternHash;
use crate::telemetry::{Event, EventKind};
use crate::workload::{Client, Patterns, Record, Run};

fn full_rule(id: u64) -> Arc<Rule> {
    let action = Action::parse("block_with_prob", Some(r#"{"block":{"prob":0.3}}"#)).unwrap();
    let now = Timestamp::now();
    Arc::new(Rule {
        description: Some("it's\nlong".repeat(50)),
        compatible_group: Some("c".into()),
        enabled: false,
        priority: -3,
        version: 7,
        validity: Validity::parse(None, Some("+30m"), now, &TimeZone::UTC).unwrap(),
        creator: "ann".into(),
        update_time: now,
        ..Rule::new(
            id,
            &format!("r{id}"),
            r#"sql regexp "\d && ,""#.parse().unwrap(),
            action,
        )
    })
}

fn filled() -> (TempDir, Saved) {
    let dir = tempdir().unwrap();
    let mut saved = Saved {
        rules: (1..=100).map(full_rule).collect(),
        last_rule_id: 105,
        paused: true,
        ..Saved::default()
    };
    Arc::make_mut(&mut saved.groups)
        .add_group("bi", &[("max_queued", "3")])
        .unwrap();
    let store = Store::open(dir.path()).unwrap();
    store
        .commit(
            &Saved::default(),
            &saved,
            &Event::new(EventKind::Changed, "fill"),
        )
        .unwrap();
    (dir, saved)
}

/// The message with which the store is refused. Its bytes must stay as they are.
fn refusal(dir: &Path) -> String {
    let before = fs::read(dir.join(FILE_NAME)).unwrap();
    let error = Store::open(dir).and_then(|store| store.load()).unwrap_err();
    assert!(
        before == fs::read(dir.join(FILE_NAME)).unwrap(),
        "written to: {error}"
    );
    error.to_string()
}

#[test]
fn what_was_committed_is_there_after_reopening() {
    let (dir, saved) = filled();
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.load().unwrap(), saved);

    let mut edited = saved.clone();
    edited.rules.remove(2);
    let mut rule = Rule::clone(saved.rules.get(3).unwrap());
    rule.name = "renamed".into();
    edited.rules.insert(rule.into());
    store
        .commit(&saved, &edited, &Event::new(EventKind::Changed, "edit"))
        .unwrap();
    assert_eq!(store.load().unwrap(), edited);
}

#[test]
fn rules_at_the_edges_of_what_is_accepted_are_read_back() {
    let (dir, saved) = filled();
    let store = Store::open(dir.path()).unwrap();
    let (east, now) = (TimeZone::fixed(jiff::tz::offset(8)), Timestamp::now());
    let attrs = r#"{"add_prop":{"query_timeout":"1ns"}}"#;
    let mut edited = saved.clone();
    let mut rule = Rule::clone(saved.rules.get(3).unwrap());
    rule.validity = Validity::parse(Some("1970-01-01 00:00"), None, now, &east).unwrap();
    rule.action = Action::parse("add_properties", Some(attrs)).unwrap();
    // A later release may know a property that this one took for plain text.
    rule.predicate = Predicate::parse_stored("sql like % and user=1%").unwrap();
    edited.rules.insert(rule.into());
    let event = Event::new(EventKind::Changed, "edit");
    store.commit(&saved, &edited, &event).unwrap();
    assert_eq!(store.load().unwrap(), edited);

    let (mut deep, mut path) = (edited.clone(), "g".to_owned());
    for _ in 0..70 {
        let no_keys: &[(&str, &str)] = &[];
        Arc::make_mut(&mut deep.groups)
            .add_group(&path, no_keys)
            .unwrap();
        path += ".g";
    }
    assert!(store.commit(&edited, &deep, &event).is_err());
    assert_eq!(store.load().unwrap(), edited);
}

#[test]
fn only_the_owner_can_read_the_directory_and_its_files() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("a/b");
    let saved = Saved::default();
    let store = Store::open(&dir).unwrap();
    store
        .commit(&saved, &saved, &Event::new(EventKind::Changed, ""))
        .unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&dir), 0o700);
    let modes: Vec<_> = dir
        .read_dir()
        .unwrap()
        .map(|file| mode(&file.unwrap().path()))
        .collect();
    assert_eq!(modes, [0o600; 3]);
}

#[test]
fn a_second_opener_is_locked_out() {
    let dir = tempdir().unwrap();
    let _first = Store::open(dir.path()).unwrap();
    assert!(refusal(dir.path()).contains("locked by another wlm-proxy"));
}

#[test]
fn a_damaged_file_is_refused_and_left_untouched() {
    let (dir, _) = filled();
    let path = dir.path().join(FILE_NAME);
    let whole = fs::read(&path).unwrap();
    let mut zeroed = whole.clone();
    zeroed[whole.len() / 4096 / 2 * 4096..][..4096].fill(0);
    for bytes in [
        &[][..],
        b"x",
        &[b'x'; 9000],
        &whole[..whole.len() / 2],
        &zeroed,
    ] {
        fs::write(&path, bytes).unwrap();
        let message = refusal(dir.path());
        assert!(
            message.contains("is damaged"),
            "{} bytes: {message}",
            bytes.len()
        );
    }
}

#[test]
fn a_newer_foreign_or_edited_store_is_refused_and_left_untouched() {
    for (edit, expected) in [
        (
            "PRAGMA user_version = 3",
            "format version 3, from a newer wlm-proxy",
        ),
        ("PRAGMA application_id = 7", "not a wlm-proxy store"),
        ("DROP TABLE rules", "is damaged (no such table"),
        ("DELETE FROM policy", "is damaged"),
        (
            "UPDATE rules SET rule = replace(rule, 'sql ', 'sq ') WHERE id = 9",
            "is damaged (rule 9",
        ),
    ] {
        let (dir, _) = filled();
        Connection::open(dir.path().join(FILE_NAME))
            .unwrap()
            .execute_batch(edit)
            .unwrap();
        let message = refusal(dir.path());
        assert!(message.contains(expected), "{edit}: {message}");
    }
}

#[test]
fn a_change_that_does_not_fit_on_the_disk_leaves_no_part_of_itself() {
    let (dir, saved) = filled();
    let store = Store::open(dir.path()).unwrap();
    let allow_pages = |pages: u32| {
        store
            .db
            .lock()
            .pragma_update(None, "max_page_count", pages)
            .unwrap()
    };
    let mut edited = saved.clone();
    edited.rules.remove(1);
    edited.rules.extend((200..300).map(full_rule));
    let event = Event::new(EventKind::Changed, "grow");

    allow_pages(1);
    let error = store.commit(&saved, &edited, &event).unwrap_err();
    assert!(error.to_string().contains("disk is full"), "{error}");
    assert_eq!(store.load().unwrap(), saved);

    allow_pages(100_000);
    store.commit(&saved, &edited, &event).unwrap();
    assert_eq!(store.load().unwrap(), edited);
}

#[test]
fn saved_history_follows_the_table() {
    let dir = tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let client = Arc::new(Client::new("ann", [127, 0, 0, 1].into()));
    let run = Run {
        executed: Duration::from_millis(5),
        ..Run::default()
    };
    let table = |numbers: std::ops::Range<i64>| {
        let patterns = Patterns::new(64 << 20);
        for number in numbers {
            let text = format!("SELECT c{number} FROM t");
            patterns
                .get("db", PatternHash(number), text.as_bytes())
                .record(Instant::now(), &client, run);
        }
        patterns
    };
    let restored = || {
        let patterns = Patterns::new(64 << 20);
        store.restore_history(&patterns).unwrap();
        let mut hashes: Vec<_> = patterns
            .snapshot()
            .iter()
            .map(|it| (it.hash().0, it.count()))
            .collect();
        hashes.sort_unstable();
        hashes
    };

    store.save_history(&table(0..1200)).unwrap();
    assert_eq!(restored().len(), 1200);
    store.save_history(&table(1198..1201)).unwrap();
    store.reset_history(PatternHash(1199)).unwrap();
    assert_eq!(restored(), [(1198, 1), (1200, 1)]);
}

#[test]
fn saving_events_neither_drops_nor_doubles_a_change() {
    let (dir, _) = filled();
    let store = Store::open(dir.path()).unwrap();
    let mut events = store.events().unwrap();
    events.push(Event::new(EventKind::Refused, "full"));
    store.save_events(&events).unwrap();
    store.save_events(&events).unwrap();
    assert_eq!(store.events().unwrap(), events);
}

/// Written by release 0.1.0, and never to be made again.
fn format_1() -> TempDir {
    let dir = tempdir().unwrap();
    let bytes = include_bytes!("../../tests/stores/format-1-repeats.db");
    fs::write(dir.path().join(FILE_NAME), bytes).unwrap();
    dir
}

#[test]
fn a_migration_merges_history_and_rehashes_rules() {
    const FIELD: &str = "SELECT a FROM t ORDER BY FIELD(id, ?)";
    const DELETE: &str = "DELETE FROM t WHERE id = ?";
    let dir = format_1();
    let store = Store::open(dir.path()).unwrap();

    let mut rows = Vec::new();
    let list = |record: Record| {
        let history: serde_json::Value = serde_json::from_slice(&record.history).unwrap();
        let runs = history["measures"][1]["count"].as_u64().unwrap();
        let hash = PatternHash::of(&record.text);
        assert_eq!(
            record.hash,
            if record.is_cut {
                PatternHash(2189566711126130908)
            } else {
                hash
            }
        );
        let text = String::from_utf8(record.text).unwrap();
        rows.push(format!("{} {runs} {text:.37}", record.database));
    };
    store
        .transact(|db| Ok(records::for_each(db, list)?))
        .unwrap();
    rows.sort();
    assert_eq!(
        rows,
        [
            &format!("blog 1 {FIELD}"),
            &format!("shop 1 {DELETE}"),
            "shop 1 SELECT a FROM t WHERE id = ?",
            "shop 1 UPDATE t SET a = CASE WHEN id = ? THE",
            &format!("shop 6 {FIELD}"),
        ]
    );

    let saved = store.load().unwrap();
    let predicate = |name| saved.rules.named(name).unwrap().predicate.to_string();
    let [field, delete] = [FIELD, DELETE].map(|text| PatternHash::of(text.as_bytes()));
    assert_eq!(predicate("one"), format!("pattern_hash={field}"));
    let (low, high) = (field.min(delete), field.max(delete));
    assert_eq!(
        predicate("list"),
        format!("user=app && pattern_hash not in {low},{high}")
    );
    assert_eq!(predicate("plain"), "pattern_hash = 4029811635287964858");
    assert_eq!(predicate("unseen"), "pattern_hash=3927673101413061192");

    let copy = dir.path().join("wlm.db.format-1");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::remove_file(&copy).unwrap();
    drop(store);
    assert_eq!(Store::open(dir.path()).unwrap().load().unwrap(), saved);
    assert!(!copy.exists());
}

#[test]
fn a_migration_that_cannot_finish_or_save_its_copy_changes_nothing() {
    let dir = format_1();
    let edit = "UPDATE rules SET rule = replace(rule, 'pattern=', 'p=') WHERE id = 7";
    let db = Connection::open(dir.path().join(FILE_NAME)).unwrap();
    db.execute_batch(edit).unwrap();
    assert!(refusal(dir.path()).contains("is damaged (rule 7"));

    let dir = format_1();
    fs::create_dir(dir.path().join("wlm.db.format-1")).unwrap();
    assert!(refusal(dir.path()).contains("cannot be copied to"));
}
