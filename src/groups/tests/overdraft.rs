//! Lock holders, jams and moves: the three ways past a limit.

use super::world::World;
use crate::groups::{Arrival, Claim, Context, SlotRequest};

/// The next statement of the session that has kept the slot of `name`.
fn next(w: &mut World, name: &str, group: &str, claim: Claim) -> String {
    let (kept, route) = (w.tickets[name], w.route(group));
    let ask = SlotRequest {
        route: &route,
        priority: Default::default(),
        queue_timeout: None,
        claim,
    };
    let mut waiting = None;
    let started = w.step(|scheduler, now, out| {
        match scheduler.arrive_after(now, kept, ask, || name.into(), out) {
            Arrival::Run(ticket) => out.insert(0, (name.into(), Ok(ticket))),
            Arrival::Wait(ticket) => waiting = Some(ticket),
            Arrival::Refuse(why) => panic!("{why}"),
        }
    });
    w.tickets
        .extend(waiting.map(|ticket| (name.into(), ticket)));
    started
}

#[test]
fn an_overdrawn_group_starts_nothing_until_it_is_back_under() {
    let mut w = World::new("r hard=5; r.a hard=1");
    w.send("r.a", "a b");
    assert_eq!(
        w.send_as(&w.route("r.a"), "holder", Claim::ShortOfHolder),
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
        w.send_as(&w.route("g.${USER}@bob"), "holder", Claim::ShortOfHolder),
        "holder"
    );
    assert_eq!((w.names(), w.group("g").running), ("g g.ann".into(), 2));
}

#[test]
fn a_kept_slot_serves_the_next_statement_without_an_overdraft() {
    let mut w = World::new("r hard=1; s hard=0");
    w.send("r", "holder b");
    assert_eq!(next(&mut w, "holder", "r", Claim::Holder), "holder");
    assert_eq!(
        (
            w.group("r").counters.started,
            w.group("r").counters.overdrafts
        ),
        (2, [0, 0, 0])
    );
    assert_eq!(
        next(&mut w, "holder", "s", Claim::ShortOfHolder),
        "holder b"
    );
    assert_eq!(
        (w.group("s").running, w.group("s").counters.overdrafts),
        (1, [1, 0, 0])
    );
}

#[test]
fn a_holders_long_statement_gives_its_kept_slot_back_and_waits_in_a_full_group() {
    let mut w = World::new("r hard=1; s hard=1");
    w.send("r", "holder b");
    w.send("s", "report");
    assert_eq!(next(&mut w, "holder", "s", Claim::Holder), "b");
    assert_eq!(w.end("report"), "holder");
}

#[test]
fn a_holder_waits_at_the_head_even_of_a_full_queue_under_every_policy() {
    for policy in ["fair", "weighted", "weighted_fair", "query_priority"] {
        let mut w = World::new(&format!("r hard=1 queue=1 scheduling_policy={policy}"));
        assert_eq!(w.send("r", "a b:40 c"), "a (b) !c");
        assert_eq!(
            w.send_as(&w.route("r"), "h1:1 h2:1", Claim::Holder),
            "(h1) (h2)"
        );
        assert_eq!(
            ["a", "h1", "h2"].map(|name| w.end(name)),
            ["h1", "h2", "b"],
            "{policy}"
        );
        assert_eq!(w.group("r").counters.overdrafts, [0, 0, 0]);
    }
}

#[test]
fn starts_past_a_rate_are_counted_and_paid_back() {
    let mut w = World::new("r max_starts_per_second=1");
    w.send("r", "holder b");
    for _ in 0..50 {
        assert_eq!(next(&mut w, "holder", "r", Claim::ShortOfHolder), "holder");
    }
    assert_eq!(w.group("r").counters.overdrafts, [50, 0, 0]);
    assert_eq!([w.pass(50_999), w.pass(1)], ["", "b"]);
}

#[test]
fn an_endless_transaction_is_paced_once_its_group_owes_ten_seconds() {
    let mut w = World::new("r max_starts_per_second=200");
    w.send("r", "holder");
    let at_once =
        (0..).take_while(|_| next(&mut w, "holder", "r", Claim::ShortOfHolder) == "holder");
    assert_eq!(at_once.count(), 199 + 2000);
    for _ in 0..3 {
        assert_eq!([w.pass(4), w.pass(1)], ["", "holder"]);
        assert_eq!(next(&mut w, "holder", "r", Claim::ShortOfHolder), "");
    }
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
fn an_awaited_waiter_starts_whatever_holds_it_back() {
    let mut w = World::new("r hard=0; s max_starts_per_second=1");
    w.send("r", "a b");
    w.send("s", "c d");
    for name in ["b", "d"] {
        let ticket = w.tickets[name];
        assert_eq!(
            w.step(|scheduler, now, out| scheduler.start_awaited(now, ticket, out)),
            name
        );
    }
    assert_eq!(w.send_as(&w.route("r"), "e", Claim::Awaited), "e");
    assert_eq!(
        ["r", "s"].map(|name| w.group(name).counters.overdrafts),
        [[0, 2, 0], [0, 1, 0]]
    );
}

#[test]
fn an_awaited_session_runs_up_no_more_debt_than_the_group_lends() {
    let mut w = World::new("r max_starts_per_second=100");
    for _ in 0..20_000 {
        w.send_as(&w.route("r"), "leader", Claim::Awaited);
    }
    w.send("r", "other");
    assert_eq!((w.pass(10_000), w.pass(10)), ("".into(), "other".into()));
}

#[test]
fn nobody_waits_for_the_slot_of_a_statement_in_a_group_that_is_only_at_its_rate() {
    let mut w = World::new("r max_starts_per_second=1; s hard=1");
    w.send("r", "a b");
    w.send("s", "c d");
    let is_awaited = ["a", "c"].map(|name| w.scheduler.is_awaited(w.tickets[name]));
    assert_eq!(is_awaited, [false, true]);
}
