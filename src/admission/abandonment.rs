//! Tells the scheduler of clients that give up on a query which had to wait.

use std::time::Instant;

use super::lifecycle::Serial;
use super::queues::Queues;
use super::registry::SessionStatus;
use crate::groups::Abandoned;

/// Taken while the query is live, since a KILL's answer may come after the query's end.
pub(super) struct Abandonment {
    serial: Serial,
    statement: Abandoned,
}

impl Abandonment {
    /// What it would be if the client gave up now. `None` if its query never waited, or the proxy
    /// has stopped it.
    pub fn of(status: &SessionStatus) -> Option<Self> {
        let (lifecycle, now) = (&status.lifecycle, Instant::now());
        let started = lifecycle.started().unwrap_or(now);
        if !lifecycle.is_open() || started == lifecycle.since() {
            return None;
        }
        let statement = Abandoned {
            ticket: lifecycle.slot()?,
            route: status.query.as_ref()?.limits.route.clone()?,
            waited: started - lifecycle.since(),
            ran: now - started,
        };
        Some(Self {
            serial: lifecycle.serial(),
            statement,
        })
    }

    /// A client may send a KILL, get an error and then leave, and has still given up only once.
    pub fn report(&self, status: &mut SessionStatus, queues: &Queues) {
        if status.last_abandoned.replace(self.serial) != Some(self.serial) {
            queues.change(|scheduler, _| scheduler.note_abandoned(Instant::now(), &self.statement));
        }
    }
}

/// The session's client has given up on its present query.
pub(super) fn note_abandoned(status: &mut SessionStatus, queues: &Queues) {
    if let Some(abandonment) = Abandonment::of(status) {
        abandonment.report(status, queues);
    }
}
