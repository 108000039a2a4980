//! Sees to one command: answers it, passes it on, or takes its statements through admission.

use std::ops::ControlFlow::{self, Break, Continue};

use super::control::Controller;
use super::login;
use super::processor::CommandProcessor;
use super::query::Outcome;
use super::request::Request;
use crate::net::Fault;
use crate::wire::{Command, ControlCommand};

/// Breaks when the client quits.
pub async fn dispatch(
    session: &mut CommandProcessor,
    request: &mut Request,
) -> Result<ControlFlow<()>, Fault> {
    if session.state.database_in_doubt {
        let server = &mut session.connections.server;
        Box::pin(login::confirm_database(server, &mut session.state)).await?;
    }
    let capabilities = session.connections.capabilities();
    let mut command = Command::parse(request.payload(), capabilities);
    if let Some(movable) = &mut session.movable {
        if !matches!(command, Ok(Command::Control(ControlCommand::Ping))) {
            movable.begin_command(session.connections.lease.as_ref());
        }
        // Its id may be the proxy's, which the statement's way takes care of.
        if let Ok(Command::Control(ControlCommand::Kill(id))) = command {
            let query = Command::query(&format!("KILL {id}"), capabilities);
            if let Some(query) = request.replacing(0..request.payload().len(), &query) {
                *request = query;
            }
            command = Command::parse(request.payload(), capabilities);
        }
    }
    if let Some(refusal) = &request.refusal {
        Box::pin(session.refuse_oversized(request, command.ok(), refusal)).await?;
        return Ok(Continue(()));
    }
    let loaded = match command {
        Ok(Command::Query(sql)) => session.load_query(request, sql).await?,
        Ok(Command::Execute { id, cursor }) => session.load_prepared(request, id, cursor).await?,
        Ok(Command::Quit) => return Ok(Break(())),
        Ok(Command::Control(command)) => Box::pin(Controller { session, request }.run(command))
            .await
            .map(|()| None)?,
        // Nothing is forwarded whose reply the proxy could not follow.
        Ok(Command::Unknown(code)) => Box::pin(session.local().refuse_command(code))
            .await
            .map(|()| None)?,
        Err(malformed) => Box::pin(session.connections.refuse_malformed(malformed))
            .await
            .map(|()| None)?,
    };
    if let Some(loaded) = loaded {
        let (runner, admission) = session.runner();
        match runner.run(admission, request, loaded).await? {
            Outcome::Relayed(ending) => session.prepared.note_executed(loaded.prepared, ending),
            Outcome::Refused(refusal) => {
                Box::pin(session.refuse(request, loaded.prepared, &refusal)).await?
            }
            Outcome::Failed(error) => Box::pin(session.connections.pass_error(&error)).await?,
        }
    }
    // This only gives back: whatever the command added was counted before it ran.
    let _ = session.hold(0);
    Ok(Continue(()))
}
