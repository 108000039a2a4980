//! One pattern in one database: its text, its shape and its history.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::history::History;
use super::ledger::{Ledger, allocated};
use super::{Client, Measure, Pace, Run, Stat, Summary, Syntax};
use crate::sql::{self, PatternHash, Shape, TableName};

/// How much of a pattern's text is kept.
const TEXT_LIMIT: usize = 4096;

/// A pattern's share of the table's map and eviction lists, which may all be half empty.
const INDEX_BYTES: usize = 64;

pub struct Pattern {
    hash: PatternHash,
    database: Box<str>,
    text: Box<[u8]>,
    is_cut: bool,
    /// Of the text that is kept. Made on first use, so that restoring a table parses nothing.
    shape: OnceLock<Shape>,
    /// The fingerprint and shape of the whole text, if that was cut.
    whole: OnceLock<Box<(u64, Shape)>>,
    note: AtomicU64,
    base_tables: AtomicU64,
    is_retired: AtomicBool,
    pace: Mutex<Pace>,
    state: Mutex<PatternState>,
    ledger: Arc<Ledger>,
}

/// What is known of a pattern's syntax. Its names are shown and saved only if that is valid.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SyntaxCheck {
    #[default]
    Unchecked,
    /// The server has not said. This is sqlparser's word, or the store's.
    Parses(bool),
    /// The server has accepted a statement of this pattern. Nothing takes that back.
    Accepted,
    Rejected,
}

#[derive(Default)]
struct PatternState {
    history: History,
    syntax: SyntaxCheck,
    is_unsaved: bool,
    /// It has passed eviction's probation.
    is_protected: bool,
    /// All the bytes but those on the history's heap.
    fixed_bytes: usize,
    /// What the ledger holds for this pattern.
    charged: usize,
}

/// A pattern as it is stored. `database` and `hash` are its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub database: String,
    pub hash: PatternHash,
    pub text: Vec<u8>,
    pub is_cut: bool,
    /// Whether the server has accepted a statement of it.
    pub is_accepted: bool,
    /// Opaque.
    pub history: Vec<u8>,
}

impl Record {
    /// Adds the history of a record that has turned out to be of the same pattern. A damaged
    /// history counts as empty.
    pub fn absorb(&mut self, other: Self) {
        let mut history = History::decode(&self.history).unwrap_or_default();
        history.absorb(History::decode(&other.history).unwrap_or_default());
        self.history = history.encode().unwrap_or(other.history);
        self.is_accepted |= other.is_accepted;
    }
}

impl Pattern {
    pub fn hash(&self) -> PatternHash {
        self.hash
    }

    /// Empty if the session had none.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// For display. It has no names until its syntax is known to be valid. A long text is cut,
    /// and ends in `…`.
    pub fn text(&self) -> Cow<'_, str> {
        if self.is_valid() {
            self.text_with_names()
        } else {
            self.marked_if_cut(sql::without_names(&self.text).into())
        }
    }

    /// Only for the client that has just sent the statement.
    pub fn text_with_names(&self) -> Cow<'_, str> {
        self.marked_if_cut(String::from_utf8_lossy(&self.text))
    }

    fn marked_if_cut<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        if self.is_cut { text + "…" } else { text }
    }

    fn is_valid(&self) -> bool {
        if self.state.lock().syntax == SyntaxCheck::Unchecked {
            // Statements wait for the lock, so it is not held while parsing.
            let parses = !self.is_cut && sql::is_valid_syntax(&self.text);
            let syntax = &mut self.state.lock().syntax;
            if *syntax == SyntaxCheck::Unchecked {
                *syntax = SyntaxCheck::Parses(parses);
            }
        }
        let syntax = self.state.lock().syntax;
        matches!(syntax, SyntaxCheck::Accepted | SyntaxCheck::Parses(true))
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn shape(&self) -> &Shape {
        match self.whole.get() {
            Some(whole) => &whole.1,
            None => self.shape.get_or_init(|| self.parse(&self.text)),
        }
    }

    /// Whether the table has dropped this pattern. Who keeps one for long should look it up again.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// One word in which the rule matcher remembers what it decided about this pattern.
    pub fn note(&self) -> &AtomicU64 {
        &self.note
    }

    /// One word in which the pool remembers whether the server has found a view among its tables.
    pub fn base_tables(&self) -> &AtomicU64 {
        &self.base_tables
    }

    pub fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock()
    }

    pub fn record(&self, now: Instant, client: &Arc<Client>, run: Run) {
        self.change(now, |state| {
            state.history.record(client, run);
            if run.syntax == Syntax::Accepted {
                state.syntax = SyntaxCheck::Accepted;
            }
        });
    }

    /// For a statement that never started. It is not a run.
    pub fn record_refusal(&self, now: Instant, client: &Arc<Client>) {
        self.change(now, |state| state.history.record_refusal(client));
    }

    /// `None` until the measure has been seen once. Times are in microseconds.
    pub fn figure(&self, measure: Measure, stat: Stat) -> Option<u64> {
        self.state.lock().history.figure(measure, stat)
    }

    /// The runs in the history.
    pub fn count(&self) -> u64 {
        self.state.lock().history.count()
    }

    pub fn summary(&self, now: Instant) -> Summary {
        self.with_state(|state| {
            state.history.age(self.ledger.minute(now));
            state.history.summary()
        })
    }

    /// The last few distinct clients, each with the number of statements that it sent.
    pub fn senders(&self) -> Vec<(Arc<Client>, u64)> {
        self.state.lock().history.senders()
    }

    pub(super) fn new(
        ledger: &Arc<Ledger>,
        database: &str,
        hash: PatternHash,
        text: &[u8],
    ) -> Self {
        let kept = &text[..text.len().min(TEXT_LIMIT)];
        let blocks = [size_of::<([usize; 2], Self)>(), database.len(), kept.len()];
        let pattern = Self {
            hash,
            database: database.into(),
            text: kept.into(),
            is_cut: kept.len() < text.len(),
            shape: OnceLock::new(),
            whole: OnceLock::new(),
            note: AtomicU64::new(0),
            base_tables: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
            pace: Mutex::default(),
            state: Mutex::default(),
            ledger: Arc::clone(ledger),
        };
        pattern.add_fixed_bytes(blocks.map(allocated).iter().sum::<usize>() + INDEX_BYTES);
        pattern
    }

    /// `None` if the record is damaged or has nothing recent to tell.
    pub(super) fn restore(ledger: &Arc<Ledger>, now: Instant, record: &Record) -> Option<Self> {
        let mut history = History::decode(&record.history)?;
        history.age(ledger.minute(now));
        if history.is_empty() {
            return None;
        }
        let mut pattern = Self::new(ledger, &record.database, record.hash, &record.text);
        pattern.is_cut |= record.is_cut;
        pattern.with_state(|state| {
            state.syntax = if record.is_accepted {
                SyntaxCheck::Accepted
            } else {
                SyntaxCheck::Parses(true)
            };
            state.history = history;
        });
        Some(pattern)
    }

    /// Takes in a syntax error, and says whether it stands: other values may have been valid in
    /// the same pattern.
    pub(super) fn reject(&self) -> bool {
        self.with_state(|state| {
            if state.syntax != SyntaxCheck::Accepted {
                (state.syntax, state.history) = (SyntaxCheck::Rejected, History::default());
            }
            state.syntax == SyntaxCheck::Rejected
        })
    }

    pub(super) fn is_rejected(&self) -> bool {
        self.state.lock().syntax == SyntaxCheck::Rejected
    }

    pub(super) fn mark_unsaved(&self) {
        self.state.lock().is_unsaved = true;
    }

    /// The record, if the history has changed since the last call and the names may be kept.
    pub(super) fn take_unsaved(&self) -> Option<Record> {
        let is_unsaved = self.state.lock().is_unsaved;
        if !is_unsaved || !self.is_valid() {
            return None;
        }
        // Encoding is slow next to copying, and statements wait for this lock.
        let history = {
            let mut state = self.state.lock();
            std::mem::take(&mut state.is_unsaved).then(|| state.history.clone())?
        };
        Some(Record {
            database: self.database.to_string(),
            hash: self.hash,
            text: self.text.to_vec(),
            is_cut: self.is_cut,
            is_accepted: self.state.lock().syntax == SyntaxCheck::Accepted,
            history: history.encode()?,
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.text
    }

    /// Whether this is the pattern of `text`. A hash alone does not say so: a client can craft two
    /// patterns that share one. A cut pattern learns its shape from the first text that it accepts.
    pub(super) fn accepts(&self, database: &str, text: &[u8]) -> bool {
        if *self.database != *database {
            return false;
        }
        if !self.is_cut {
            return *text == *self.text;
        }
        let fingerprint = self.ledger.fingerprint(text);
        let learn = || Box::new((fingerprint, self.parse(text)));
        text.starts_with(&self.text) && self.whole.get_or_init(learn).0 == fingerprint
    }

    /// What would be lost with this pattern: one point a statement and one for each 10 ms of work.
    pub(super) fn worth(&self) -> u64 {
        let summary = self.state.lock().history.summary();
        let statements = summary.count.saturating_add(summary.refusals);
        statements.saturating_add((summary.total_time.as_millis() / 10) as u64)
    }

    pub(super) fn charged(&self) -> usize {
        self.state.lock().charged
    }

    pub(super) fn mark_protected(&self) {
        let mut state = self.state.lock();
        state.is_protected = true;
        self.ledger.adjust_protected(0, state.charged);
    }

    pub(super) fn reset(&self, now: Instant) {
        *self.pace() = Pace::default();
        self.change(now, |state| state.history = History::default());
    }

    pub(super) fn retire(&self) {
        self.with_state(|_| self.is_retired.store(true, Relaxed));
    }

    fn parse(&self, text: &[u8]) -> Shape {
        let shape = Shape::of(text);
        let names = shape.tables.iter().map(|table| {
            allocated(table.name.len()) + allocated(table.database.as_deref().map_or(0, str::len))
        });
        let list = allocated(shape.tables.len() * size_of::<TableName>());
        self.add_fixed_bytes(list + names.sum::<usize>());
        shape
    }

    fn add_fixed_bytes(&self, bytes: usize) {
        self.with_state(|state| state.fixed_bytes += bytes);
    }

    fn change(&self, now: Instant, change: impl FnOnce(&mut PatternState)) {
        let minute = self.ledger.minute(now);
        self.with_state(|state| {
            state.history.age(minute);
            change(state);
            state.is_unsaved = true;
        });
    }

    /// Every change goes through here, so that the ledger follows it.
    fn with_state<T>(&self, change: impl FnOnce(&mut PatternState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let bytes = match self.is_retired() {
            true => 0,
            false => state.fixed_bytes + state.history.heap_bytes(),
        };
        if bytes != state.charged {
            self.ledger.adjust(state.charged, bytes);
            if state.is_protected {
                self.ledger.adjust_protected(state.charged, bytes);
            }
            state.charged = bytes;
        }
        result
    }
}
