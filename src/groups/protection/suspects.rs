//! Finds what makes only some runs of a pattern long: a literal, such as a large tenant's id, or
//! failing that the session. Only hashes are kept, and only in memory.

use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::sql::{Dialect, literals};
use crate::workload::Suspect;

/// How much of a statement is read for literals, and how many are taken.
const TEXT: usize = 4096;
const LITERALS: usize = 16;
const SUSPECTS: usize = 64;
/// How long a suspect is remembered after its last long run.
const MEMORY: Duration = Duration::from_secs(30);
const CONFIRMED_MEMORY: Duration = Duration::from_secs(600);

/// What can tell one run of a pattern from another.
#[derive(Debug)]
pub(super) struct Traits {
    literals: Vec<u64>,
    session: u64,
}

impl Traits {
    pub fn of(session: u32, sql: &[u8], dialect: Dialect) -> Self {
        let literals = literals(&sql[..sql.len().min(TEXT)], dialect).take(LITERALS);
        let hash = |(literal, position)| xxh3_64_with_seed(literal, position);
        Self {
            literals: literals.zip(0..).map(hash).collect(),
            session: session.into(),
        }
    }

    fn has(&self, suspect: &Suspect) -> bool {
        self.session == suspect.hash || self.literals.contains(&suspect.hash)
    }

    /// Whether one of these is known to make a run long.
    pub fn are_known_long(&self, suspects: &[Suspect]) -> bool {
        suspects.iter().any(|it| it.is_confirmed && self.has(it))
    }

    /// Whether one of the literals has been in a long run, while runs without it were short.
    pub fn are_suspect(&self, suspects: &[Suspect]) -> bool {
        let mut singled_out = suspects.iter().filter(|it| it.singled_out.is_some());
        singled_out.any(|it| self.literals.contains(&it.hash))
    }

    /// Notes a long run. A stall makes all runs long, so a suspect is confirmed only by a run that
    /// arrived after others had been short again.
    pub fn blame(&self, suspects: &mut Vec<Suspect>, now: Instant, arrived: Instant) {
        for hashes in [&self.literals[..], &[self.session]] {
            if self.are_known_long(suspects) {
                break;
            }
            for &hash in hashes {
                match suspects.iter_mut().find(|it| it.hash == hash) {
                    Some(it) => it.is_confirmed = it.singled_out.is_some_and(|at| at <= arrived),
                    None => suspects.push(Suspect {
                        hash,
                        last_seen: now,
                        singled_out: None,
                        is_confirmed: false,
                    }),
                }
            }
        }
        for suspect in suspects.iter_mut().filter(|it| self.has(it)) {
            suspect.last_seen = now;
        }
        if suspects.len() > SUSPECTS {
            suspects.sort_by_key(|it| std::cmp::Reverse((it.is_confirmed, it.last_seen)));
            suspects.truncate(SUSPECTS);
        }
    }

    /// Notes a short run.
    pub fn clear(&self, suspects: &mut Vec<Suspect>, now: Instant) {
        suspects.retain_mut(|it| {
            it.singled_out.get_or_insert(now);
            let memory = if it.is_confirmed {
                CONFIRMED_MEMORY
            } else {
                MEMORY
            };
            now < it.last_seen + memory && !self.has(it)
        });
    }
}
