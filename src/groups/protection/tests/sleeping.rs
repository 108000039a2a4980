//! Telling the long queries that load nothing from those that do.

use crate::groups::protection::sleep::{Sighting, Sleep, Sleepers, sleeps_as_a_rule};
use crate::groups::tests::world::ms;
use crate::workload::Pace;

/// A sample every 100 ms: `z` is asleep, and `b` busy.
fn run(samples: &str, pace: &mut Pace) -> Sleep {
    let (mut sleep, mut busy) = (Sleep::Promised, ms(0));
    for is_sleeping in samples.chars().map(|it| it == 'z') {
        busy += ms(if is_sleeping { 0 } else { 100 });
        sleep.see(Sighting { is_sleeping, busy }, ms(100), pace);
    }
    sleep.end(pace);
    sleep
}

#[test]
fn a_run_is_asleep_until_it_has_been_busy_for_long() {
    for (samples, state, record) in [
        ("", Sleep::Promised, None),
        ("zz", Sleep::Asleep, Some(true)),
        ("zzb", Sleep::Slept, Some(true)),
        ("zzbb", Sleep::Loaded, Some(false)),
        ("zbzz", Sleep::Loaded, Some(false)),
        ("bzz", Sleep::Loaded, Some(false)),
    ] {
        let mut pace = Pace::default();
        assert_eq!(run(samples, &mut pace), state, "{samples}");
        assert_eq!(sleeps_as_a_rule(&pace), record, "{samples}");
    }
}

#[test]
fn a_pattern_that_loads_the_server_after_its_sleep_keeps_its_slot_until_it_has_mended() {
    let mut pace = Pace::default();
    run("zzbb", &mut pace);
    let next = [(); 4].map(|()| run("zz", &mut pace));
    assert_eq!(
        next,
        [Sleep::Slept, Sleep::Slept, Sleep::Slept, Sleep::Asleep]
    );
}

#[test]
fn a_record_vouches_for_four_runs_or_for_as_many_as_are_asleep() {
    let starts = |record, asleep| {
        let mut sleepers = Sleepers::default();
        (0..asleep).for_each(|_| sleepers.count(1, Sleep::Asleep));
        sleepers.count(2, Sleep::Loaded);
        let mut starts = 0;
        while sleepers.vouch_for(1, record) {
            sleepers.count(1, Sleep::Promised);
            starts += 1;
        }
        starts
    };
    assert_eq!([starts(Some(true), 0), starts(Some(true), 9)], [4, 9]);
    assert_eq!(
        [starts(None, 0), starts(None, 1), starts(Some(false), 9)],
        [0, 4, 0]
    );
}
