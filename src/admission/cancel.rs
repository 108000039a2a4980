//! Stops live statements: a waiter by waking its session, a running one through the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::seat::{Cancel, Seat, State, Stop};
use super::{Admission, Gate, Refusal, Severance, Stopped, Subject};
use crate::backend;
use crate::sql::Effect;
use crate::telemetry::EventKind;

/// A cancel that overtakes its statement on the way to the server has no effect, so it is repeated
/// while the statement runs, less and less often.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

impl Admission {
    /// The first stop stands.
    pub(super) fn stop(self: &Arc<Self>, seat: &Arc<Seat>, state: &mut State, stop: Stop) {
        let Some(live) = state.live.as_mut().filter(|live| live.stop.is_none()) else {
            return;
        };
        if live.started.is_some() {
            let part = &state.parts[stop.part];
            let (pattern, route) = (
                &part.text.pattern,
                live.terms.route.as_ref().or(Some(&part.route)),
            );
            self.journal.stopped(
                EventKind::Cancelled,
                &stop.refusal,
                &live.client,
                pattern,
                route,
            );
            tokio::spawn(Arc::clone(self).cancel(Arc::clone(seat), live.serial));
        }
        live.stop = Some(stop);
        seat.poke.notify_one();
    }

    async fn cancel(self: Arc<Self>, seat: Arc<Seat>, serial: u64) {
        let mut pause = FIRST_RETRY;
        let mut lost = false;
        loop {
            let turn = self.cancel_turn.lock().await;
            {
                let mut state = seat.state.lock();
                if state.still(serial).is_none() {
                    return;
                }
                state.cancel = Cancel::InFlight;
            }
            let thread = backend::ServerThread {
                id: seat.connection_id,
                opened: seat.opened,
            };
            if let Err(error) = self.backend.cancel(thread, || true).await {
                // A pool would keep a session that no cancel can reach for ever, past every limit.
                // The first try can be too early to tell on a server that has just started.
                let is_out_of_reach =
                    matches!(error, backend::Error::Restarted) && pause > FIRST_RETRY;
                if (error.may_still_land() || is_out_of_reach)
                    && !std::mem::replace(&mut lost, true)
                {
                    give_up_read(&mut seat.state.lock(), serial);
                }
                tracing::warn!(id = seat.connection_id, %error, "cannot cancel a statement");
            }
            seat.state.lock().cancel = if lost { Cancel::Lost } else { Cancel::None };
            seat.poke.notify_one();
            drop(turn);
            tokio::time::sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }
}

/// A write is waited for, since it may yet be reported as done.
fn give_up_read(state: &mut State, serial: u64) {
    let stop = state.still(serial).filter(|live| live.read_only);
    if let Some(Stop { refusal, .. }) = stop.and_then(|live| live.stop.clone()) {
        state.sever(Severance::CancelLost(Stopped {
            refusal,
            read_only: true,
        }));
    }
}

/// Queued statements that a packet's KILL QUERY names. The server sees only idle sessions.
#[derive(Default)]
pub struct Victims(Vec<Victim>);

struct Victim {
    admission: Arc<Admission>,
    seat: Arc<Seat>,
    serial: u64,
    /// Of the KILL in its packet.
    ordinal: usize,
}

impl Victims {
    /// After the server has checked the privilege and accepted the first `succeeded` statements.
    pub fn dequeue(self, succeeded: usize) {
        for Victim {
            admission,
            seat,
            serial,
            ordinal,
        } in self.0
        {
            let mut state = seat.state.lock();
            if ordinal < succeeded && state.still(serial).is_some() {
                admission.stop(&seat, &mut state, Refusal::KillQuery.into());
            }
        }
    }
}

impl Gate {
    /// Noted before the KILL is forwarded, so that it cannot hit a later statement. Only the KILLs
    /// that open a packet count: behind other SQL, an OK is no proof that the server allowed one.
    pub fn queued_victims(&self, subjects: &[Subject]) -> Victims {
        if !matches!(subjects.first(), Some(first) if matches!(first.effect, Effect::Kill { .. })) {
            return Victims::default();
        }
        let mut ordinals = HashMap::new();
        for subject in subjects {
            let Effect::Kill { id, query_only } = subject.effect else {
                break;
            };
            if query_only {
                ordinals.entry(id).or_insert(subject.ordinal);
            }
        }
        let victim = |seat: Arc<Seat>| {
            let ordinal = *ordinals.get(&seat.connection_id.into())?;
            let state = seat.state.lock();
            let live = state.live.as_ref()?;
            let serial = live.started.is_none().then_some(live.serial)?;
            drop(state);
            Some(Victim {
                admission: Arc::clone(&self.admission),
                seat,
                serial,
                ordinal,
            })
        };
        let seats = self.admission.busy_seats().into_iter();
        Victims(seats.filter_map(victim).collect())
    }

    /// The client has gone. Cancels its statement if that is a read, and says whether it was.
    pub fn abandon(&self) -> bool {
        let mut state = self.seat.state.lock();
        let is_read = state.live.as_ref().is_some_and(|live| live.read_only);
        if is_read {
            self.admission
                .stop(&self.seat, &mut state, Refusal::ClientLeft.into());
        }
        is_read
    }

    pub fn may_be_cancelling(&self) -> bool {
        self.was_stopped
    }

    /// Waits until no cancel is under way. False if one may still land.
    pub async fn cancel_settled(&mut self) -> bool {
        loop {
            let cancel = self.seat.state.lock().cancel;
            match cancel {
                Cancel::InFlight => self.seat.poke.notified().await,
                Cancel::Lost => return false,
                Cancel::None => {
                    self.was_stopped = false;
                    return true;
                }
            }
        }
    }
}
