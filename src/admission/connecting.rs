//! A query that has its slot, and has yet to get a connection to the right server.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::lifecycle::Arrival;
use super::permit::Permit;
use super::protection::Handover;
use super::query::EffectiveLimits;
use super::queues::Turn;
use super::refusal::Refusal;
use super::service::Admission;
use super::session::SessionHandle;
use super::siting::Reach;
use super::statement::ParsedStatement;
use crate::groups::{self, Route};
use crate::pool::Detour;

/// What it takes to find a query its connection.
pub struct Itinerary {
    pub statements: SmallVec<ParsedStatement, 1>,
    /// The group that says on which replicas it may run.
    pub replica_route: Option<Route>,
    pub arrived: Instant,
    /// How long it may wait in all.
    pub patience: Duration,
}

impl Permit<'_> {
    /// The query has its slot, and is not yet on its way. Until [`Self::connect`] it counts as a waiter.
    pub fn await_connection(&self) -> Itinerary {
        let mut status = self.session.entry.status.lock();
        status.lifecycle.await_connection();
        let tree = &self.session.admission.policy.load().tree;
        let query = status.query.as_deref();
        Itinerary {
            statements: query
                .iter()
                .flat_map(|it| &it.statements)
                .cloned()
                .collect(),
            replica_route: query.and_then(|it| it.replica_route().cloned()),
            arrived: status.lifecycle.since(),
            patience: query.map_or(tree.queue_time(None), |it| it.limits.patience(tree)),
        }
    }

    /// For operators.
    pub fn note_wait(&self, what: &'static str) {
        self.session
            .entry
            .status
            .lock()
            .query
            .iter_mut()
            .for_each(|it| it.awaits = Some(what));
    }

    /// Why it must not run after all. The session is woken when there is a reason.
    pub fn refusal(&self) -> Option<Box<Refusal>> {
        self.session
            .entry
            .status
            .lock()
            .lifecycle
            .refusal()
            .cloned()
            .map(Box::new)
    }

    /// For a query that awaits its connection. An earlier reason stands.
    pub fn refuse(&self, refusal: Box<Refusal>) -> Box<Refusal> {
        let SessionHandle {
            admission, entry, ..
        } = &*self.session;
        admission
            .canceller
            .stop(entry, &mut entry.status.lock(), &refusal);
        self.refusal().unwrap_or(refusal)
    }

    /// Its slot is for a replica, which it cannot use. It may then be queued again.
    pub fn requeue(&mut self, detour: Detour) -> Result<(), Box<Refusal>> {
        self.turn = self.session.requeue(detour)?;
        Ok(())
    }

    /// It is about to be sent.
    pub fn connect(&self, detour: Option<Detour>) -> Result<(), Box<Refusal>> {
        let mut status = self.session.entry.status.lock();
        status.lifecycle.connect(Instant::now());
        if let Some(query) = &mut status.query {
            (query.awaits, query.is_routed) = (None, true);
            query.detour = detour.map(Box::new).or(query.detour.take());
        }
        status
            .lifecycle
            .refusal()
            .map_or(Ok(()), |it| Err(Box::new(it.clone())))
    }
}

impl SessionHandle {
    /// For a query that has a slot for a replica and must run on the primary: it waits for one there.
    fn requeue(&mut self, detour: Detour) -> Result<Option<Turn>, Box<Refusal>> {
        let Admission {
            protection,
            queues,
            canceller,
            ..
        } = &*self.admission;
        let (now, tree) = (Instant::now(), &self.admission.policy.load().tree);
        let status = &mut *self.entry.status.lock();
        let mut turn = None;
        if status.lifecycle.is_connecting()
            && let Some(query) = &mut status.query
        {
            query.placement.reach = Some(Box::new(match detour {
                Detour::Stale => Reach::FreshAsOf(now),
                detour => Reach::Primary(detour),
            }));
            protection.hand_over(query, Handover::Lane, &self.entry, &self.client, tree);
            query.limits = EffectiveLimits::of(&query.routings);
            let left = query.limits.patience(tree);
            let left = left.saturating_sub(now - status.lifecycle.since());
            let arrival = query.limits.route.as_ref().map(|route| {
                let slot_request = groups::SlotRequest {
                    route,
                    priority: query.limits.priority,
                    queue_timeout: Some(left),
                    claim: self.claim(self.published.held, query),
                };
                self.ask_for_slot(now, slot_request, None, &mut turn)
            });
            self.may_use_replicas = query.replica_route().is_some();
            match arrival.unwrap_or(Ok(Arrival::Run(None))) {
                Ok(arrival) => {
                    if let Some(old) = status.lifecycle.requeue(now, arrival) {
                        queues.release(now, old, Duration::ZERO);
                    }
                }
                Err(why) => canceller.stop(&self.entry, status, &Refusal::Queue(why)),
            }
        }
        let refusal = status.lifecycle.refusal();
        refusal.map_or(Ok(turn), |it| Err(Box::new(it.clone())))
    }
}
