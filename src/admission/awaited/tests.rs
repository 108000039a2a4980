//! Scenarios on simulated time.

use std::net::Ipv4Addr;

use super::*;
use crate::admission::holdings::{Holdings, StatementOutcome};
use crate::sql::{Batch, Dialect};
use crate::workload::Patterns;

struct World {
    start: Instant,
    awaited: AwaitedSessions,
    suspects: Vec<Suspect>,
    waits: Vec<LockWait>,
}

impl World {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            awaited: AwaitedSessions::default(),
            suspects: Vec::new(),
            waits: Vec::new(),
        }
    }

    /// A session that has run `sql` with autocommit off. Ids count from 1, in the order of age.
    fn idle(&mut self, user: &str, sql: &str) -> &mut Suspect {
        let (patterns, mut batch, mut holdings) = (
            Patterns::new(1 << 20),
            Batch::default(),
            Holdings::default(),
        );
        batch.scan(sql.as_bytes(), Dialect::default());
        for statement in batch.statements() {
            let pattern = patterns.get("shop", statement.hash, batch.pattern(statement));
            holdings.follow(
                &pattern,
                &statement.effect,
                StatementOutcome::Succeeded,
                true,
            );
        }
        let id = self.suspects.len() as u32 + 1;
        self.suspects.push_mut(Suspect {
            id,
            client: Arc::new(Client::new(user, Ipv4Addr::LOCALHOST.into())),
            held: holdings.held(),
            touched: holdings.touched(),
            queued: None,
            touching: Touched::default(),
        })
    }

    fn queued(&mut self, user: &str, sql: &str) -> &mut Queued {
        let since = self.start + Duration::from_micros(self.suspects.len() as u64);
        self.idle(user, sql).queued.insert(Queued {
            since,
            is_ddl: false,
        })
    }

    fn waits_for(&mut self, lock: Lock, blockers: &[u32]) {
        self.waits.push(LockWait {
            waiter: 100,
            since: self.start,
            lock,
            blockers: blockers.into(),
        });
    }

    fn at(&mut self, millis: u64) -> Vec<u32> {
        let now = self.start + Duration::from_millis(millis);
        let mut ids = Vec::from_iter(self.awaited.review(now, &self.waits, &self.suspects));
        ids.sort_unstable();
        ids
    }
}

fn table(name: &str) -> Lock {
    Lock::Table(vec![("shop".into(), name.into())])
}

#[test]
fn a_blocker_that_the_server_names_is_awaited_after_200_ms_and_nobody_else_is() {
    let mut world = World::new();
    world.queued("bi", "SELECT * FROM t");
    world.queued("bi", "");
    world.waits_for(table("t"), &[2, 77]);
    assert_eq!(
        [world.at(199), world.at(200), world.at(5000)],
        [vec![], vec![2], vec![2]]
    );
}

#[test]
fn suspects_start_one_a_second_oldest_first_and_stay_awaited_while_the_wait_lasts() {
    let mut world = World::new();
    world.queued("bi", "SELECT * FROM other");
    world.queued("bi", "SELECT * FROM t");
    world.queued("bi", "SELECT * FROM shop.T JOIN u");
    world.queued("bi", "SELECT * FROM t; COMMIT");
    world.waits_for(table("t"), &[]);
    assert_eq!(
        [world.at(200), world.at(1199), world.at(1200)],
        [vec![2], vec![2], vec![2, 3]]
    );
    assert_eq!(world.at(9000), [2, 3]);
    world.waits.clear();
    assert!(world.at(9100).is_empty());
}

#[test]
fn a_writer_of_other_tables_is_suspected_last() {
    let mut world = World::new();
    world.queued("app", "UPDATE other SET a = 1");
    world.queued("app", "UPDATE t SET a = 1");
    world.waits_for(Lock::Row(vec![("shop".into(), "t".into())]), &[]);
    assert_eq!([world.at(200), world.at(1200)], [vec![2], vec![1, 2]]);
}

#[test]
fn a_reader_is_suspected_of_a_row_lock_after_the_writers() {
    let mut world = World::new();
    world.queued("bi", "CREATE TEMPORARY TABLE copy SELECT * FROM t");
    world.queued("bi", "SELECT * FROM other");
    world.queued("app", "UPDATE t SET a = 1");
    world.waits_for(Lock::Row(vec![("shop".into(), "t".into())]), &[]);
    assert_eq!(
        [world.at(200), world.at(1200), world.at(2200)],
        [vec![3], vec![1, 3], vec![1, 3]]
    );
}

#[test]
fn readers_of_other_names_are_suspected_only_if_nobody_is_known_to_use_the_table() {
    let mut world = World::new();
    world.queued("bi", "SELECT * FROM view_of_t");
    let report = world.idle("bi", "SELECT * FROM t");
    report.touching = std::mem::take(&mut report.touched);
    world.waits_for(table("t"), &[]);
    assert!(world.at(200).is_empty());

    // One that waits for the lock itself is no explanation.
    world.suspects[1].id = world.waits[0].waiter;
    assert_eq!(world.at(300), [1]);
}

#[test]
fn a_write_that_calls_get_lock_is_suspected_of_a_named_lock() {
    let mut world = World::new();
    world.queued("app", "INSERT INTO t VALUES (GET_LOCK('x', 0)); COMMIT");
    world.waits_for(Lock::Named, &[]);
    assert_eq!(world.at(200), [1]);
}

#[test]
fn only_those_that_took_a_named_lock_are_suspected_of_one() {
    let mut world = World::new();
    world.queued("app", "UPDATE t SET a = 1");
    world.queued("app", "CALL p()");
    world.queued("app", "SELECT GET_LOCK('x', 0)");
    world.waits_for(Lock::Named, &[]);
    assert_eq!(
        [world.at(200), world.at(1200), world.at(2200)],
        [vec![3], vec![2, 3], vec![2, 3]]
    );
}

#[test]
fn a_server_wide_lock_that_blocks_others_starts_the_waiters_of_its_user() {
    for (lock, blockers) in [
        ("FLUSH TABLES WITH READ LOCK", &[1][..]),
        ("BACKUP STAGE START", &[]),
        ("LOCK INSTANCE FOR BACKUP", &[]),
    ] {
        let mut world = World::new();
        world.idle("dump", lock);
        world.queued("dump", "");
        world.queued("bi", "");
        assert!(world.at(0).is_empty());
        world.waits_for(Lock::ServerWide, blockers);
        assert_eq!(world.at(200), [1, 2], "{lock}");
    }
}

#[test]
fn a_table_lock_that_blocks_others_starts_only_the_ddl_of_its_user() {
    let mut world = World::new();
    world.idle("migrate", "LOCK TABLES t WRITE");
    world.queued("migrate", "");
    world.queued("migrate", "").is_ddl = true;
    world.waits_for(table("t"), &[]);
    assert_eq!(world.at(200), [1, 3]);
}

#[test]
fn lockers_of_other_tables_are_only_suspects() {
    let mut world = World::new();
    world.queued("dump", "LOCK TABLES u READ");
    world.queued("dump", "LOCK TABLES u READ");
    world.waits_for(table("t"), &[]);
    assert_eq!([world.at(200), world.at(1200)], [vec![1], vec![1, 2]]);
}

#[test]
fn an_open_handler_is_suspected_after_its_transaction() {
    let mut world = World::new();
    world.queued("app", "HANDLER t OPEN; COMMIT");
    world.waits_for(table("t"), &[]);
    assert_eq!(world.at(200), [1]);
}
