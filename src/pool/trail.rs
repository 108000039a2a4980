//! What a session has done since it was last asked, as far as its statements show. That says how
//! much must be asked, and pins it where the server cannot be.

use std::sync::Arc;
use std::time::Instant;

use super::base_tables::names_base_tables;
use super::counters::Counters;
use super::pin::Pin;
use crate::backend::Backend;
use crate::sql::{Class, Effect, PatternHash, SessionUse};
use crate::workload::Pattern;

/// With more kinds of read than this, asking the server is cheaper than looking their tables up.
const MOST_READS: usize = 16;
const MOST_VARIABLES: usize = 64;
/// Errors after which a SET is known to have set nothing: of syntax, and of a variable's name or scope.
const UNKNOWN_VARIABLE: [u16; 4] = [1064, 1193, 1229, 1238];

pub struct Trail {
    /// The plain reads, which have changed nothing unless a table of theirs is a view.
    reads: Vec<Arc<Pattern>>,
    pub(super) has_set: bool,
    /// It has run something that can change any state.
    pub(super) is_opaque: bool,
    /// When it was last known to hold no lock.
    pub(super) since: Instant,
    pub counters: Counters,
    /// The session variables that it has ever set, the latest last.
    pub(super) variables: Vec<Box<str>>,
    lasting_pin: Option<Box<Pin>>,
    has_set_next_transaction: bool,
    awaits_found_rows: bool,
    pub has_set_option: bool,
    pub last_pattern: PatternHash,
}

/// A statement that the server has started.
pub struct Step<'a> {
    pub pattern: &'a Arc<Pattern>,
    pub effect: &'a Effect,
    pub error: Option<u16>,
    /// It is no further part of the one before it.
    pub is_whole: bool,
    /// The server has just confirmed that.
    pub has_no_view: bool,
}

impl Trail {
    /// Of a session that has just logged in or been reset.
    pub fn new(counters: Counters) -> Self {
        Self {
            reads: Vec::new(),
            has_set: true,
            is_opaque: counters.is_used,
            since: Instant::now(),
            counters,
            variables: Vec::new(),
            lasting_pin: None,
            has_set_next_transaction: false,
            awaits_found_rows: false,
            has_set_option: false,
            last_pattern: PatternHash(0),
        }
    }

    /// For each statement that was started.
    #[inline]
    pub fn follow(&mut self, step: Step) {
        let Step {
            pattern,
            effect,
            error,
            is_whole,
            has_no_view,
        } = step;
        let shape = pattern.shape();
        self.last_pattern = pattern.hash();
        if shape.is_plain_read() {
            self.awaits_found_rows = shape.session.contains(SessionUse::CALC_FOUND_ROWS);
            if !has_no_view
                && !shape.tables.is_empty()
                && !self.reads.iter().any(|it| Arc::ptr_eq(it, pattern))
            {
                self.add_read(pattern);
            }
        } else {
            self.follow_other(pattern, effect, error, is_whole);
        }
    }

    fn add_read(&mut self, pattern: &Arc<Pattern>) {
        if self.reads.len() == MOST_READS {
            self.note_opaque();
        } else if !self.is_opaque {
            self.reads.push(Arc::clone(pattern));
        }
    }

    fn follow_other(
        &mut self,
        pattern: &Pattern,
        effect: &Effect,
        error: Option<u16>,
        is_whole: bool,
    ) {
        let (shape, uses) = (pattern.shape(), pattern.shape().session);
        self.awaits_found_rows |= uses.contains(SessionUse::CALC_FOUND_ROWS);
        let has_effect = !error.is_some_and(|code| UNKNOWN_VARIABLE.contains(&code));
        if has_effect && uses.contains(SessionUse::LEAVES_UNTOLD_STATE) {
            self.pin(Pin::UntoldState);
        }
        self.counters.tables_created +=
            u32::from(error.is_none() && uses.contains(SessionUse::CREATES_TABLE));
        if uses.contains(SessionUse::SET) {
            // MySQL counts SET ROLE apart.
            let may_be_role = uses.contains(SessionUse::MAY_CHANGE_STATE)
                && pattern.text_with_names().contains(" ROLE ");
            let is_counted = error.is_none() && is_whole && !may_be_role;
            self.counters.sets += u32::from(is_counted);
            self.counters.doubtful_sets += u32::from(!is_counted);
            if uses.contains(SessionUse::SETS_NEXT_TRANSACTION) {
                self.has_set_next_transaction |= error.is_none();
            }
            shape
                .assigned
                .iter()
                .filter(|_| has_effect)
                .for_each(|name| self.add_variable(name));
        }
        self.has_set_next_transaction &= !(*effect == Effect::End && error.is_none());
        self.has_set |= uses.contains(SessionUse::SET) || matches!(effect, Effect::Use(_));
        // What is control is cheap, and so calls no stored code.
        let is_transparent = shape.class == Class::Control
            && !uses.contains(SessionUse::MAY_CHANGE_STATE)
            && !matches!(effect, Effect::XaPrepare | Effect::Deallocate { .. });
        if !is_transparent {
            self.note_opaque();
        }
    }

    fn add_variable(&mut self, name: &str) {
        self.variables.retain(|it| **it != *name);
        if self.variables.len() == MOST_VARIABLES {
            return self.pin(Pin::Variables);
        }
        self.variables.push(name.into());
    }

    /// It has done something that can change any state.
    pub fn note_opaque(&mut self) {
        (self.is_opaque, self.counters.is_used) = (true, true);
        self.reads = Vec::new();
    }

    /// It has changed its database by a command.
    pub fn note_set(&mut self) {
        self.has_set = true;
    }

    /// A transaction has ended.
    pub fn note_transaction_end(&mut self) {
        self.has_set_next_transaction = false;
    }

    /// Until a reset or a change of user.
    pub fn pin(&mut self, pin: Pin) {
        self.lasting_pin.get_or_insert_with(|| Box::new(pin));
    }

    pub fn lasting_pin(&self) -> Option<&Pin> {
        self.lasting_pin
            .as_deref()
            .or(self.has_set_option.then_some(&Pin::SetOption))
    }

    pub fn has_set_next_transaction(&self) -> bool {
        self.has_set_next_transaction
    }

    pub fn awaits_found_rows(&self) -> bool {
        self.awaits_found_rows
    }

    /// Whether the last answer still holds, without a question to anybody.
    pub fn is_empty(&self) -> bool {
        !self.has_set && !self.is_opaque && self.reads.is_empty()
    }

    /// Whether the last answer is likely to hold.
    pub fn has_only_read(&self) -> bool {
        !self.has_set && !self.is_opaque
    }

    /// Finds out whether its reads were as plain as they looked.
    pub(super) async fn settle_reads(&mut self, backend: &Backend) {
        for pattern in std::mem::take(&mut self.reads) {
            if !names_base_tables(&pattern, backend).await {
                return self.note_opaque();
            }
        }
    }

    /// The session has its state on another connection.
    pub fn resume(&mut self, counters: Counters) {
        (self.counters, self.since) = (counters, Instant::now());
    }

    /// The server has given a complete answer.
    pub(super) fn clear(&mut self) {
        (self.has_set, self.is_opaque, self.since) = (false, false, Instant::now());
    }
}
