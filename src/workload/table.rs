//! The table of patterns, bounded in bytes.

use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::eviction::Eviction;
use super::ledger::Ledger;
use super::{Client, Pattern, Record, Run, Syntax};
use crate::sql::{self, PatternHash};

/// Many, so that a shard which doubles holds its readers up for microseconds only.
const SHARDS: usize = 256;

/// The most eviction steps that one lookup does for the table.
const STEPS: usize = 32;

const LONG_RUN: Duration = Duration::from_millis(100);

pub struct Patterns {
    map: DashMap<u64, Arc<Pattern>, BuildHasherDefault<Prehashed>>,
    /// Keeps clients from choosing where their patterns land in the map.
    seed: u64,
    eviction: Mutex<Eviction>,
    ledger: Arc<Ledger>,
    /// Eviction starts here, a little below the limit, since it may take many lookups to get
    /// through a long run of useful patterns.
    high_water: usize,
}

impl Patterns {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            map: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
            seed: fastrand::u64(..),
            eviction: Mutex::new(Eviction::new(max_bytes)),
            ledger: Arc::new(Ledger::new()),
            high_water: max_bytes - max_bytes / STEPS,
        }
    }

    /// Finds or adds a pattern. `database` is empty if the session has none.
    pub fn get(&self, database: &str, hash: PatternHash, text: &[u8]) -> Arc<Pattern> {
        let create = || Pattern::new(&self.ledger, database, hash, text);
        let found = self.map.get(&self.key(database, hash));
        let mut pattern = found
            .map(|entry| Arc::clone(&entry))
            .unwrap_or_else(|| self.insert(create()));
        if !pattern.accepts(database, text) {
            // Another pattern has this hash. Its shape must not stand in for this one's.
            pattern = Arc::new(create());
            pattern.retire();
            pattern.accepts(database, text);
        }
        // Histories grow too, so known patterns help, but they never wait to.
        if self.is_full()
            && let Some(mut eviction) = self.eviction.try_lock()
        {
            self.evict(&mut eviction);
        }
        pattern
    }

    /// A pattern that was dropped in the course of a long run comes back with it. A syntax error
    /// counts under a pattern without names.
    pub fn record(&self, pattern: &Pattern, now: Instant, client: &Arc<Client>, run: Run) {
        if run.syntax == Syntax::Rejected && pattern.reject() {
            return self.record_without_names(pattern, now, client, run);
        }
        if pattern.is_retired() && !pattern.is_cut() && run.executed >= LONG_RUN {
            let again = self.get(pattern.database(), pattern.hash(), pattern.bytes());
            return again.record(now, client, run);
        }
        pattern.record(now, client, run);
    }

    #[cold]
    fn record_without_names(&self, of: &Pattern, now: Instant, client: &Arc<Client>, run: Run) {
        let text = sql::without_names(of.bytes()).into_bytes();
        let pattern = self.get(of.database(), PatternHash::of(&text), &text);
        // It has nothing left to hide.
        let syntax = Syntax::Accepted;
        pattern.record(now, client, Run { syntax, ..run });
    }

    /// A pattern that the server has rejected does not count.
    pub fn contains(&self, database: &str, hash: PatternHash) -> bool {
        let found = self.map.get(&self.key(database, hash));
        found.is_some_and(|pattern| !pattern.is_rejected())
    }

    /// In no order. Patterns that have no history are among them.
    pub fn snapshot(&self) -> Vec<Arc<Pattern>> {
        self.map.iter().map(|entry| Arc::clone(&entry)).collect()
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    /// What the table takes from the heap.
    pub fn bytes(&self) -> usize {
        self.ledger.bytes()
    }

    /// Forgets a pattern's history, and says in how many databases it was known.
    pub fn reset(&self, now: Instant, hash: PatternHash) -> usize {
        let patterns = self.map.iter().filter(|entry| entry.hash() == hash);
        patterns.map(|pattern| pattern.reset(now)).count()
    }

    /// Drops what is older than yesterday from patterns that nobody sends. Walks the whole table.
    pub fn age(&self, now: Instant) {
        for pattern in self.one_by_one() {
            pattern.summary(now);
        }
        self.shrink();
    }

    /// The patterns whose history changed since they were last yielded, encoded one at a time.
    /// A stored record that the table no longer [`contains`](Self::contains) can be deleted.
    pub fn unsaved(&self) -> impl Iterator<Item = Record> {
        self.one_by_one().filter_map(|it| it.take_unsaved())
    }

    /// For a record from [`unsaved`](Self::unsaved) that could not be written after all.
    pub fn mark_unsaved(&self, record: &Record) {
        if let Some(pattern) = self.map.get(&self.key(&record.database, record.hash)) {
            pattern.mark_unsaved();
        }
    }

    /// Says whether the record was taken: one that is damaged or out of date is not.
    pub fn restore(&self, now: Instant, record: &Record) -> bool {
        let pattern = Pattern::restore(&self.ledger, now, record);
        let is_taken = pattern.map(|pattern| self.insert(pattern)).is_some();
        self.shrink();
        is_taken
    }

    /// Unlike a snapshot, this does not make every pattern look in use to eviction.
    fn one_by_one(&self) -> impl Iterator<Item = Arc<Pattern>> {
        let keys: Vec<u64> = self.map.iter().map(|entry| *entry.key()).collect();
        keys.into_iter()
            .filter_map(|key| Some(Arc::clone(&*self.map.get(&key)?)))
    }

    #[cold]
    fn insert(&self, pattern: Pattern) -> Arc<Pattern> {
        let pattern = match self.map.entry(self.key(pattern.database(), pattern.hash())) {
            Entry::Vacant(entry) => Arc::clone(&entry.insert(Arc::new(pattern))),
            Entry::Occupied(entry) => {
                pattern.retire();
                return Arc::clone(entry.get());
            }
        };
        let mut eviction = self.eviction.lock();
        self.evict(&mut eviction);
        eviction.add(Arc::clone(&pattern));
        pattern
    }

    fn shrink(&self) {
        while self.is_full() && !self.is_empty() {
            self.evict(&mut self.eviction.lock());
        }
    }

    fn evict(&self, eviction: &mut Eviction) {
        for _ in (0..STEPS).take_while(|_| self.is_full()) {
            if let Some(pattern) = eviction.step(&self.ledger) {
                let key = self.key(pattern.database(), pattern.hash());
                self.map.remove(&key);
                pattern.retire();
            }
        }
    }

    fn is_full(&self) -> bool {
        self.bytes() > self.high_water
    }

    fn key(&self, database: &str, hash: PatternHash) -> u64 {
        let database = xxh3_64_with_seed(database.as_bytes(), self.seed);
        xxh3_64_with_seed(&hash.0.to_le_bytes(), database)
    }
}

/// The hasher of maps whose keys are hashes already.
#[derive(Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }
}
