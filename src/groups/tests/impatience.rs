//! Full queues whose clients give up.

use fastrand::Rng;

use super::crowd::{Clients, Crowd};
use super::world::{World, ms};
use crate::groups::*;

const POLICIES: [&str; 5] = [
    "null",
    "fair",
    "weighted_fair",
    "weighted",
    "query_priority",
];
const FOR_EVER: f64 = 1000.0;

/// Tells the scheduler that a statement's client left after `waited` ms in the queue and `ran` ms
/// in a slot, and ends it.
fn give_up(world: &mut World, group: &str, name: &str, waited: u64, ran: u64) -> String {
    let abandoned = Abandoned {
        ticket: world.tickets[name],
        route: world.route(group),
        waited: ms(waited),
        ran: ms(ran),
    };
    world.scheduler.note_abandoned(world.now, &abandoned);
    world.end(name)
}

/// Three waiters leave `group` after a second, so from then on a wait of 500 to 1250 ms is late.
fn three_leave(world: &mut World, group: &str) {
    assert_eq!(world.send(group, "x y z"), "(x) (y) (z)");
    world.pass(1000);
    for name in ["x", "y", "z"] {
        give_up(world, group, name, 1000, 0);
    }
}

/// Each of `names` arrives 200 ms before the next thing happens.
fn trickle(world: &mut World, group: &str, names: &str) {
    for name in names.split(' ') {
        world.send(group, name);
        world.pass(200);
    }
}

#[test]
fn waiters_in_time_go_first_in_their_order_and_then_the_late_from_the_newest() {
    let mut world = World::new("g hard=1");
    world.send("g", "first");
    three_leave(&mut world, "g");
    assert!(world.group("g").is_overtaking);
    trickle(&mut world, "g", "a b c d e");
    assert_eq!(world.drain(), "d e c b a");
}

#[test]
fn a_waiter_that_outlasts_those_who_leave_has_its_place_back() {
    let mut world = World::new("g hard=1");
    world.send("g", "first");
    three_leave(&mut world, "g");
    trickle(&mut world, "g", "a b c d e");
    assert_eq!(world.end("first"), "d");
    trickle(&mut world, "g", "f g");
    assert_eq!(world.drain(), "a f g e c b");
}

#[test]
fn a_late_waiter_stays_ahead_of_a_lower_priority() {
    let mut world = World::new("g hard=1");
    world.send("g", "first");
    three_leave(&mut world, "g");
    trickle(&mut world, "g", "a:30 b c d:30 e");
    assert_eq!(world.drain(), "d a e c b");
}

#[test]
fn a_lock_holder_is_never_late() {
    for policy in POLICIES {
        let mut world = World::new(&format!("g hard=1 policy={policy}"));
        world.send("g", "first");
        three_leave(&mut world, "g");
        world.send_as(&world.route("g"), "old", Claim::Holder);
        trickle(&mut world, "g", "a b c");
        world.send_as(&world.route("g"), "new", Claim::Holder);
        assert!(world.drain().starts_with("old new "), "{policy}");
    }
}

#[test]
fn the_order_is_kept_until_clients_keep_leaving_and_comes_back_when_they_stop() {
    let order_after = |history: fn(&mut World)| {
        let mut world = World::new("g hard=1");
        world.send("g", "first");
        history(&mut world);
        assert!(!world.group("g").is_overtaking);
        trickle(&mut world, "g", "a b c d e");
        assert_eq!(world.drain(), "a b c d e");
    };
    // Two together.
    order_after(|world| {
        world.send("g", "x y");
        world.pass(1000);
        give_up(world, "g", "x", 1000, 0);
        give_up(world, "g", "y", 1000, 0);
    });
    // Many, but one at a time.
    order_after(|world| {
        for _ in 0..10 {
            world.pass(100);
            world.send("g", "x");
            world.pass(1000);
            give_up(world, "g", "x", 1000, 0);
        }
    });
    // Many, but for their statements' own slowness.
    order_after(|world| {
        for _ in 0..10 {
            world.send("g", "x");
            give_up(world, "g", "x", 100, 900);
        }
    });
    // A while ago.
    order_after(|world| {
        three_leave(world, "g");
        world.pass(5000);
    });
}

#[test]
fn clients_that_leave_one_group_change_no_order_in_another() {
    for (groups, left, other) in [
        ("r hard=1; r.web; r.batch", "r.web", "r.batch"),
        ("r; r.${USER} hard=1", "r.${USER}@ann", "r.${USER}@bob"),
    ] {
        let mut world = World::new(groups);
        world.send(left, "first");
        world.send(other, "second");
        three_leave(&mut world, left);
        trickle(&mut world, other, "a b c d e");
        assert!(world.drain().ends_with("a b c d e"), "{groups}");
    }
}

#[test]
fn first_come_first_served_answers_nobody() {
    let mut crowd = Crowd::new("g hard=1", 1);
    crowd.tells = false;
    let [outcome] = crowd.run([Clients {
        is_regular: true,
        ..Clients::of("g", 12.0)
    }]);
    assert_eq!((outcome.sent > 700, outcome.answered), (true, 0));
}

#[test]
fn an_overloaded_group_keeps_answering_under_every_policy() {
    for policy in POLICIES {
        for (overload, is_regular) in [
            (1.2, true),
            (1.2, false),
            (3.0, true),
            (3.0, false),
            (10.0, false),
        ] {
            for (slots, work) in [(1, 0.1), (5, 0.5), (8, 0.8)] {
                // One leaf; then a full parent of a few busy tenants, and of many with one waiter each.
                for (group, users) in [("r.g", 1), ("r.${USER}", 3), ("r.${USER}", 600)] {
                    let groups = format!("r hard={slots} policy={policy}; {group}");
                    let clients = Clients {
                        is_regular,
                        ..Clients::of(group, 10.0 * overload)
                    };
                    let [outcome] =
                        Crowd::new(&groups, 1).run([clients.working(work).users(0..users)]);
                    let used = outcome.slots() / f64::from(slots);
                    // A statement of 800 ms can wait only 200, so at times none is left that could finish.
                    let least = if work > 0.5 && overload < 3.0 {
                        0.8
                    } else {
                        0.85
                    };
                    assert!(
                        used >= least,
                        "{used:.2}: {groups}, {overload} times, {users} users"
                    );
                }
            }
        }
    }
}

#[test]
fn a_rate_limit_keeps_answering() {
    let [outcome] =
        Crowd::new("g max_starts_per_second=10", 1).run([Clients::of("g", 30.0).working(0.3)]);
    assert!(outcome.slots() >= 0.85 * 3.0, "{outcome:?}");
}

#[test]
fn a_higher_priority_is_answered_in_full_beside_a_flood() {
    for (groups, group) in [
        ("g hard=1", "g"),
        ("r hard=1 policy=query_priority; r.${USER}", "r.${USER}"),
    ] {
        let flood = Clients::of(group, 27.0).users(0..50);
        let urgent = Clients {
            priority: 50,
            per_second: 3.0,
            ..flood.clone()
        };
        let [flood, urgent] = Crowd::new(groups, 1).run([flood, urgent]);
        assert_eq!(urgent.answered, urgent.sent, "{groups}");
        assert!(
            flood.slots() + urgent.slots() >= 0.85,
            "{groups}: {flood:?}"
        );
    }
}

#[test]
fn siblings_keep_their_shares() {
    for policy in ["weighted_fair", "weighted"] {
        for patience in [1.0, FOR_EVER] {
            let groups = format!("r hard=8 policy={policy}; r.a weight=3; r.b weight=1");
            let b = Clients::of("r.b", if patience > 1.0 { 25.0 } else { 160.0 });
            let [a, b] =
                Crowd::new(&groups, 1).run([Clients::of("r.a", 90.0), b.waiting(patience)]);
            let (a, b) = (a.slots(), b.slots());
            assert!((5.5..6.3).contains(&a) && b >= 1.8, "{groups}: {a} and {b}");
        }
    }
}

#[test]
fn a_quiet_tenant_is_answered_beside_one_that_floods() {
    for policy in ["fair", "weighted_fair"] {
        let groups = format!("r hard=2 policy={policy}; r.${{USER}}");
        let tenant = |per_second, user| Clients::of("r.${USER}", per_second).users(user..user + 1);
        let [flood, quiet] = Crowd::new(&groups, 1).run([tenant(60.0, 0), tenant(3.0, 1)]);
        assert!(quiet.share_answered() >= 0.99, "{policy}: {quiet:?}");
        assert!(flood.slots() + quiet.slots() >= 1.7, "{policy}: {flood:?}");
    }
}

#[test]
fn clients_that_would_wait_longer_are_all_answered_soon_after_the_others_leave() {
    for policy in ["null", "fair", "weighted_fair", "query_priority"] {
        for (group, users) in [("r.g", 1), ("r.${USER}", 600)] {
            let groups = format!("r hard=1 policy={policy}; {group}");
            let clients = |per_second| Clients::of(group, per_second).users(0..users);
            let kinds = [
                clients(26.0),
                clients(2.0).waiting(5.0),
                clients(2.0).waiting(FOR_EVER),
            ];
            let [hasty, slower, patient] = Crowd::new(&groups, 1).run(kinds);
            for outcome in [&slower, &patient] {
                assert_eq!(outcome.answered, outcome.sent, "{groups}");
                assert!(outcome.longest_wait < 2.5, "{groups}: {outcome:?}");
            }
            assert!(
                hasty.slots() + slower.slots() + patient.slots() >= 0.85,
                "{groups}"
            );
        }
    }
}

#[test]
fn whatever_the_mix_of_patience_the_slots_are_well_used_and_nobody_who_stays_is_starved() {
    let seeds = std::env::var("WLM_TEST_SEEDS").map_or(30, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let (slots, policy) = (random.u32(1..5), POLICIES[random.usize(..POLICIES.len())]);
        let (group, users) = [("r.g", 1), ("r.${USER}", 5), ("r.${USER}", 300)][random.usize(..3)];
        let groups = format!("r hard={slots} policy={policy}; {group}");
        let (work, overload) = (0.05 + random.f64() * 0.1, 1.3 + random.f64() * 3.0);
        let mut kind = |load: f64| {
            let (patience, spread) = (0.6 + random.f64() * 3.0, random.f64().powi(3));
            Clients {
                work: work * 0.5..work * 1.5,
                patience: patience..patience * (1.0 + spread),
                ..Clients::of(group, load * f64::from(slots) / work).users(0..users)
            }
        };
        let kinds = [
            kind(overload * 0.7),
            kind(overload * 0.3),
            kind(0.1).waiting(FOR_EVER),
        ];
        let case = format!("seed {seed}: {groups}: {kinds:?}");
        let longest = kinds[0].patience.end.max(kinds[1].patience.end);
        let outcomes = Crowd::new(&groups, seed).run(kinds);
        let used = outcomes.iter().map(|it| it.slots()).sum::<f64>() / f64::from(slots);
        let patient = &outcomes[2];
        assert!(used >= 0.85, "{used:.2} in {case}");
        assert_eq!(patient.answered, patient.sent, "{case}");
        // A lottery promises nobody a time.
        let is_soon = patient.longest_wait < longest * 2.0 + 2.0;
        assert!(is_soon || policy == "weighted", "{patient:?} in {case}");
    }
}
