//! A client's KILL QUERY of a query that waits in the proxy, where the server cannot reach it.

use std::collections::HashMap;
use std::sync::Arc;

use super::abandonment::Abandonment;
use super::lifecycle::Serial;
use super::refusal::Refusal;
use super::registry::{Registry, SessionEntry};
use super::service::Admission;
use super::statement::ParsedStatement;
use crate::sql::Effect;

pub(super) struct Victims(Vec<Victim>);

/// A query that a KILL QUERY names, and that waits or has waited.
struct Victim {
    entry: Arc<SessionEntry>,
    /// Of one that still waits, in whose place the server sees only an idle session.
    waiter: Option<Serial>,
    abandonment: Abandonment,
    /// Of the KILL in its packet.
    ordinal: usize,
}

impl Victims {
    /// Noted before the KILL is forwarded, so that it cannot hit a later query. Only the KILLs that
    /// open a packet count: behind other SQL, an OK is no proof that the server allowed one.
    pub fn of(statements: &[ParsedStatement], registry: &Registry) -> Self {
        if !matches!(statements.first(), Some(first) if matches!(first.effect, Effect::Kill { .. }))
        {
            return Self(Vec::new());
        }
        let mut ordinals = HashMap::new();
        for statement in statements {
            let Effect::Kill { id, query_only } = statement.effect else {
                break;
            };
            if query_only {
                ordinals.entry(id).or_insert(statement.ordinal);
            }
        }
        let victim = |entry: Arc<SessionEntry>| {
            let on_primary = entry.thread().filter(|it| it.pool.replica.is_none());
            let ids = [Some(entry.id), on_primary.map(|it| it.thread.id)];
            let ordinal = *ids.into_iter().find_map(|id| ordinals.get(&id?.into()))?;
            let status = entry.status.lock();
            let abandonment = Abandonment::of(&status)?;
            let waiter = status
                .lifecycle
                .started()
                .is_none()
                .then(|| status.lifecycle.serial());
            drop(status);
            Some(Victim {
                entry,
                waiter,
                abandonment,
                ordinal,
            })
        };
        Self(registry.busy().into_iter().filter_map(victim).collect())
    }

    /// The server has checked the privilege for each KILL that it accepted.
    pub fn dequeue(&self, admission: &Admission, succeeded: impl Fn(usize) -> bool) {
        for victim in self.0.iter().filter(|it| succeeded(it.ordinal)) {
            let mut status = victim.entry.status.lock();
            victim.abandonment.report(&mut status, &admission.queues);
            if Some(status.lifecycle.serial()) == victim.waiter {
                admission
                    .canceller
                    .stop(&victim.entry, &mut status, &Refusal::KillQuery);
            }
        }
    }
}
