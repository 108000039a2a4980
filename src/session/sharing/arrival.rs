//! Gets a parked session a connection that is as the one it has left.

use std::sync::Arc;

use futures_util::FutureExt;

use super::movable::Movable;
use super::wait::Halt;
use crate::backend::ServerConnection;
use crate::config::Settings;
use crate::net::Party;
use crate::pool::{Passport, Purpose, ResumeError, Resumed, SavedState, ServerPool, resume};
use crate::sql::{Effect, SessionUse};

/// A connection with this session's state. It can be dropped at any time.
pub(super) async fn connect(
    pool: &Arc<ServerPool>,
    (passport, state): (&Arc<Passport>, &Arc<SavedState>),
    is_kill: bool,
    settings: &Arc<Settings>,
) -> Result<Resumed, ResumeError> {
    let purpose = if is_kill {
        Purpose::Kill
    } else {
        Purpose::Resume
    };
    let grant = pool
        .acquire(purpose(Arc::clone(passport), Arc::clone(state)))
        .await;
    let (passport, state, settings) = (
        Arc::clone(passport),
        Arc::clone(state),
        Arc::clone(settings),
    );
    let mut resuming =
        Box::pin(async move { resume(grant, &passport, &state, &settings.limits).await });
    // A spare that is taken as it is needs no wait, and so no task.
    if let Some(resumed) = resuming.as_mut().now_or_never() {
        return resumed;
    }
    tokio::spawn(resuming)
        .await
        .unwrap_or_else(|error| Err(ResumeError::Unavailable(error.to_string())))
}

/// Begins again a transaction that had only been begun, though never for writing on a replica.
pub(super) async fn open_transaction(
    movable: &mut Movable,
    server: &mut ServerConnection,
    is_replica: bool,
) -> Result<(), Halt> {
    let Movable {
        travel: Some(travel),
        trail,
        ..
    } = movable
    else {
        return Ok(());
    };
    for statement in &travel.opening {
        let is_begin = statement.effect == Effect::Begin;
        let sql = match statement
            .shape()
            .session
            .contains(SessionUse::SETS_ACCESS_MODE)
            && is_replica
        {
            true if is_begin => "START TRANSACTION".into(),
            true => continue,
            false => String::from_utf8_lossy(&statement.sql),
        };
        trail.counters.sets += u32::from(statement.shape().session.contains(SessionUse::SET));
        let failed =
            |error| Party::Server.fault(format!("cannot begin the transaction again: {error}"));
        server.query(&sql).await?.map_err(failed)?;
    }
    Ok(())
}
