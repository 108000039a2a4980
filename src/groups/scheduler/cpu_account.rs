//! The limits on a group's CPU time.

use std::time::{Duration, Instant};

use crate::groups::Settings;
use crate::notation::LONGEST;

/// CPU time used and not yet drained. All in nanoseconds, and exact, so that the moment which
/// `falls_below` names is the very first at which `balance` agrees.
#[derive(Clone, Copy, Debug)]
pub(super) struct CpuAccount {
    soft: Option<u128>,
    hard: u128,
    period: u128,
    owed: u128,
    since: Instant,
}

impl CpuAccount {
    /// An account for `settings`, if they limit CPU, that takes over the balance of `old`.
    pub fn new(settings: &Settings, old: Option<Self>, now: Instant) -> Option<Self> {
        Some(Self {
            soft: settings.soft_cpu_limit.map(|soft| soft.as_nanos()),
            hard: settings.hard_cpu_limit?.as_nanos(),
            period: settings.cpu_quota_period?.as_nanos(),
            owed: old.map_or(0, |old| old.owed_at(now)),
            since: now,
        })
    }

    pub fn charge(&mut self, now: Instant, cpu: Duration) {
        self.owed = (self.owed_at(now) + cpu.as_nanos()).min(LONGEST.as_nanos());
        self.since = now;
    }

    pub fn balance(&self, now: Instant) -> Duration {
        nanos(self.owed_at(now))
    }

    fn owed_at(&self, now: Instant) -> u128 {
        self.owed
            .saturating_sub((now - self.since).as_nanos() * self.hard / self.period)
    }

    /// How many of `slots` may be in use now.
    pub fn slots(&self, slots: u32, now: Instant) -> u32 {
        let owed = self.owed_at(now);
        match self.soft {
            _ if owed >= self.hard || slots == 0 => 0,
            Some(soft) if owed >= soft => {
                let share = u128::from(slots) * (self.hard - owed) / (self.hard - soft);
                (share as u32).min(slots - 1).max(1)
            }
            _ => slots,
        }
    }

    /// When `self.slots(slots, _)` will exceed `running`, which is less than `slots`.
    pub fn allows_more_at(&self, slots: u32, running: u32) -> Option<Instant> {
        let (slots, wanted) = (u128::from(slots), u128::from(running) + 1);
        self.falls_below(match self.soft {
            Some(soft) if wanted > 1 && wanted < slots => {
                (self.hard + 1 - (wanted * (self.hard - soft)).div_ceil(slots)).min(self.hard)
            }
            Some(soft) if wanted > 1 => soft,
            _ => self.hard,
        })
    }

    pub fn paid_off_at(&self) -> Option<Instant> {
        self.falls_below(1)
    }

    fn falls_below(&self, level: u128) -> Option<Instant> {
        match (self.owed + 1).saturating_sub(level) {
            0 => Some(self.since),
            _ if level == 0 || self.hard == 0 => None,
            excess => Some(self.since + nanos((excess * self.period).div_ceil(self.hard))),
        }
    }
}

fn nanos(nanos: u128) -> Duration {
    Duration::from_nanos(nanos.min(LONGEST.as_nanos()) as u64)
}
