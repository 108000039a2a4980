//! The way of a query: admitted, kept waiting, forwarded, relayed, and its effects noted.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::time::sleep_until;

use super::connections::Connections;
use super::prepared::PreparedStatements;
use super::relay::Relay;
use super::request::Request;
use super::shared::Shared;
use super::sharing::{Departure, Halt, Movable, Mover, Whereabouts, depart, is_ordinary};
use super::state::SessionState;
use crate::admission::{Permit, QueryParser, Refusal, ReplyEnd, SessionHandle, effort};
use crate::backend::ErrorReply;
use crate::config::Settings;
use crate::net::Fault;
use crate::offload::{BULKY, step_aside};
use crate::pool::{Detour, Order, Pin};
use crate::wire::{Command, Ending, ReplyShape, StatementId};

/// To the server a waiter is an idle session. Several settings close those, stored code can change
/// them unseen, and the least that any of them takes is a second.
const KEEP_ALIVE: Duration = Duration::from_millis(400);

/// The parts of a session that a query needs.
pub struct QueryRunner<'a> {
    pub shared: &'a Shared,
    pub settings: &'a Arc<Settings>,
    pub connections: &'a mut Connections,
    pub state: &'a mut SessionState,
    pub parser: &'a mut QueryParser,
    pub prepared: &'a mut PreparedStatements,
    pub movable: Option<&'a mut Movable>,
}

/// A query whose statements admission has been given.
#[derive(Clone, Copy)]
pub struct Loaded {
    pub shape: ReplyShape,
    pub prepared: Option<StatementId>,
}

/// Of all but the first, the client has not yet been told.
pub enum Outcome {
    Relayed(Ending),
    Refused(Box<Refusal>),
    Failed(Box<ErrorReply>),
}

/// What ends one wait of a waiter.
enum Wakening {
    Turn(Result<(), Box<Refusal>>),
    Server(Result<(), Fault>),
    Pool(Order),
    KeepAlive,
}

impl QueryRunner<'_> {
    /// `request` is the packet of the statements that `admission` holds.
    pub async fn run(
        mut self,
        admission: &mut SessionHandle,
        request: &Request,
        loaded: Loaded,
    ) -> Result<Outcome, Fault> {
        let statements = admission.statements();
        let is_many = statements.len() > BULKY / 1024;
        if effort(statements) > BULKY {
            step_aside().await;
        }
        let is_ordinary = self
            .movable
            .as_ref()
            .is_none_or(|it| is_ordinary(statements, it));
        let is_on_replica = self.state.in_transaction()
            && self.movable.as_ref().is_some_and(|it| it.is_lag_judged());
        let admit_request = self.state.admit_request(is_on_replica);
        let mut permit = match Permit::request(admission, &admit_request) {
            Ok(permit) => permit,
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
        };
        let mut departure = loop {
            if permit.is_queued()
                && let Err(refusal) = Box::pin(self.wait_in_queue(&mut permit)).await?
            {
                return Ok(Outcome::Refused(refusal));
            }
            if is_ordinary && !permit.may_use_replicas() && self.is_in_place(loaded) {
                break None;
            }
            let mut departure = match Box::pin(self.depart(&permit, request, loaded)).await {
                Ok(departure) => departure,
                Err(Halt::Refused(refusal)) => return Ok(Outcome::Refused(refusal)),
                Err(Halt::Failed(error)) => return Ok(Outcome::Failed(Box::new(error))),
                Err(Halt::Fault(fault)) => return Err(fault),
            };
            let Some(detour) = departure.as_mut().and_then(|it| it.requeue.take()) else {
                break departure;
            };
            if let Err(refusal) = permit.requeue(detour) {
                return Ok(Outcome::Refused(refusal));
            }
        };

        let budget = &self.shared.resources.statement_bytes;
        let mut relay = Relay::new(
            self.connections,
            &self.settings.limits,
            budget,
            loaded.shape,
        );
        let tail = match relay
            .exchange(
                departure.as_ref().map_or(request, |it| &it.request),
                Some(&permit),
            )
            .await
        {
            Ok(tail) => tail,
            Err(interruption) => {
                let fault = Box::pin(relay.abort(interruption, &permit)).await;
                // Nobody knows how far it got.
                if relay.pool().is_some_and(|it| it.replica.is_none()) {
                    self.movable
                        .iter_mut()
                        .for_each(|it| it.note_write(Instant::now()));
                }
                return Err(fault);
            }
        };
        if let Some(kill) = departure.take().and_then(|it| it.kill) {
            kill.conclude(!tail.ending.is_error());
        }
        if is_many {
            step_aside().await;
        }
        let end = ReplyEnd {
            at: Instant::now(),
            ending: tail.ending,
            marks: &relay.marks,
        };
        let report = permit.finish(&end, |statements| {
            for statement in statements
                .iter()
                .take_while(|it| it.ordinal <= end.marks.len())
            {
                self.parser
                    .follow(statement, end.succeeded(statement.ordinal));
            }
            let was_in_transaction = self.state.in_transaction();
            let aftermath = self
                .state
                .follow_query(statements, &relay.statuses, &end, || relay.gave_zero(tail));
            if let (Some(movable), Some(pool)) = (&mut self.movable, relay.pool()) {
                let is_in_transaction = self.state.in_transaction();
                let at = Whereabouts {
                    pools: &self.shared.pools,
                    pool,
                    was_in_transaction,
                    is_in_transaction,
                };
                movable.follow(statements, &end, relay.had_inner_rows, at);
            }
            aftermath
        });
        match report {
            None => relay.deliver(tail).await?,
            Some(report) => Box::pin(relay.deliver_amended(tail, Some(&report))).await?,
        }
        Ok(Outcome::Relayed(tail.ending))
    }

    /// Whether the session is on the primary, and a prepared statement has there the id that the
    /// client knows.
    #[inline]
    fn is_in_place(&mut self, loaded: Loaded) -> bool {
        let is_prepared = |id| {
            self.prepared
                .get(id)
                .is_some_and(|it| it.server_id == Some(id))
        };
        self.movable.as_ref().is_none_or(|it| !it.has_moved)
            || (self
                .connections
                .lease
                .as_ref()
                .is_some_and(|it| it.pool().replica.is_none())
                && loaded.prepared.is_none_or(is_prepared))
    }

    async fn depart(
        &mut self,
        permit: &Permit<'_>,
        request: &Request,
        loaded: Loaded,
    ) -> Result<Option<Box<Departure>>, Halt> {
        if let Some(mover) = self.mover() {
            return depart(mover, permit, request, loaded.prepared)
                .await
                .map(Some);
        }
        let route = permit.await_connection().replica_route;
        if route
            .as_ref()
            .and_then(|it| it.replicas())
            .is_some_and(|it| it.is_only)
        {
            let refusal = Refusal::CannotMove {
                to: "a replica",
                pin: Pin::Unshared,
            };
            return Err(Halt::Refused(permit.refuse(Box::new(refusal))));
        }
        let detour = Detour::Pinned(Pin::Unshared);
        permit
            .connect(Some(detour))
            .map(|()| None)
            .map_err(Halt::Refused)
    }

    fn mover(&mut self) -> Option<Mover<'_>> {
        Some(Mover {
            shared: self.shared,
            settings: self.settings,
            connections: self.connections,
            state: self.state,
            prepared: self.prepared,
            movable: self.movable.as_deref_mut()?,
        })
    }

    async fn wait_in_queue(
        &mut self,
        permit: &mut Permit<'_>,
    ) -> Result<Result<(), Box<Refusal>>, Fault> {
        if let Some(mut mover) = self.mover() {
            mover.begin_waiting(permit.first_uses());
        }
        loop {
            match self.next_wakening(permit).await? {
                Wakening::Turn(turn) => {
                    let lease = self.connections.lease.as_ref();
                    self.movable
                        .iter_mut()
                        .for_each(|it| it.begin_command(lease));
                    return Ok(turn);
                }
                Wakening::Pool(order) if let Some(mut mover) = self.mover() => {
                    mover.obey(order).await?
                }
                Wakening::Pool(_) => {}
                Wakening::Server(filled) => {
                    if !OptionFuture::from(self.mover().map(async |mut it| it.survive().await))
                        .await
                        .unwrap_or(false)
                    {
                        return Err(self.connections.pass_last_words(filled).await);
                    }
                }
                Wakening::KeepAlive => {
                    self.connections
                        .server
                        .stream
                        .send(Command::KEEP_ALIVE_FRAME)
                        .await?;
                    self.state.last_exchange = Instant::now();
                }
            }
        }
    }

    async fn next_wakening(&mut self, permit: &mut Permit<'_>) -> Result<Wakening, Fault> {
        let Connections {
            client,
            server,
            lease,
        } = &mut *self.connections;
        let mut keep_alive = pin!(sleep_until((self.state.last_exchange + KEEP_ALIVE).into()));
        poll_fn(|cx| {
            while client.poll_fill(cx)?.is_ready() {}
            if lease.is_some()
                && let Poll::Ready(filled) = server.stream.poll_fill(cx)
            {
                return Poll::Ready(Ok(Wakening::Server(filled)));
            }
            if let Poll::Ready(turn) = permit.poll_turn(cx) {
                return Poll::Ready(Ok(Wakening::Turn(turn)));
            }
            match lease.as_ref().map(|it| it.order()) {
                Some(Some(order)) => Poll::Ready(Ok(Wakening::Pool(order))),
                Some(None) => keep_alive
                    .as_mut()
                    .poll(cx)
                    .map(|()| Ok(Wakening::KeepAlive)),
                None => Poll::Pending,
            }
        })
        .await
    }
}
