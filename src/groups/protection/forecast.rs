//! What a pattern's last runs say of its next.
//!
//! A pattern that is short as a rule answers for itself, and needs no trial: whatever other
//! patterns have done, its runs start, but only so many at a time before one has ended.

use std::time::{Duration, Instant};

use super::suspects::Traits;
use crate::workload::{Measure, Pace, Pattern, Stat, Trouble};

/// How many runs of one pattern may be running past the lane's limit, or be about to.
pub(super) const ESCAPES: u32 = 4;
/// How many runs it takes to be short as a rule.
const RULE: u32 = 4;
/// For so long, the long runs of a pattern that is short as a rule pass for a stall of the server.
const STALL: Duration = Duration::from_secs(2);
/// After that it is probed ever more seldom, but at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long after its only run a pattern gets another trial. That run may have met a cold cache.
const RETRIAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Forecast {
    Short,
    /// Short as far as is known, but enough of its runs have yet to prove it.
    Deferred,
    /// Never seen.
    New,
    /// With runs of both kinds, or with one long run.
    Uncertain,
    Long,
}

/// What a forecast needs to know of the run itself, each asked only if it matters.
pub(super) trait Run {
    fn traits(&self) -> &Traits;
    /// Whether its session has had a short run since then, and no long one after it.
    fn has_been_short_since(&self, time: Instant) -> bool;
}

fn is_mostly_short(pace: &Pace) -> bool {
    pace.long_runs.count_ones() * 4 <= pace.runs
}

fn has_short_run(pace: &Pace) -> bool {
    pace.long_runs.count_ones() < pace.runs
}

fn push(pace: &mut Pace, is_long: bool) {
    pace.long_runs = pace.long_runs << 1 | u32::from(is_long);
    pace.runs = (pace.runs + 1).min(u32::BITS);
}

/// By the record alone, without regard to the runs that are under way.
fn by_record(pace: &Pace, now: Instant) -> Forecast {
    match pace.trouble.as_deref().filter(|it| it.strikes > 0) {
        None if pace.runs == 0 => Forecast::New,
        None if is_mostly_short(pace) => Forecast::Short,
        None => Forecast::Uncertain,
        Some(it) if it.was_short && it.span() < STALL => Forecast::Deferred,
        Some(it) if it.strikes > 1 => Forecast::Long,
        Some(it) if has_short_run(pace) || now >= it.last_seen + RETRIAL => Forecast::Uncertain,
        Some(_) => Forecast::Long,
    }
}

/// `pace` is that of `pattern`. Its saved history stands in for runs from before a restart.
pub(super) fn recall(pace: &mut Pace, pattern: &Pattern, now: Instant, long: Duration) {
    if pace.runs > 0 {
        return;
    }
    let Some(median) = pattern.figure(Measure::ExecutionTime, Stat::P50) else {
        return;
    };
    let (median, runs) = (
        Duration::from_micros(median),
        pattern.count().clamp(1, RULE.into()) as u32,
    );
    (0..runs).for_each(|_| push(pace, median >= long));
    if median >= long {
        pace.long_time = median.as_secs_f32();
        pace.trouble = Some(Box::new(Trouble {
            strikes: runs,
            ..Trouble::new(now)
        }));
    }
}

pub(super) fn of_pattern(pattern: &Pattern, now: Instant, long: Duration) -> Forecast {
    let mut pace = pattern.pace();
    recall(&mut pace, pattern, now, long);
    by_record(&pace, now)
}

/// Whether the pattern's record sends its runs to the lane.
pub fn is_known_long(pattern: &Pattern, now: Instant, long: Duration) -> bool {
    of_pattern(pattern, now, long) == Forecast::Long
}

/// `may_block` is for writes: they pile up behind a row lock, and must not hold back others then.
pub(super) fn forecast(pace: &Pace, now: Instant, may_block: bool, run: &impl Run) -> Forecast {
    let window = if may_block {
        u32::MAX
    } else {
        ESCAPES.max(2 * pace.most_unproven)
    };
    let within = |room| {
        if pace.unproven < room {
            Forecast::Short
        } else {
            Forecast::Deferred
        }
    };
    let record = by_record(pace, now);
    let Some(trouble) = pace.trouble.as_deref() else {
        return if record == Forecast::Short {
            within(window)
        } else {
            record
        };
    };
    let suspects = &trouble.suspects[..];
    if !suspects.is_empty() && run.traits().are_known_long(suspects) {
        return Forecast::Long;
    }
    let spare = ESCAPES.saturating_sub(trouble.escaped);
    match record {
        Forecast::Short if !suspects.is_empty() && run.traits().are_suspect(suspects) => {
            match spare {
                0 => Forecast::Long,
                _ => within(spare),
            }
        }
        Forecast::Short
            if trouble.escaped == 0 || run.has_been_short_since(trouble.escaped_since) =>
        {
            within(window)
        }
        Forecast::Short if spare == 0 => Forecast::Deferred,
        Forecast::Short => within(window - trouble.escaped),
        Forecast::Uncertain if trouble.escaped > 0 && pace.unproven >= spare => Forecast::Long,
        _ if trouble.strikes == 0 || !trouble.was_short => record,
        Forecast::Deferred => within(spare),
        // The wait for the next probe is a quarter of the trouble so far.
        _ if now < trouble.struck_at + (trouble.span() / 4).min(LONGEST_PAUSE) => record,
        _ if pace.unproven < spare.min(1) => Forecast::Short,
        _ => Forecast::Long,
    }
}

/// Notes that a run has turned out long.
pub(super) fn note_long(
    pace: &mut Pace,
    now: Instant,
    arrived: Instant,
    started: Instant,
    run: &impl Run,
) {
    let mut trouble = pace
        .trouble
        .take()
        .unwrap_or_else(|| Box::new(Trouble::new(now)));
    let mut is_explained = false;
    if has_short_run(pace) || pace.runs == 0 {
        run.traits().blame(&mut trouble.suspects, now, arrived);
        is_explained = run.traits().are_known_long(&trouble.suspects);
    }
    if !is_explained {
        if trouble.strikes == 0 {
            trouble.since = now;
            trouble.was_short = pace.runs >= RULE && is_mostly_short(pace);
        }
        if trouble.strikes == 0 || started >= trouble.struck_at {
            // A stall, however many runs it catches, is one blot on the record.
            if trouble.strikes == 0 || !trouble.was_short || trouble.span() >= STALL {
                push(pace, true);
            }
            trouble.strikes = trouble.strikes.saturating_add(1);
        }
        trouble.struck_at = now;
    }
    pace.trouble = Some(trouble);
}

/// Notes how long a long run has taken so far, or in all.
pub(super) fn note_long_time(pace: &mut Pace, now: Instant, worked: Duration, has_ended: bool) {
    let (worked, before) = (worked.as_secs_f32(), pace.long_time);
    pace.long_time = if has_ended {
        worked.max(worked.midpoint(before))
    } else {
        worked.max(before)
    };
    if let Some(trouble) = &mut pace.trouble {
        trouble.last_seen = now;
    }
}

/// `run` is `None` for a statement that was only a part of a short packet.
pub(super) fn note_short(pace: &mut Pace, now: Instant, run: Option<&impl Run>) {
    push(pace, false);
    let Some(trouble) = &mut pace.trouble else {
        return;
    };
    trouble.strikes = 0;
    if let Some(run) = run.filter(|_| !trouble.suspects.is_empty()) {
        run.traits().clear(&mut trouble.suspects, now);
    }
    if trouble.suspects.is_empty() && trouble.escaped == 0 {
        pace.trouble = None;
    }
}
