//! Each limit, at each level.

use super::world::{World, ms};
use crate::groups::Context;

#[test]
fn a_full_queue_refuses_and_says_which_limits_were_met() {
    let mut w = World::new("r hard=1 queue=1");
    assert_eq!(w.send("r", "q1 q2 q3"), "q1 (q2) !q3");
    assert_eq!(
        w.why("q3"),
        "the queue of group 'r' is full (max_queued=1); group 'r' has 1 of 1 slots busy"
    );
    assert_eq!(w.end("q2"), "");
    assert_eq!(w.send("r", "q4"), "(q4)");
}

#[test]
fn a_parents_full_queue_refuses_but_never_blocks_what_can_run() {
    let mut w =
        World::new("r hard=3 queue=1; r.a hard=1 queue=5; r.b hard=1 queue=5; r.c hard=1 queue=0");
    assert_eq!(w.send("r.a", "a1 a2 a3"), "a1 (a2) !a3");
    assert_eq!(w.send("r.b", "b1 b2"), "b1 !b2");
    assert!(w.why("b2").starts_with("the queue of group 'r' is full"));
    assert_eq!(w.send("r.c", "c1"), "c1");
    assert_eq!(w.end("a1"), "a2");
    assert_eq!(w.send("r.c", "c2"), "!c2");
    assert_eq!(w.send("r.b", "b3"), "(b3)");
}

#[test]
fn a_childs_memory_limit_holds_its_statements_until_the_hog_ends() {
    let mut w = World::new("r hard=3 soft_memory_limit=10B; r.a hard=3 soft_memory_limit=1B");
    w.send("r.a", "q1");
    w.report("q1", 0, 2);
    assert_eq!(w.send("r.a", "q2 q3"), "(q2) (q3)");
    assert_eq!(
        w.waits_for("q2"),
        "group 'r.a' uses 2B of memory (soft_memory_limit=1B)"
    );
    assert_eq!(w.end("q1"), "q2 q3");
}

#[test]
fn memory_equal_to_the_limit_is_allowed() {
    let mut w = World::new("r soft_memory_limit=3B; r.a soft_memory_limit=3B");
    w.send("r.a", "q1");
    w.report("q1", 0, 4);
    assert_eq!(w.send("r.a", "q2 q3"), "(q2) (q3)");
    assert_eq!(w.report("q1", 0, 3), "q2 q3");
}

#[test]
fn the_soft_cpu_limit_costs_a_slot() {
    let mut w = World::new("r hard=2 soft_cpu_limit=1s hard_cpu_limit=2s cpu_quota_period=1s");
    assert_eq!(w.send("r", "q1 q2 q3"), "q1 q2 (q3)");
    assert_eq!(w.end_after("q1", 1000), "");
    assert_eq!(w.cpu_ms("r"), 1000);
    assert_eq!(
        w.waits_for("q3"),
        "group 'r' has 1 of 1 slots busy after using 1s of CPU (soft_cpu_limit=1s)"
    );
    assert_eq!(w.pass(2000), "q3");
    assert_eq!(w.cpu_ms("r"), 0);
}

#[test]
fn the_hard_cpu_limit_blocks_an_idle_group() {
    let mut w = World::new("r hard=1 hard_cpu_limit=1s cpu_quota_period=1s");
    w.send("r", "q1 q2");
    assert_eq!(w.end_after("q1", 2000), "");
    assert_eq!(
        w.waits_for("q2"),
        "group 'r' has used 2s of CPU (hard_cpu_limit=1s)"
    );
    assert_eq!((w.pass(1000), w.cpu_ms("r")), ("".into(), 1000));
    assert_eq!(w.pass(1), "q2");
}

#[test]
fn cpu_is_charged_while_a_statement_runs() {
    let limits = "soft_cpu_limit=3ms hard_cpu_limit=3ms cpu_quota_period=3s";
    let mut w = World::new(&format!("r hard=100 {limits}; r.a hard=100 {limits}"));
    w.send("r.a", "q1");
    w.report("q1", 4, 0);
    assert_eq!(w.send("r.a", "q2"), "(q2)");
    assert_eq!(w.pass(2000), "q2");
    assert_eq!((w.cpu_ms("r"), w.cpu_ms("r.a")), (2, 2));
    assert_eq!(w.send("r.a", "q3"), "q3");
}

#[test]
fn each_level_drains_its_own_cpu_account() {
    let mut w = World::new(
        "r hard_cpu_limit=16s cpu_quota_period=16s; r.a hard_cpu_limit=8s cpu_quota_period=16s; r.b",
    );
    w.send("r.a", "q1");
    w.send("r.b", "q2");
    w.report("q1", 12_000, 0);
    w.report("q2", 6000, 0);
    assert_eq!([w.send("r.a", "q3"), w.send("r.b", "q4")], ["(q3)", "(q4)"]);
    assert_eq!(
        (w.pass(3000), w.cpu_ms("r"), w.cpu_ms("r.a")),
        ("q4".into(), 15_000, 10_500)
    );
    assert_eq!(
        (w.pass(6000), w.cpu_ms("r"), w.cpu_ms("r.a")),
        ("q3".into(), 9000, 7500)
    );
}

#[test]
fn slots_shrink_along_a_line_between_the_two_cpu_limits() {
    let curve = [
        (999, 10),
        (1000, 9),
        (1100, 9),
        (1101, 8),
        (1250, 7),
        (1500, 5),
        (1900, 1),
        (1999, 1),
        (2000, 0),
    ];
    for (cpu, of_ten) in curve {
        for (hard, expected) in [(10, of_ten), (1, of_ten.min(1)), (0, 0)] {
            let mut w = World::new("r soft_cpu_limit=1s hard_cpu_limit=2s cpu_quota_period=1h");
            w.send("r", "q");
            w.end_after("q", cpu);
            w.set(&format!("r hard={hard}"));
            w.send("r", "a b c d e f g h i j k l");
            assert_eq!(w.group("r").running, expected, "{cpu} ms, {hard} slots");
        }
    }
}

#[test]
fn slots_come_back_one_by_one_as_the_cpu_account_drains() {
    let mut w = World::new("r hard=4 soft_cpu_limit=1s hard_cpu_limit=2s cpu_quota_period=2s");
    w.send("r", "q");
    w.end_after("q", 2000);
    w.send("r", "a b c d");
    let steps = [1, 498, 1, 249, 1, 250, 1].map(|millis| w.pass(millis));
    assert_eq!(steps, ["a", "", "b", "", "c", "", "d"]);
}

#[test]
fn starts_are_paced_after_a_second_of_burst() {
    let mut w = World::new("r max_starts_per_second=2; r.a; r.b");
    assert_eq!(w.send("r.a", "a1 a2 a3"), "a1 a2 (a3)");
    assert_eq!(w.send("r.b", "b1"), "(b1)");
    assert_eq!(
        w.waits_for("b1"),
        "group 'r' is at its rate (max_starts_per_second=2)"
    );
    assert_eq!(
        [499, 1, 499, 1].map(|millis| w.pass(millis)),
        ["", "a3", "", "b1"]
    );
    w.pass(60_000);
    assert_eq!(w.send("r.a", "a4 a5 a6"), "a4 a5 (a6)");
}

#[test]
fn a_rate_below_one_a_second_still_lets_one_start() {
    let mut w = World::new("r max_starts_per_second=0.1");
    assert_eq!(w.send("r", "a b"), "a (b)");
    assert_eq!([w.pass(9999), w.pass(1)], ["", "b"]);
}

#[test]
fn the_tightest_queue_time_on_the_path_applies() {
    let mut w = World::new("bi hard=1 max_queued_time=5s; bi.${USER} max_queued_time=1m");
    w.send("bi.${USER}", "a b");
    assert_eq!([w.pass(4999), w.pass(1)], ["", "!b"]);
    assert_eq!(
        w.why("b"),
        "waited 5s in group 'bi.ann' (max_queued_time=5s); group 'bi' has 1 of 1 slots busy"
    );
}

#[test]
fn the_default_queue_time_applies_only_where_no_group_sets_one() {
    let mut w = World::new("r hard=0; r.a; r.b max_queued_time=10m");
    w.send("r.a", "a");
    w.send("r.b", "b");
    assert_eq!(
        [w.pass(299_999), w.pass(1), w.pass(300_000)],
        ["", "!a", "!b"]
    );
}

#[test]
fn a_statements_own_timeout_counts_from_its_arrival() {
    let mut w = World::new("r hard=0");
    w.send("r", "a");
    w.pass(400);
    w.scheduler.limit_wait(w.tickets["a"], ms(1000));
    assert_eq!([w.pass(599), w.pass(1)], ["", "!a"]);
    assert!(
        w.why("a")
            .starts_with("waited 1s in group 'r' (queue_timeout=1s)")
    );
}

#[test]
fn an_expired_waiter_does_not_take_the_freed_slot() {
    let mut w = World::new("r hard=1 max_queued_time=1s");
    w.send("r", "a b");
    w.pass(500);
    w.send("r", "c");
    w.now += ms(600);
    assert_eq!(w.end("a"), "!b c");
}

#[test]
fn a_newcomer_does_not_overtake_when_the_timer_is_late() {
    let mut w = World::new("r max_starts_per_second=1");
    w.send("r", "a b");
    w.now += ms(1200);
    assert_eq!(w.send("r", "c"), "b (c)");
}

#[test]
fn each_user_has_an_instance_with_its_own_limits() {
    let mut w = World::new(
        "g hard=10; g.${USER} hard=3 queue=3; g.${USER}.dash hard=1 queue=1; g.${USER}.adhoc hard=2",
    );
    assert_eq!(w.send("g.${USER}.dash@ann", "d1 d2 d3"), "d1 (d2) !d3");
    assert_eq!(w.send("g.${USER}.adhoc@ann", "h1 h2"), "h1 h2");
    assert_eq!(w.send("g.${USER}.dash@bob", "e1"), "e1");
    assert_eq!(w.end("d1"), "d2");
    assert_eq!(w.names(), "g g.ann g.ann.adhoc g.ann.dash g.bob g.bob.dash");
}

#[test]
fn a_user_named_like_a_declared_group_does_not_share_it() {
    let mut w = World::new("g; g.admin hard=1; g.${USER} hard=1");
    assert_eq!(
        [w.send("g.${USER}@admin", "a"), w.send("g.admin", "b")],
        ["a", "b"]
    );
}

#[test]
fn idle_instances_go_away_and_their_totals_stay() {
    let mut w = World::new("g; g.${USER}; g.${USER}.x");
    w.send("g.${USER}.x@ann", "a");
    w.send("g.${USER}.x@bob", "b");
    w.end("a");
    w.pass(59_000);
    assert_eq!(w.names(), "g g.ann g.ann.x g.bob g.bob.x");
    w.pass(300_000);
    assert_eq!(w.names(), "g g.bob g.bob.x");
    w.end("b");
    w.pass(300_000);
    assert_eq!((w.names(), w.scheduler.next_deadline()), ("g".into(), None));
    let started: Vec<_> = w
        .scheduler
        .totals()
        .iter()
        .map(|total| total.counters.started)
        .collect();
    assert_eq!(started, [0, 2, 2, 2]);
}

#[test]
fn at_the_cap_an_idle_instance_makes_room_unless_it_owes() {
    let context = Context {
        max_instances: 2,
        ..Context::default()
    };
    let mut w = World::with(
        "g; g.${USER} hard_cpu_limit=1s cpu_quota_period=1s",
        context,
    );
    w.send("g.${USER}@ann", "a");
    w.send("g.${USER}@bob", "b");
    assert_eq!(w.send("g.${USER}@cy", "c1"), "!c1");
    assert!(w.why("c1").ends_with("(group_instances=2)"));
    w.end_after("a", 3000);
    w.pass(2999);
    assert_eq!(w.send("g.${USER}@cy", "c2"), "!c2");
    w.pass(1);
    assert_eq!(w.send("g.${USER}@cy", "c3"), "c3");
    assert_eq!(w.names(), "g g.bob g.cy");
}

#[test]
fn counters_add_up_the_tree() {
    let mut w = World::new("r hard=1 queue=2 max_queued_time=3s; r.a; r.b");
    w.send("r.a", "a1 a2");
    w.send("r.b", "b1 b2");
    w.pass(2000);
    w.end_after("a1", 1500);
    w.pass(1000);
    let counters = w.group("r").counters;
    assert_eq!(
        (
            counters.started,
            counters.refused,
            counters.timed_out,
            counters.waits
        ),
        (2, 1, 1, 1)
    );
    assert_eq!(
        (counters.wait_time, counters.longest_wait, counters.cpu),
        (ms(2000), ms(2000), ms(1500))
    );
    assert_eq!(w.group("r.a").counters.refused, 0);
}

#[test]
fn a_spent_ticket_does_not_touch_the_statement_that_took_its_place() {
    let mut w = World::new("r hard=1");
    w.send("r", "a");
    w.end("a");
    assert_eq!(w.send("r", "b c"), "b (c)");
    assert_eq!(
        [w.end("a"), w.report("a", 5, 5), w.resubmit("a", "default")],
        ["", "", ""]
    );
    assert_eq!((w.group("r").running, w.group("r").memory), (1, 0));
}

#[test]
fn a_statement_that_is_asleep_takes_none_of_an_adaptive_limit_and_counts_in_every_other() {
    fn set_asleep(w: &mut World, name: &str, is_asleep: bool) -> String {
        let ticket = w.tickets[name];
        w.step(|scheduler, now, out| scheduler.set_asleep(now, ticket, is_asleep, out))
    }
    fn start_asleep(w: &mut World, name: &str) -> String {
        let ticket = w.tickets[name];
        w.step(|scheduler, now, out| _ = scheduler.start_asleep(now, ticket, out))
    }
    let mut w = World::new("lane adaptive_concurrency=true hard=3; lane.a; other");
    assert_eq!(w.send("lane.a", "a b c d e"), "a (b) (c) (d) (e)");
    assert_eq!(set_asleep(&mut w, "a", true), "b");
    assert_eq!(start_asleep(&mut w, "d"), "d");
    assert_eq!(start_asleep(&mut w, "e"), "");
    assert_eq!(set_asleep(&mut w, "e", true), "");

    // Neither its end nor its move leaves a slot to one that may load the server.
    assert_eq!(w.end("d"), "");
    assert_eq!(w.resubmit("a", "other"), "");
    assert_eq!(w.resubmit("a", "lane.a"), "");
    assert_eq!(set_asleep(&mut w, "a", false), "");
    assert_eq!(w.end("b"), "");
    assert_eq!(w.end("a"), "c");
    assert_eq!((w.group("lane").asleep, w.group("other").asleep), (0, 0));
}
