//! What protection promises to ordinary workloads, on modelled servers of 2, 16 and 64 cores.

use std::cell::Cell;
use std::time::Duration;

use super::server::{Job, Outcome, Server, on_each_size};

const FOR_EVER: f64 = 1e6;

/// A pool of 20 with 50 requests a second, for each two cores. After a while one in five is `slow`.
fn deploy(server: &mut Server, slow: impl Fn(&mut fastrand::Rng) -> Job + 'static) -> Outcome {
    let scale = (server.cores / 2.0).min(8.0);
    let app = server.connect(20 * scale as usize, Some(50.0 * scale), |_| Job::CHEAP);
    server.run(3);
    let sent = Cell::new(0);
    server.rewrite(app, move |random| {
        if sent.replace(sent.get() + 1) % 5 == 0 {
            slow(random)
        } else {
            Job::CHEAP
        }
    });
    server.run(20)
}

fn ad_hoc(cpu: f64) -> impl Fn(&mut fastrand::Rng) -> Job {
    move |random| Job {
        pattern: random.i64(100..),
        ..Job::report(cpu)
    }
}

/// Keeps the lane full, and at one slot.
fn jam(server: &mut Server) {
    server.hard_limit = 1;
    server.flood();
    server.run(6);
}

#[test]
fn slow_statements_that_do_not_load_the_server_get_room_at_once() {
    for (busy, spread) in [(0.0, 0.0), (0.0, 1.0), (0.5, 0.0)] {
        on_each_size(busy, |server| {
            let outcome = deploy(server, move |random| Job {
                idle: 1.0 + spread * (random.f64() - 0.5),
                ..Job::report(0.0)
            });
            let (cheap, slow) = (outcome.of("cheap"), outcome.of("report"));
            assert_eq!(
                (cheap.failed, slow.failed, slow.refused),
                (0, 0, 0),
                "{outcome:?}"
            );
        });
    }
}

#[test]
fn such_statements_are_not_blamed_when_short_ones_slow_down() {
    on_each_size(0.5, |server| {
        deploy(server, |_| Job {
            idle: 1.0,
            ..Job::report(0.0)
        });
        server.short_cost = 1.5;
        server.run(5);
        let outcome = server.run(10);
        assert_eq!(outcome.of("report").refused, 0, "{outcome:?}");
    });
}

/// Waits for 0.2 to 1.4 s, and loads nothing.
fn call(random: &mut fastrand::Rng) -> Job {
    Job {
        kind: "call",
        pattern: random.i64(30..33),
        wait: 0.2 + 1.2 * random.f64(),
        ..Job::report(0.0)
    }
}

#[track_caller]
fn assert_no_call_lost(outcome: &Outcome) {
    let (cheap, calls) = (outcome.of("cheap"), outcome.of("call"));
    assert_eq!(
        (cheap.failed, calls.failed, calls.refused),
        (0, 0, 0),
        "{outcome:?}"
    );
}

#[test]
fn calls_that_wait_are_not_blamed_while_the_speed_of_a_full_server_wanders() {
    for patterns in [30..33, 100..i64::MAX] {
        on_each_size(1.0, |server| {
            server.wander = 1.5;
            let patterns = patterns.clone();
            assert_no_call_lost(&deploy(server, move |random| Job {
                pattern: random.i64(patterns.clone()),
                ..call(random)
            }));
        });
    }
}

#[test]
fn calls_that_wait_do_not_queue_behind_a_flood_and_do_not_let_it_grow() {
    on_each_size(0.75, |server| {
        server.flood();
        server.run(10);
        assert_no_call_lost(&deploy(server, call));
        let outcome = server.run(60);
        assert_no_call_lost(&outcome);
        assert!(
            outcome.short_speed >= 0.75 && outcome.of("report").done > 0,
            "{outcome:?}"
        );
    });
}

#[test]
fn calls_that_turn_heavy_or_load_the_server_after_their_wait_are_held() {
    for keeps_waiting in [false, true] {
        on_each_size(0.75, |server| {
            let callers = server.connect(64.max(4 * server.cores as usize), Some(4.0), call);
            server.run(10);
            server.rewrite(callers, move |random| {
                let call = call(random);
                let wait = if keeps_waiting { call.wait } else { 0.0 };
                Job {
                    pattern: 30,
                    cpu: 0.5,
                    wait,
                    ..call
                }
            });
            server.clients[callers].rate = None;
            // Those that wait first show what they are only once they have all started.
            server.run(if keeps_waiting { 20 } else { 4 });
            let outcome = server.run(60);
            assert!(
                outcome.short_speed >= 0.75 && outcome.of("call").done > 0,
                "{outcome:?}"
            );
        });
    }
}

#[test]
fn scans_that_overload_the_server_leave_half_of_the_pool_to_checkout() {
    on_each_size(0.0, |server| {
        let cpu = (server.cores / 16.0).max(1.0);
        let outcome = deploy(server, move |_| Job::report(cpu));
        let (cheap, scans) = (outcome.of("cheap"), outcome.of("report"));
        assert!(
            cheap.failed == 0 && scans.refused > 0 && outcome.spare_used > 0.7,
            "{outcome:?}"
        );
    });
}

#[test]
fn a_small_pool_that_scans_have_filled_is_still_a_pool() {
    on_each_size(0.0, |server| {
        let app = server.connect(8, Some(30.0), |_| Job::CHEAP);
        server.run(3);
        let report = Job::report(0.25 * server.cores);
        (0..8).for_each(|_| server.send(app, report));
        let scan = ad_hoc(0.5 * server.cores);
        server.hard_limit = 2;
        server.rewrite(app, move |random| {
            if random.u8(..3) == 0 {
                scan(random)
            } else {
                Job::CHEAP
            }
        });
        server.run(3);
        let outcome = server.run(20);
        assert_eq!(outcome.of("cheap").failed, 0, "{outcome:?}");
    });
}

#[test]
fn a_dashboards_reports_wait_and_none_is_refused() {
    on_each_size(0.75, |server| {
        let size = 4 * server.cores as usize;
        let bi = server.connect(size, Some(0.0), |_| Job::CHEAP);
        for _ in 0..2 {
            (0..3 * size).for_each(|_| server.send(bi, Job::CHEAP));
            server.run(1);
            (0..size).for_each(|_| server.send(bi, Job::report(1.0)));
            let reports = server.run(25).of("report");
            assert_eq!((reports.done, reports.refused), (size as u32, 0));
            assert!(reports.longest_wait > Duration::from_secs(2), "{reports:?}");
        }
    });
}

#[test]
fn reports_that_each_follow_a_lookup_are_no_pool() {
    on_each_size(0.75, |server| {
        let size = 8 * server.cores as usize;
        let bi = server.connect(size, Some(0.0), |_| Job::CHEAP);
        (0..size).for_each(|_| server.send(bi, Job::CHEAP));
        server.run(1);
        server.rewrite(bi, |_| Job::report(0.3));
        server.clients[bi].looks_up_first = true;
        server.clients[bi].rate = None;
        assert_eq!(server.run(30).of("report").refused, 0);
    });
}

#[test]
fn reports_alone_stop_at_the_knee_and_give_way_when_short_load_starts() {
    for spread in [0.05, 1.0] {
        on_each_size(0.0, |server| {
            let size = 32.max(4 * server.cores as usize);
            server.connect(size, None, move |random| {
                Job::report(1.0 + spread * (random.f64() - 0.5))
            });
            server.run(20);
            let alone = server.run(6);
            let most = 1.5 * server.cores + 1.0;
            assert!(
                alone.spare_used > 0.9 && alone.most_running as f64 <= most,
                "{alone:?}"
            );
            server.short_load = server.cores;
            let beside_one = server.cores / (server.cores + 1.0);
            let outcome = server.run(8);
            // What is left of a report for each core has yet to run, where one report costs next to nothing.
            let share = if server.cores > 2.0 { 0.85 } else { 0.9 };
            assert!(outcome.short_speed >= share * beside_one, "{outcome:?}");
        });
    }
}

#[test]
fn at_most_four_runs_of_a_pattern_that_turns_heavy_escape() {
    for (rate, cpu) in [(2400.0, FOR_EVER), (2.0, FOR_EVER), (20.0, 1.0)] {
        on_each_size(0.25, |server| {
            server.hard_limit = 1;
            let app = server.connect(24, Some(50.0), |_| Job::CHEAP);
            server.run(4);
            server.rewrite(app, move |_| Job { cpu, ..Job::CHEAP });
            server.clients[app].rate = Some(rate);
            let outcome = server.run(30);
            assert!(outcome.most_running <= 1 + 4, "{outcome:?}");
            assert!(cpu == FOR_EVER || server.run(20).most_running <= 2);
        });
    }
}

#[test]
fn at_most_four_ad_hoc_reports_of_trusted_sessions_escape_and_new_cheap_patterns_go_on() {
    on_each_size(0.25, |server| {
        server.hard_limit = 1;
        let [analysts, app] = [24, 4].map(|size| server.connect(size, Some(100.0), |_| Job::CHEAP));
        server.run(4);
        server.rewrite(analysts, ad_hoc(FOR_EVER));
        server.clients[analysts].rate = None;
        assert!(server.run(60).most_running <= 1 + 4);
        server.rewrite(app, |random| Job {
            pattern: random.i64(100..),
            ..Job::CHEAP
        });
        server.clients[app].rate = Some(20.0);
        assert!(server.run(5).of("cheap").done >= 99);
    });
}

#[test]
fn a_pattern_whose_only_run_was_slow_gets_another_trial() {
    on_each_size(0.25, |server| {
        let app = server.connect(4, Some(0.0), |_| Job::CHEAP);
        server.send(
            app,
            Job {
                idle: 0.5,
                ..Job::CHEAP
            },
        );
        server.run(1);
        server.hard_limit = 1;
        server.connect(32, None, ad_hoc(FOR_EVER));
        server.run(1);
        server.send(app, Job::CHEAP);
        assert_eq!(server.run(3).of("cheap").done, 1);
    });
}

#[test]
fn cheap_runs_go_on_after_all_were_slow_for_a_second() {
    for is_frozen in [true, false] {
        on_each_size(0.25, |server| {
            let cheap = |random: &mut fastrand::Rng| Job {
                pattern: random.i64(20..25),
                ..Job::CHEAP
            };
            let app = server.connect(16, None, cheap);
            let usual = server.run(2).of("cheap").done / 2;
            jam(server);
            server.is_frozen = is_frozen;
            if !is_frozen {
                server.rewrite(app, move |random| Job {
                    idle: 0.25,
                    ..cheap(random)
                });
            }
            server.run(1);
            server.is_frozen = false;
            server.rewrite(app, cheap);
            let [first, second] = [(); 2].map(|()| server.run(1).of("cheap"));
            assert!(
                first.done >= usual / 3 && second.done >= usual * 9 / 10,
                "{usual} {first:?} {second:?}"
            );
            assert_eq!(first.refused + second.refused, 0);
        });
    }
}

#[test]
fn one_slow_tenant_in_ten_waits_and_the_others_do_not() {
    on_each_size(0.25, |server| {
        jam(server);
        server.run(20);
        server.connect(20, Some(50.0), |random| match random.u64(..10) {
            7 => Job {
                kind: "slow",
                literal: 7,
                cpu: 1.0,
                ..Job::CHEAP
            },
            literal => Job {
                literal,
                ..Job::CHEAP
            },
        });
        for second in 0..20 {
            let outcome = server.run(1);
            let cheap = outcome.of("cheap");
            assert!(outcome.most_running <= 1 + 4, "{second}: {outcome:?}");
            assert!(
                second < 4 || (cheap.done >= 35 && cheap.failed + cheap.refused == 0),
                "{second}: {outcome:?}"
            );
        }
    });
}

#[test]
fn the_lane_starts_short_work_first_and_starves_nobody() {
    for (size, rate) in [(4, Some(1.0)), (8, None)] {
        on_each_size(0.0, |server| {
            jam(server);
            server.connect(size, rate, |_| Job {
                kind: "checkout",
                pattern: 20,
                ..Job::report(0.15)
            });
            server.run(20);
            let outcome = server.run(30);
            let (checkouts, reports) = (outcome.of("checkout"), outcome.of("report"));
            let longest = Duration::from_secs(if rate.is_some() { 2 } else { 5 });
            assert!(
                checkouts.done >= 28 && checkouts.longest_wait < longest && reports.done >= 12,
                "{outcome:?}"
            );
        });
    }
}
