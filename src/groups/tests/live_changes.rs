//! Changing the tree, pausing and adapting while statements run and wait.

use super::world::{World, pairs};
use crate::groups::Claim;

#[test]
fn a_change_of_policy_keeps_the_queues() {
    let mut w = World::new("r hard=1; r.a hard=2; r.b hard=2");
    w.send("r.a", "a1 a2:1 a3:5");
    w.send("r.b", "b1:3");
    assert_eq!(w.set("r policy=query_priority"), "");
    assert_eq!(w.drain(), "a3 b1 a2");
}

#[test]
fn an_unrelated_change_keeps_each_groups_place_in_line() {
    let mut w = World::new("r hard=1; r.a; r.b; r.c");
    w.send("r.c", "c1 c2");
    w.send("r.a", "a1");
    w.send("r.b", "b1");
    w.set("default hard=5");
    assert_eq!(w.drain(), "c2 a1 b1");
}

#[test]
fn a_raised_limit_starts_what_the_other_levels_allow() {
    let mut w = World::new(
        "r hard=0 queue=40 policy=weighted; r.a hard=2 queue=20 weight=1; \
         r.b hard=2 queue=20 weight=2 policy=query_priority; r.a.x; r.a.y; r.b.x; r.b.y",
    );
    for leaf in ["r.a.x", "r.a.y", "r.b.x", "r.b.y"] {
        w.send(leaf, "0 1 2 3 4 5 6 7 8 9");
    }
    assert_eq!(w.send("r.a.x", "more"), "!more");
    for (change, expected) in [
        ("r hard=4", (2, 2, 36)),
        ("r hard=10", (2, 2, 36)),
        ("r.b hard=10", (2, 8, 30)),
    ] {
        w.set(change);
        assert_eq!(
            (
                w.group("r.a").running,
                w.group("r.b").running,
                w.group("r").queued
            ),
            expected
        );
    }
}

#[test]
fn a_lowered_limit_stops_and_evicts_nothing() {
    let mut w = World::new("r hard=2 queue=2");
    w.send("r", "a b c d");
    w.pass(2000);
    assert_eq!(w.set("r hard=1 queue=0 max_queued_time=1s"), "");
    assert_eq!(
        [w.pass(5000), w.end("a"), w.end("b"), w.end("c")],
        ["", "", "c", "d"]
    );
}

#[test]
fn a_raised_queue_time_helps_those_that_already_wait() {
    let mut w = World::new("r hard=0 max_queued_time=1s");
    w.send("r", "a");
    w.set("r max_queued_time=3s");
    assert_eq!([w.pass(2999), w.pass(1)], ["", "!a"]);
}

#[test]
fn the_cpu_account_survives_a_change_and_drains_at_the_new_rate() {
    let mut w = World::new("r hard_cpu_limit=1s cpu_quota_period=1s");
    w.send("r", "a");
    w.end_after("a", 5000);
    w.pass(1000);
    w.set("r hard_cpu_limit=2s");
    w.pass(1000);
    assert_eq!(w.cpu_ms("r"), 2000);
}

#[test]
fn a_removed_group_drains_under_its_old_limits() {
    let mut w = World::new("r hard=1");
    let old_route = w.route("r");
    w.send("r", "a b");
    assert_eq!(w.edit(|spec| drop(spec.delete_group("r").unwrap())), "");
    assert!(w.group("r").removed);
    assert_eq!(w.send_as(&old_route, "c", Claim::None), "(c)");
    assert_eq!(w.drain(), "b c");
    assert_eq!(w.names(), "");
    w.pass(200_000);
    assert_eq!(w.send_as(&old_route, "d e", Claim::None), "d (e)");
}

#[test]
fn a_route_from_an_earlier_tree_meets_the_new_limits() {
    let mut w = World::new("g; g.${USER} hard=1");
    let old_route = w.route("g.${USER}");
    w.set("g.${USER} hard=2");
    assert_eq!(w.send_as(&old_route, "a b c", Claim::None), "a b (c)");
}

#[test]
fn a_leaf_that_is_given_children_serves_its_own_waiters_first() {
    let mut w = World::new("r hard=1");
    w.send("r", "a b");
    w.edit(|spec| spec.add_group("r.x", &pairs("")).unwrap());
    w.send("r.x", "x");
    assert_eq!(w.drain(), "b x");
}

#[test]
fn a_pause_lets_everything_through_and_still_counts_it() {
    let mut w = World::new("r hard=1 queue=2");
    w.send("r", "a b c");
    assert_eq!(
        w.step(|scheduler, now, out| scheduler.set_paused(now, true, out)),
        "b c"
    );
    assert_eq!(w.send("r", "d"), "d");
    w.step(|scheduler, now, out| scheduler.set_paused(now, false, out));
    assert_eq!(w.send("r", "e"), "(e)");
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| w.end(name)),
        ["", "", "", "e"]
    );
}

#[test]
fn an_adaptive_limit_stays_between_one_and_the_hard_limit() {
    let mut w = World::new("r hard=3 adaptive_concurrency=true");
    let route = w.route("r");
    assert_eq!(w.send("r", "a b c d"), "a (b) (c) (d)");
    assert_eq!(
        w.waits_for("b"),
        "group 'r' has 1 of 1 slots busy (adaptive_concurrency)"
    );
    assert_eq!(
        w.step(|scheduler, now, out| scheduler.adapt(now, &route, 9, out)),
        "b c"
    );
    w.step(|scheduler, now, out| scheduler.adapt(now, &route, 0, out));
    assert_eq!(["a", "b", "c"].map(|name| w.end(name)), ["", "", "d"]);
}
