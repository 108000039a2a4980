//! What a session keeps in order to move between connections, and what it follows for that.

use std::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::{Sleep, sleep_until};

use crate::admission::{ParsedStatement, ReplyEnd, SessionLink};
use crate::groups::Route;
use crate::pool::{
    Counters, Lease, Leftovers, Passport, Pin, Pools, SavedState, ServerPool, Step, Trail,
    named_base_tables,
};
use crate::sql::{Class, Effect, SessionUse};
use crate::wire::{Ending, Status};

/// How long a busy session keeps its connection while others wait, if it can leave it as it is, and
/// if it must be asked. A move of the second kind costs the server as much as ten point selects.
const TENURES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(100)];

pub struct Movable {
    pub passport: Arc<Passport>,
    pub link: SessionLink,
    pub trail: Trail,
    pub leftovers: Leftovers,
    /// The server's last complete answer.
    pub saved: Option<Arc<SavedState>>,
    /// What was found since the last command, and is shown to operators.
    pin: Option<Box<Pin>>,
    pub has_moved: bool,
    /// It has waited its turn for a connection, or there was no need.
    pub may_work: bool,
    /// It speaks seldom, among far more sessions than connections. It leaves after this command if
    /// that is cheap, and does not wait to be told.
    pub is_passing_through: bool,
    /// It has had a command since it last told the pool that it is idle.
    is_active: bool,
    parks_between_statements: bool,
    /// Its `wait_timeout`, while it is parked.
    idle_limit: Option<pin::Pin<Box<Sleep>>>,
    /// Only if there are replicas.
    pub travel: Option<Box<Travel>>,
}

/// What decides whether a session may go to a replica.
pub struct Travel {
    /// The statements that have set up and begun a transaction which has done nothing yet.
    pub opening: Vec<ParsedStatement>,
    pub last_write: Instant,
    /// The replica that it last read from, and when that read ended.
    pub last_read: Option<(Arc<ServerPool>, Instant)>,
    /// The group of its last statement that had one, if that is `replica_only`.
    pub replica_only: Option<Route>,
    /// Its replica was fresh enough at the start of its transaction.
    pub is_lag_judged: bool,
    /// The server has confirmed that of the query which is under way.
    pub has_no_view: bool,
}

#[derive(Clone, Copy, Default)]
struct StatementEnd {
    error: Option<u16>,
    /// Known only of a packet's last statement.
    has_warnings: Option<bool>,
    /// Its packet has had a result with rows before the last.
    had_inner_rows: bool,
}

impl Movable {
    pub fn new(
        passport: Passport,
        link: SessionLink,
        counters: Counters,
        pools: &Pools,
    ) -> Box<Self> {
        Box::new(Self {
            passport: Arc::new(passport),
            link,
            trail: Trail::new(counters),
            leftovers: Leftovers::default(),
            saved: None,
            pin: None,
            has_moved: false,
            may_work: false,
            is_passing_through: false,
            is_active: true,
            parks_between_statements: pools
                .primary
                .sharing()
                .is_some_and(|it| it.parks_between_statements),
            idle_limit: None,
            travel: None,
        })
    }

    /// The server has dropped the session's state.
    pub fn start_afresh(&mut self, mut counters: Counters) {
        // Neither a reset nor a change of user undoes these.
        counters.has_failed_change_of_user = self.trail.counters.has_failed_change_of_user;
        let has_set_option = self.trail.has_set_option;
        (self.trail, self.leftovers) = (Trail::new(counters), Leftovers::default());
        self.trail.has_set_option = has_set_option;
        self.saved = self.saved.take().map(|it| Arc::new(it.after_reset()));
        if let Some(travel) = &mut self.travel {
            travel.opening.clear();
            travel.is_lag_judged = false;
        }
        self.show_pin(None);
    }

    pub fn travel(&mut self) -> &mut Travel {
        self.travel.get_or_insert_with(|| {
            Box::new(Travel {
                opening: Vec::new(),
                last_write: self.passport.account.last_write(),
                last_read: None,
                replica_only: None,
                is_lag_judged: false,
                has_no_view: false,
            })
        })
    }

    pub fn has_only_opened(&self) -> bool {
        self.travel
            .as_ref()
            .is_some_and(|it| !it.opening.is_empty())
    }

    #[inline]
    pub fn is_lag_judged(&self) -> bool {
        self.travel.as_ref().is_some_and(|it| it.is_lag_judged)
    }

    pub fn found_pin(&self) -> Option<&Pin> {
        self.pin.as_deref()
    }

    pub fn show_pin(&mut self, pin: Option<Pin>) {
        if self.pin.as_deref() != pin.as_ref() {
            self.link.set_pin(pin.clone());
            self.pin = pin.map(Box::new);
        }
    }

    /// For every command but a ping.
    #[inline]
    pub fn begin_command(&mut self, lease: Option<&Lease>) {
        lease.inspect(|it| it.set_busy());
        self.is_active = true;
        if self.pin.is_some() && !self.is_pinned_for_good() {
            self.show_pin(None);
        }
    }

    fn is_pinned_for_good(&self) -> bool {
        self.trail.lasting_pin().is_some() || self.passport.credential.is_err()
    }

    /// Tells the pool that the session is idle, and says whether it is to park at once.
    #[inline]
    pub fn end_command(&mut self, lease: Option<&Lease>, in_transaction: bool) -> bool {
        self.idle_limit = None;
        let Some(lease) = lease.filter(|_| std::mem::take(&mut self.is_active)) else {
            return false;
        };
        let is_pinned = in_transaction || self.is_pinned_for_good();
        lease.set_idle(is_pinned);
        let is_passing = std::mem::take(&mut self.is_passing_through);
        if self.parks_between_statements || (is_passing && !is_pinned && self.trail.has_only_read())
        {
            lease.order_parking();
        } else if !lease.is_wanted() || is_pinned {
            return false;
        } else if lease.tenure() >= TENURES[usize::from(!self.trail.has_only_read())] {
            lease.volunteer();
        }
        lease.order().is_some()
    }

    /// Ready when a parked session has been idle for its `wait_timeout`, as the server would find.
    pub fn poll_idle_limit(&mut self, cx: &mut Context, since: Instant) -> Poll<Duration> {
        let Some(limit) = self.saved.as_ref().map(|it| it.wait_timeout) else {
            return Poll::Pending;
        };
        let timer = self
            .idle_limit
            .get_or_insert_with(|| Box::pin(sleep_until((since + limit).into())));
        timer.as_mut().poll(cx).map(|()| limit)
    }

    /// Takes in a query that the server has answered, before its client hears of that.
    #[inline]
    pub fn follow(
        &mut self,
        statements: &[ParsedStatement],
        end: &ReplyEnd,
        had_inner_rows: bool,
        at: Whereabouts,
    ) {
        let (error, has_warnings) = match end.ending {
            Ending::Error { code } => (Some(code), true),
            Ending::Ok(Some(status)) => (None, status.contains(Status::HAS_WARNINGS)),
            _ => (None, false),
        };
        let has_no_view = self
            .travel
            .as_mut()
            .is_some_and(|it| std::mem::take(&mut it.has_no_view));
        // First, since a later statement of the packet may set up the next one.
        if at.was_in_transaction && !at.is_in_transaction {
            self.trail.note_transaction_end();
        }
        let last = StatementEnd {
            error,
            has_warnings: Some(has_warnings),
            had_inner_rows,
        };
        match statements {
            [only] if only.ordinal == 0 && end.marks.is_empty() => {
                self.follow_statement(only, last, true, has_no_view)
            }
            _ => self.follow_packet(statements, end.marks.len(), last, has_no_view),
        }
        if at.pool.replica.is_some() || at.pools.has_replicas() {
            self.follow_travel(statements, end, has_no_view, at);
        }
    }

    /// `ordinal` is that of the last statement that started.
    #[cold]
    fn follow_packet(
        &mut self,
        statements: &[ParsedStatement],
        ordinal: usize,
        last: StatementEnd,
        has_no_view: bool,
    ) {
        let started = statements.chunk_by(|a, b| a.ordinal == b.ordinal);
        for parts in started.take_while(|it| it[0].ordinal <= ordinal) {
            let end = (parts[0].ordinal == ordinal).then_some(last);
            for part in parts {
                self.follow_statement(part, end.unwrap_or_default(), parts.len() == 1, has_no_view);
            }
        }
    }

    #[inline(always)]
    fn follow_statement(
        &mut self,
        statement: &ParsedStatement,
        StatementEnd {
            error,
            has_warnings,
            had_inner_rows,
        }: StatementEnd,
        is_whole: bool,
        has_no_view: bool,
    ) {
        let flavor = statement.dialect.flavor();
        self.trail.follow(Step {
            pattern: &statement.pattern,
            effect: &statement.effect,
            error,
            is_whole,
            has_no_view,
            flavor,
        });
        self.leftovers.follow(
            statement.shape(),
            error.is_some(),
            has_warnings,
            had_inner_rows,
            flavor,
        );
    }

    fn follow_travel(
        &mut self,
        statements: &[ParsedStatement],
        end: &ReplyEnd,
        has_no_view: bool,
        at: Whereabouts,
    ) {
        let is_control = |it: &ParsedStatement| it.shape().class == Class::Control;
        if at.pool.replica.is_some() {
            let is_harmless = |it| has_no_view && (is_control(it) || it.shape().is_plain_read());
            self.trail.counters.may_be_writable |= !statements.iter().all(is_harmless);
            if !statements.iter().all(is_control) {
                self.travel().last_read = Some((Arc::clone(at.pool), end.at));
            }
        } else {
            // Outside a transaction only an XA COMMIT has anything to commit.
            let is_harmless = |it: &ParsedStatement| {
                (is_control(it) && !(it.effect == Effect::End && is_xa(it)))
                    || (it.shape().is_plain_read()
                        && named_base_tables(&it.pattern, &at.pool.backend))
            };
            if at.was_in_transaction || !statements.iter().all(is_harmless) {
                self.note_write(end.at);
            }
        }

        let travel = self.travel();
        let is_boundary = |it: &ParsedStatement| matches!(it.effect, Effect::Begin | Effect::End);
        travel.is_lag_judged &= at.is_in_transaction
            && at.pool.replica.is_some()
            && !statements.last().is_some_and(is_boundary);
        let opening = &mut travel.opening;
        let [only] = statements else {
            return opening.clear();
        };
        let sets_up = only
            .shape()
            .session
            .contains(SessionUse::SETS_NEXT_TRANSACTION)
            && only.shape().assigned.is_empty();
        if is_beside_transaction(only) {
            return;
        }
        let chains = only.effect == Effect::End && at.is_in_transaction && !at.was_in_transaction;
        let begins = (only.effect == Effect::Begin || chains) && !is_xa(only);
        // Any earlier transaction, and what was set for it, has been committed by a BEGIN.
        if at.was_in_transaction || end.ending.is_error() || !(sets_up || begins) {
            opening.clear();
        }
        if (sets_up || begins) && !end.ending.is_error() {
            opening.push(ParsedStatement {
                sql: only.sql.to_vec().into(),
                ..only.clone()
            });
        }
    }

    /// It may have written on the primary.
    pub fn note_write(&mut self, now: Instant) {
        self.passport.account.note_write(now);
        self.travel().last_write = now;
    }
}

/// A `USE` or a cheap `SET`, which the session's state carries, and which no transaction depends on.
fn is_beside_transaction(statement: &ParsedStatement) -> bool {
    let shape = statement.shape();
    shape.is_setup
        && !shape.session.contains(SessionUse::SETS_NEXT_TRANSACTION)
        && !shape
            .assigned
            .iter()
            .any(|it| it.starts_with("transaction_"))
}

pub(super) fn is_xa(statement: &ParsedStatement) -> bool {
    statement.pattern.text_with_names().starts_with("XA")
}

/// Where a query has run.
#[derive(Clone, Copy)]
pub struct Whereabouts<'a> {
    pub pools: &'a Pools,
    pub pool: &'a Arc<ServerPool>,
    pub was_in_transaction: bool,
    pub is_in_transaction: bool,
}
