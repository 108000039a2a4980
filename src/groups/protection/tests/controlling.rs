//! The adaptive limit on modelled servers of 2, 16 and 64 cores.

use super::server::{Job, Outcome, on_each_size};

/// Short statements keep three quarters of their speed, and long ones get most of what is left.
#[track_caller]
fn assert_balanced(outcome: Outcome) {
    assert!(
        outcome.short_speed >= 0.75 && outcome.spare_used >= 0.75,
        "{outcome:?}"
    );
}

#[test]
fn a_sudden_flood_gets_the_spare_cores_and_no_more() {
    for busy in [0.25, 0.75] {
        on_each_size(busy, |server| {
            server.flood();
            let onset = server.run(10);
            assert!(onset.short_speed >= 0.75, "{onset:?}");
            assert_balanced(server.run(60));
        });
    }
}

#[test]
fn the_limit_does_not_creep_up_in_a_long_flood() {
    on_each_size(0.75, |server| {
        server.flood();
        server.run(300);
        assert_balanced(server.run(120));
    });
}

#[test]
fn a_flood_that_builds_up_slowly_is_held_too() {
    on_each_size(0.5, |server| {
        let reporters = server.flood();
        let ramp = server.run_with(120, |server, done| {
            server.clients[reporters].size = (done * 3.0 * server.cores) as usize
        });
        assert!(ramp.short_speed >= 0.8, "{ramp:?}");
        assert_balanced(server.run(30));
    });
}

#[test]
fn the_lane_yields_when_short_load_steps_up_and_grows_back_when_it_steps_down() {
    on_each_size(0.25, |server| {
        server.flood();
        server.run(30);
        server.short_load = 0.75 * server.cores;
        server.run(5);
        assert_balanced(server.run(20));
        server.short_load = 0.25 * server.cores;
        server.run(40);
        assert_balanced(server.run(20));
    });
}

#[test]
fn the_lane_follows_a_ramp_of_short_load() {
    on_each_size(0.2, |server| {
        server.flood();
        server.run(20);
        assert_balanced(server.run_with(90, |server, done| {
            server.short_load = (0.2 + 0.6 * done) * server.cores
        }));
    });
}

#[test]
fn long_statements_keep_finishing_when_short_ones_alone_overload_the_server() {
    on_each_size(0.5, |server| {
        server.flood();
        server.run(20);
        server.short_load = 3.0 * server.cores;
        server.run(10);
        let outcome = server.run(120);
        assert!(
            outcome.short_speed >= 0.75 && outcome.spare_used > 0.2,
            "{outcome:?}"
        );
    });
}

#[test]
fn with_no_short_statements_long_ones_get_the_whole_server() {
    on_each_size(0.0, |server| {
        server.flood();
        server.run(20);
        let outcome = server.run(10);
        assert!(outcome.spare_used >= 0.95, "{outcome:?}");
    });
}

#[test]
fn a_trickle_of_short_statements_does_not_keep_the_server_idle() {
    on_each_size(0.0, |server| {
        server.connect(1, Some(1.0), |_| Job::CHEAP);
        server.run(60);
        server.flood();
        server.run(60);
        let outcome = server.run(60);
        assert!(outcome.spare_used >= 0.9, "{outcome:?}");
    });
}

#[test]
fn short_statements_that_have_only_known_the_flood_are_protected() {
    on_each_size(0.0, |server| {
        server.flood();
        server.run(20);
        server.short_load = 0.75 * server.cores;
        server.run(40);
        assert_balanced(server.run(60));
    });
}

#[test]
fn a_limit_won_at_night_is_not_there_for_the_next_flood() {
    on_each_size(0.0, |server| {
        let reporters = server.flood();
        server.run(20);
        server.clients[reporters].size = 0;
        server.run(30);
        assert_eq!(server.limit, 1);
    });
}

#[test]
fn a_shift_towards_dearer_patterns_is_not_a_slowdown() {
    on_each_size(0.5, |server| {
        server.flood();
        server.run(20);
        server.dear_share = 0.9;
        assert_balanced(server.run(15));
    });
}

#[test]
fn the_lane_recovers_when_short_statements_slow_down_for_reasons_of_their_own() {
    on_each_size(0.25, |server| {
        server.flood();
        server.run(20);
        server.short_cost = 2.0;
        server.run(120);
        assert_balanced(server.run(30));
    });
}

#[test]
fn long_statements_do_not_pile_up_behind_a_lock() {
    on_each_size(0.5, |server| {
        let reporters = server.flood();
        server.clients[reporters].size = 1;
        server.run(5);
        server.clients[reporters].size = 0;
        server.run(5);
        server.is_locked = true;
        server.clients[reporters].size = 32;
        assert_eq!(server.run(60).most_running, 2);
    });
}
