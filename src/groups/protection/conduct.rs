//! What one session has sent lately.

use std::time::Instant;

/// After this many short queries in a row, a session is not taken for one that sends a flood.
const TRUSTED_STREAK: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Conduct {
    /// A bit for each of its last `runs` queries, the latest lowest, set if the query was long.
    long_runs: u32,
    runs: u32,
    last_short: Option<Instant>,
    /// A bit for each beat of the gauge up to `beat`, set if a short query ended in it.
    beats: u32,
    beat: u32,
    was_refused: bool,
}

impl Conduct {
    pub(super) fn note(&mut self, now: Instant, beat: u32, was_long: bool) {
        if !was_long {
            // Clients that look something up before each report are paced by the lane itself.
            let is_unprompted = self.long_runs & 1 == 0;
            (self.beats, self.beat) = (self.beats_until(beat) | u32::from(is_unprompted), beat);
            self.last_short = Some(now);
        }
        self.long_runs = self.long_runs << 1 | u32::from(was_long);
        self.runs = (self.runs + 1).min(u32::BITS);
    }

    /// A long query of its has been refused, and so has left no run to count.
    pub fn note_refusal(&mut self) {
        self.was_refused = true;
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.long_runs.trailing_zeros().min(self.runs) >= TRUSTED_STREAK
    }

    /// Whether its last query was short, and ended after `time`.
    pub(super) fn has_been_short_since(&self, time: Instant) -> bool {
        self.long_runs & 1 == 0 && self.last_short > Some(time)
    }

    pub fn carries_short(&self) -> bool {
        self.long_runs.count_ones() < self.runs
    }

    pub(super) fn carries_long(&self) -> bool {
        self.long_runs != 0 || self.was_refused
    }

    /// The beats in which a short query ended, with `beat` lowest.
    pub(super) fn beats_until(&self, beat: u32) -> u32 {
        self.beats.unbounded_shl(beat.saturating_sub(self.beat))
    }
}
