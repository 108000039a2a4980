//! The way of a query: admitted, kept waiting, forwarded, relayed, and its effects noted.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use super::budget::Budget;
use super::connections::Connections;
use super::relay::Relay;
use super::request::Request;
use super::state::SessionState;
use crate::admission::{Permit, QueryParser, Refusal, ReplyEnd, SessionHandle, effort};
use crate::config::Limits;
use crate::net::Fault;
use crate::offload::{BULKY, step_aside};
use crate::wire::{Command, ReplyShape};

/// To the server a waiter is an idle session. Several settings close those, stored code can change
/// them unseen, and the least that any of them takes is a second.
const KEEP_ALIVE: Duration = Duration::from_millis(400);

/// The parts of a session that a query needs.
pub struct QueryRunner<'a> {
    pub connections: &'a mut Connections,
    pub state: &'a mut SessionState,
    pub parser: &'a mut QueryParser,
    pub limits: &'a Limits,
    pub statement_bytes: &'a Budget,
}

pub enum Outcome {
    Relayed,
    /// The client has not yet been told.
    Refused(Box<Refusal>),
}

impl QueryRunner<'_> {
    /// `request` is the packet of the statements that `admission` holds.
    pub async fn run(
        mut self,
        admission: &mut SessionHandle,
        request: &Request,
        shape: ReplyShape,
    ) -> Result<Outcome, Fault> {
        let statements = admission.statements();
        let is_many = statements.len() > BULKY / 1024;
        if effort(statements) > BULKY {
            step_aside().await;
        }
        let mut permit = match Permit::request(admission, &self.state.admit_request()) {
            Ok(permit) => permit,
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
        };
        if permit.is_queued()
            && let Err(refusal) = Box::pin(self.wait_in_queue(&mut permit)).await?
        {
            return Ok(Outcome::Refused(refusal));
        }

        let mut relay = Relay::new(self.connections, self.limits, self.statement_bytes, shape);
        let tail = match relay.exchange(request, Some(&permit)).await {
            Ok(tail) => tail,
            Err(interruption) => return Err(Box::pin(relay.abort(interruption, &permit)).await),
        };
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
            self.state
                .follow_query(statements, &relay.statuses, &end, || relay.gave_zero(tail))
        });
        match report {
            None => relay.deliver(tail).await?,
            Some(report) => Box::pin(relay.deliver_amended(tail, Some(&report))).await?,
        }
        Ok(Outcome::Relayed)
    }

    async fn wait_in_queue(
        &mut self,
        permit: &mut Permit<'_>,
    ) -> Result<Result<(), Box<Refusal>>, Fault> {
        loop {
            let Connections { client, server, .. } = &mut *self.connections;
            tokio::select! {
                biased;
                filled = client.fill() => filled?,
                filled = server.stream.fill() => return Err(self.connections.pass_last_words(filled).await),
                turn = poll_fn(|cx| permit.poll_turn(cx)) => return Ok(turn),
                () = sleep_until((self.state.last_exchange + KEEP_ALIVE).into()) => {
                    server.stream.send(Command::KEEP_ALIVE_FRAME).await?;
                    self.state.last_exchange = Instant::now();
                }
            }
        }
    }
}
