//! What one pattern did today and yesterday (UTC).

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Client;
use super::histogram::{Histogram, Stat};
use super::ledger::{Minute, add_days};
use super::senders::Senders;
use super::syntax::Syntax;
use crate::notation::micros;

const MINUTES_A_DAY: Minute = 24 * 60;

/// Times are in microseconds and memory is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// The wait in the queue and the execution together.
    ResponseTime,
    ExecutionTime,
    PeakMemory,
    ResultRows,
}

/// A statement that started, whether or not it ran to its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub queued: Duration,
    pub executed: Duration,
    /// `None` if it was never sampled.
    pub peak_memory: Option<u64>,
    pub rows: u64,
    pub killed: bool,
    pub syntax: Syntax,
}

/// A pattern's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Runs, the killed ones among them.
    pub count: u64,
    pub refusals: u64,
    pub kills: u64,
    /// Execution time.
    pub total_time: Duration,
    /// Execution time that counts half as much with each minute since: the pattern's weight now.
    pub recent_time: Duration,
}

/// Its JSON, down to the histograms' buckets and the clients, is part of the store's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// The minute up to which the figures have been aged.
    minute: Minute,
    /// In the order of [`Measure`].
    measures: [Histogram; 4],
    /// Today's, then yesterday's.
    refusals: [u64; 2],
    kills: [u64; 2],
    recent_micros: u64,
    senders: Senders,
}

impl History {
    pub fn record(&mut self, client: &Arc<Client>, run: Run) {
        let executed = micros(run.executed);
        let [response, execution, memory, rows] = &mut self.measures;
        response.record(micros(run.queued).saturating_add(executed));
        execution.record(executed);
        if let Some(bytes) = run.peak_memory {
            memory.record(bytes);
        }
        rows.record(run.rows);
        self.kills[0] = self.kills[0].saturating_add(run.killed.into());
        self.recent_micros = self.recent_micros.saturating_add(executed);
        self.senders.record(self.minute, client);
    }

    pub fn record_refusal(&mut self, client: &Arc<Client>) {
        self.refusals[0] = self.refusals[0].saturating_add(1);
        self.senders.record(self.minute, client);
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.age(other.minute);
        other.age(self.minute);
        for (own, more) in self.measures.iter_mut().zip(&other.measures) {
            own.absorb(more);
        }
        self.refusals = add_days(self.refusals, other.refusals);
        self.kills = add_days(self.kills, other.kills);
        self.recent_micros = self.recent_micros.saturating_add(other.recent_micros);
        self.senders.absorb(other.senders);
    }

    pub fn age(&mut self, now: Minute) {
        if now <= self.minute {
            return;
        }
        let halved = self.recent_micros.checked_shr(now - self.minute);
        self.recent_micros = halved.unwrap_or(0);
        let days = now / MINUTES_A_DAY - self.minute / MINUTES_A_DAY;
        for _ in 0..days.min(2) {
            self.measures.iter_mut().for_each(Histogram::turn_day);
            self.refusals = [0, self.refusals[0]];
            self.kills = [0, self.kills[0]];
            self.senders.turn_day();
        }
        self.minute = now;
    }

    pub fn figure(&mut self, measure: Measure, stat: Stat) -> Option<u64> {
        self.measures[measure as usize].read(stat)
    }

    pub fn summary(&self) -> Summary {
        let execution = &self.measures[Measure::ExecutionTime as usize];
        Summary {
            count: execution.count(),
            refusals: self.refusals[0].saturating_add(self.refusals[1]),
            kills: self.kills[0].saturating_add(self.kills[1]),
            total_time: Duration::from_micros(execution.sum()),
            recent_time: Duration::from_micros(self.recent_micros),
        }
    }

    pub fn count(&self) -> u64 {
        self.measures[Measure::ExecutionTime as usize].count()
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0 && self.refusals == [0, 0]
    }

    pub fn senders(&self) -> Vec<(Arc<Client>, u64)> {
        self.senders.counts()
    }

    pub fn heap_bytes(&self) -> usize {
        let measures = self.measures.iter().map(Histogram::heap_bytes);
        measures.sum::<usize>() + self.senders.heap_bytes()
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        serde_json::to_vec(self).ok()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut history: Self = serde_json::from_slice(bytes).ok()?;
        history.senders.measure();
        let is_sound = history.measures.iter().all(Histogram::is_sound);
        is_sound.then_some(history)
    }
}
