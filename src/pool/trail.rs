//! What a session has done since it was last asked, as far as its statements show. That says how
//! much must be asked, and pins it where the server cannot be.

use std::sync::Arc;
use std::time::Instant;

use super::base_tables::names_base_tables;
use super::counters::Counters;
use super::pin::Pin;
use crate::backend::Backend;
use crate::sql::{Class, Effect, Flavor, PatternHash, SessionUse};
use crate::workload::Pattern;

/// With more kinds of read than this, asking the server is cheaper than looking their tables up.
const MOST_READS: usize = 16;
const MOST_VARIABLES: usize = 64;
/// Errors of a SET that the server has parsed, and so has counted: of privileges, scope and values.
const COUNTED: [u16; 10] = [1227, 1229, 1231, 1232, 1238, 1242, 1298, 1568, 1621, 1959];
/// A SET checks all its values before it assigns any. Only these errors can come after that: a commit
/// that fails, and an interruption.
const LATE: [u16; 6] = [1180, 1205, 1213, 1317, 1969, 3024];
const SYNTAX_ERROR: u16 = 1064;

pub struct Trail {
    /// The plain reads, which have changed nothing unless a table of theirs is a view.
    reads: Vec<Arc<Pattern>>,
    pub(super) has_set: bool,
    pub(super) has_set_role: bool,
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
    /// It is not one of several parts of a statement, such as a block.
    pub is_whole: bool,
    /// The server has just confirmed that.
    pub has_no_view: bool,
    pub flavor: Flavor,
}

impl Trail {
    /// Of a session that has just logged in or been reset.
    pub fn new(counters: Counters) -> Self {
        Self {
            reads: Vec::new(),
            has_set: true,
            has_set_role: false,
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
        let (pattern, shape) = (step.pattern, step.pattern.shape());
        self.last_pattern = pattern.hash();
        if shape.is_plain_read() {
            self.awaits_found_rows = shape.session.contains(SessionUse::CALC_FOUND_ROWS);
            if !step.has_no_view
                && !shape.tables.is_empty()
                && !self.reads.iter().any(|it| Arc::ptr_eq(it, pattern))
            {
                self.add_read(pattern);
            }
        } else {
            self.follow_other(&step);
        }
    }

    fn add_read(&mut self, pattern: &Arc<Pattern>) {
        if self.reads.len() == MOST_READS {
            self.note_opaque();
        } else if !self.is_opaque {
            self.reads.push(Arc::clone(pattern));
        }
    }

    fn follow_other(&mut self, step: &Step) {
        let (shape, effect, error) = (step.pattern.shape(), step.effect, step.error);
        let uses = shape.session;
        self.awaits_found_rows |= uses.contains(SessionUse::CALC_FOUND_ROWS);
        self.counters.tables_created +=
            u32::from(error.is_none() && uses.contains(SessionUse::CREATES_TABLE));
        if uses.contains(SessionUse::SET) {
            self.follow_set(step);
        } else if uses.contains(SessionUse::LEAVES_UNTOLD_STATE) && error != Some(SYNTAX_ERROR) {
            self.pin(Pin::UntoldState);
        }
        self.has_set_next_transaction &= !(*effect == Effect::End && error.is_none());
        self.has_set |= uses.contains(SessionUse::SET) || matches!(effect, Effect::Use(_));
        // What is control is cheap, and so calls no stored code.
        let is_transparent = shape.class == Class::Control
            && !uses.contains(SessionUse::MAY_CHANGE_STATE)
            && !matches!(
                effect,
                Effect::XaPrepare | Effect::Prepare { .. } | Effect::Deallocate { .. }
            );
        if !is_transparent {
            self.note_opaque();
        }
    }

    fn follow_set(&mut self, step: &Step) {
        let (shape, error) = (step.pattern.shape(), step.error);
        let text = step.pattern.text_with_names();
        let is_of_roles = ["SET ROLE ", "SET DEFAULT ROLE "]
            .iter()
            .any(|it| text.starts_with(it));
        self.has_set_role |= is_of_roles;
        // MySQL has other counters for those.
        if !(step.flavor == Flavor::MySql && is_of_roles) {
            let is_counted = step.is_whole && error.is_none_or(|code| COUNTED.contains(&code));
            self.counters.sets += u32::from(is_counted);
            self.counters.doubtful_sets += u32::from(!is_counted);
        }
        // A variable that it was not allowed to set could not be set again either. One whose
        // value has failed may have drawn from a sequence all the same.
        let has_assigned = !step.is_whole || error.is_none_or(|code| LATE.contains(&code));
        let has_run = has_assigned || shape.calls_stored_function;
        if has_run && shape.session.contains(SessionUse::LEAVES_UNTOLD_STATE) {
            self.pin(Pin::UntoldState);
        }
        if has_assigned {
            self.has_set_next_transaction |=
                shape.session.contains(SessionUse::SETS_NEXT_TRANSACTION);
            shape
                .assigned
                .iter()
                .for_each(|name| self.add_variable(name));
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
        self.has_set_role = false;
    }
}
