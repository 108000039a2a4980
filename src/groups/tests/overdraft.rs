//! Lock holders, jams and moves: the three ways past a limit.

use super::world::World;
use crate::groups::{Context, Overdraft};

fn unjam(w: &mut World, lock_waiting: &[&str], eligible: &[&str]) -> String {
    let [stuck, eligible] = [lock_waiting, eligible].map(|names| {
        names
            .iter()
            .map(|name| w.tickets[*name])
            .collect::<Vec<_>>()
    });
    w.step(|scheduler, now, out| scheduler.unjam(now, &stuck, &eligible, out))
}

fn reuse(w: &mut World, name: &str, group: &str) -> String {
    let (ticket, route) = (w.tickets[name], w.route(group));
    w.step(|scheduler, now, out| scheduler.reuse(now, ticket, &route, out))
}

#[test]
fn an_overdrawn_group_starts_nothing_until_it_is_back_under() {
    let mut w = World::new("r hard=5; r.a hard=1");
    w.send("r.a", "a b");
    assert_eq!(
        w.send_as(&w.route("r.a"), "holder", Some(Overdraft::LockHolder)),
        "holder"
    );
    assert_eq!(
        [
            w.group("r").counters.overdrafts,
            w.group("r.a").counters.overdrafts
        ],
        [[0, 0, 0], [1, 0, 0]]
    );
    assert_eq!([w.end("a"), w.end("holder")], ["", "b"]);
}

#[test]
fn a_lock_holder_runs_even_when_its_instance_cannot_be_made() {
    let mut w = World::with(
        "g; g.${USER}",
        Context {
            max_instances: 1,
            ..Context::default()
        },
    );
    w.send("g.${USER}@ann", "a");
    assert_eq!(
        w.send_as(
            &w.route("g.${USER}@bob"),
            "holder",
            Some(Overdraft::LockHolder)
        ),
        "holder"
    );
    assert_eq!((w.names(), w.group("g").running), ("g g.ann".into(), 2));
}

#[test]
fn a_kept_slot_serves_the_next_statement_without_an_overdraft() {
    let mut w = World::new("r hard=1; s hard=0");
    w.send("r", "holder b");
    assert_eq!(reuse(&mut w, "holder", "r"), "");
    assert_eq!(
        (
            w.group("r").counters.started,
            w.group("r").counters.overdrafts
        ),
        (2, [0, 0, 0])
    );
    assert_eq!(reuse(&mut w, "holder", "s"), "b");
    assert_eq!(
        (w.group("s").running, w.group("s").counters.overdrafts),
        (1, [1, 0, 0])
    );
}

#[test]
fn a_long_transaction_runs_up_no_debt_of_starts() {
    let mut w = World::new("r max_starts_per_second=1");
    w.send("r", "holder b");
    (0..100).for_each(|_| drop(reuse(&mut w, "holder", "r")));
    assert_eq!(w.pass(1000), "b");
}

#[test]
fn a_running_statement_moves_with_its_memory_and_frees_its_slot() {
    let mut w = World::new("r hard=2; r.a hard=1; r.b hard=1");
    w.send("r.a", "a1 a2");
    w.send("r.b", "b1");
    w.report("a1", 0, 7);
    assert_eq!(w.resubmit("a1", "r.b"), "", "the parent is still full");
    assert_eq!(
        ["r", "r.a", "r.b"].map(|name| (w.group(name).running, w.group(name).memory)),
        [(2, 7), (0, 0), (2, 7)]
    );
    assert_eq!(
        [
            w.group("r").counters.overdrafts,
            w.group("r.b").counters.overdrafts
        ],
        [[0, 0, 0], [0, 0, 1]]
    );
    assert_eq!(w.resubmit("a1", "default"), "a2");
}

#[test]
fn a_resubmitted_waiter_starts_waits_or_is_refused_in_its_new_group() {
    let mut w = World::new("r hard=0; s hard=1 queue=1 max_queued_time=2s");
    w.send("r", "a b c");
    w.pass(1000);
    assert_eq!(
        ["a", "b", "c"].map(|name| w.resubmit(name, "s")),
        ["a", "", "!c"]
    );
    assert_eq!((w.group("r").queued, w.pass(1000)), (0, "!b".into()));
}

#[test]
fn a_waiter_can_move_between_siblings_under_a_full_queue() {
    let mut w = World::new("r hard=0 queue=1; r.a; r.b");
    w.send("r.a", "a");
    assert_eq!(
        (w.resubmit("a", "r.b"), w.group("r.b").queued),
        ("".into(), 1)
    );
}

#[test]
fn a_jam_is_broken_only_when_all_that_runs_waits_for_a_lock() {
    let mut w = World::new("r hard=2; r.a; r.b; other hard=0");
    w.send("r.a", "victim1 victim2 plain");
    w.send("r.b", "reader1 reader2");
    w.send("other", "elsewhere");
    let eligible = ["reader1", "reader2", "elsewhere"];
    assert_eq!(unjam(&mut w, &["victim1"], &eligible), "");
    assert_eq!(
        unjam(&mut w, &["victim1", "victim2"], &eligible),
        "reader1 reader2"
    );
    assert_eq!(w.group("r").counters.overdrafts, [0, 2, 0]);
}
