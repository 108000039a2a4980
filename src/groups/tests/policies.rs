//! Who goes next under each policy.

use super::world::World;

#[test]
fn under_fair_a_group_at_its_own_limit_is_not_in_line() {
    let mut w = World::new("r hard=1; r.a hard=1; r.b hard=1; r.c hard=1");
    assert_eq!(w.send("r.a", "a1 a2"), "a1 (a2)");
    assert_eq!(w.send("r.b", "b1 b2"), "(b1) (b2)");
    assert_eq!(w.send("r.c", "c1"), "(c1)");
    assert_eq!(w.drain(), "b1 c1 a2 b2");
}

#[test]
fn under_fair_groups_take_turns() {
    let mut w = World::new("r hard=1; r.a hard=2; r.b hard=2");
    assert_eq!(w.send("r.a", "a1 a2 a3"), "a1 (a2) (a3)");
    w.send("r.b", "b1");
    assert_eq!(w.drain(), "a2 b1 a3");
}

#[test]
fn a_child_below_its_soft_limit_goes_first() {
    for policy in ["fair", "weighted_fair", "weighted"] {
        let mut w = World::new(&format!(
            "r hard=3 policy={policy}; r.a hard=5 soft=2; r.b hard=5 soft=2"
        ));
        assert_eq!(w.send("r.a", "a1 a2 a3 a4"), "a1 a2 a3 (a4)");
        w.send("r.b", "b1");
        assert_eq!([w.end("a1"), w.end("a2")], ["b1", "a4"], "{policy}");
    }
}

#[test]
fn query_priority_ignores_soft_limits() {
    let mut w = World::new("r hard=2 policy=query_priority; r.a soft=1; r.b");
    w.send("r.a", "a1 a2 a3:9");
    w.send("r.b", "b1:5");
    assert_eq!(w.end("a1"), "a3");
}

#[test]
fn query_priority_makes_one_queue_of_two_leaves() {
    let mut w = World::new("r hard=0 policy=query_priority; r.a hard=1; r.b hard=1");
    w.send("r.a", "a1:10 a2:50 a3:30");
    w.send("r.b", "b1:40 b2:20 b3:60");
    assert_eq!(w.set("r hard=1"), "b3");
    assert_eq!(w.drain(), "a2 b1 a3 b2 a1");
}

#[test]
fn query_priority_sees_through_a_deep_tree() {
    let mut w = World::new("r hard=0 policy=query_priority; r.a; r.a.x policy=fair; r.b");
    w.send("r.b", "b1:1 b2:1");
    w.send("r.a.x", "x0:1 x1:100");
    assert_eq!(w.set("r hard=1"), "x1");
    assert_eq!(w.drain(), "b1 b2 x0");
}

#[test]
fn query_priority_passes_over_the_best_statement_of_a_full_leaf() {
    let mut w = World::new("r hard=2 policy=query_priority; r.a; r.a.x hard=1; r.a.y; r.b");
    assert_eq!(w.send("r.a.x", "x1 x2:99"), "x1 (x2)");
    assert_eq!(w.send("r.b", "b1 b2:20"), "b1 (b2)");
    w.send("r.a.y", "y1:10");
    assert_eq!([w.end("b1"), w.end("b2"), w.end("x1")], ["b2", "y1", "x2"]);
}

#[test]
fn weighted_fair_shares_three_slots_one_to_two() {
    let mut w =
        World::new("r hard=0 policy=weighted_fair; r.a hard=2 weight=1; r.b hard=2 weight=2");
    w.send("r.a", "a1 a2 a3 a4");
    w.send("r.b", "b1 b2 b3 b4");
    assert_eq!(w.set("r hard=3"), "a1 b1 b2");
    assert_eq!([w.end("b1"), w.end("a1"), w.end("b2")], ["b3", "a2", "b4"]);
}

#[test]
fn weighted_fair_keeps_its_shares_round_after_round() {
    let mut w = World::new("r hard=0 policy=weighted_fair; r.a weight=1; r.b weight=2");
    for round in 0..50 {
        w.send("r.a", &format!("a{round}.1 a{round}.2"));
        w.send("r.b", &format!("b{round}.1 b{round}.2 b{round}.3"));
        let started = w.set("r hard=3");
        assert_eq!(
            (started.matches('a').count(), started.matches('b').count()),
            (1, 2)
        );
        w.set("r hard=0");
        w.drain();
    }
}

#[test]
fn weighted_fair_on_one_slot_alternates_whatever_the_weights() {
    let mut w =
        World::new("r hard=0 policy=weighted_fair; r.a hard=2 weight=1; r.b hard=2 weight=2");
    w.send("r.a", "a1 a2 a3");
    w.send("r.b", "b1 b2 b3");
    assert_eq!(w.set("r hard=1"), "a1");
    assert_eq!(w.drain(), "b1 a2 b2 a3 b3");
}

#[test]
fn a_leaf_orders_its_statements_by_its_own_policy_or_else_by_its_parents() {
    let (by_priority, by_arrival) = ("a2 a3 a4 a1", "a1 a2 a3 a4");
    for (groups, order) in [
        ("r hard=1; r.a", by_priority),
        ("r hard=1 policy=fair; r.a", by_arrival),
        ("r hard=1 policy=weighted_fair; r.a", by_arrival),
        ("r hard=1; r.a policy=fair", by_arrival),
        (
            "r hard=1 policy=fair; r.a policy=query_priority",
            by_priority,
        ),
    ] {
        let mut w = World::new(groups);
        w.send("r.a", "a0 a1:1 a2:9 a3:9 a4:5");
        assert_eq!(w.drain(), order, "{groups}");
    }
}

// The bounds of the lotteries leave one chance in a million on each side, whatever the seed.

#[test]
fn a_weighted_parent_draws_by_weight() {
    let mut w = World::new("r hard=1 policy=weighted; r.a hard=2 weight=1; r.b hard=2 weight=2");
    let mut running = w.send("r.a", "a");
    w.send("r.a", "a0");
    w.send("r.b", "b0");
    let mut wins = 0;
    for draw in 1..=1000 {
        running = w.end(&running);
        let group = &running[..1];
        wins += u32::from(group == "b");
        w.send(&format!("r.{group}"), &format!("{group}{draw}"));
    }
    assert!((595..=736).contains(&wins), "{wins}");
}

#[test]
fn a_weighted_leaf_draws_by_priority() {
    let mut w = World::new("r hard=1 policy=weighted");
    let wins = (0..1000).filter(|_| {
        w.send("r", "first low:1 high:3");
        w.drain() == "high low"
    });
    let wins = wins.count();
    assert!((683..=813).contains(&wins), "{wins}");
}

#[test]
fn a_lottery_of_many_lets_each_win_once_and_favours_the_heavy() {
    let mut w = World::new("r hard=1 policy=weighted");
    let names: Vec<_> = (0..300)
        .map(|n| {
            if n % 3 == 0 {
                format!("h{n}:1000000")
            } else {
                format!("l{n}:1")
            }
        })
        .collect();
    w.send("r", "first");
    w.send("r", &names.join(" "));
    let order = w.drain();
    let order: Vec<_> = order.split(' ').collect();
    assert_eq!(
        order.iter().collect::<std::collections::HashSet<_>>().len(),
        300
    );
    assert!(order[..95].iter().all(|name| name.starts_with('h')));
}

#[test]
fn a_waiter_whose_priority_changes_moves_in_the_queue() {
    let mut w = World::new("r hard=1 policy=query_priority; r.a; r.b");
    w.send("r.a", "a1 a2 a3");
    w.send("r.b", "b1");
    w.scheduler
        .reprioritize(w.tickets["b1"], "high".parse().unwrap());
    w.scheduler
        .reprioritize(w.tickets["a2"], "low".parse().unwrap());
    assert_eq!(w.drain(), "b1 a3 a2");
}
