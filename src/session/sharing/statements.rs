//! Prepares a session's binary statements again on the connection that it has now.

use std::sync::Arc;

use super::mover::Mover;
use super::wait::Halt;
use crate::admission::ParsedStatement;
use crate::net::{Fault, Party};
use crate::pool::{Leftovers, Pin, Syntax};
use crate::session::prepared::Body;
use crate::sql::{Effect, SessionUse};
use crate::wire::{Command, StatementId};

/// Whether it changes how later statements are parsed.
pub(super) fn changes_syntax(statement: &ParsedStatement) -> bool {
    statement.shape().session.contains(SessionUse::SETS_SYNTAX)
        || matches!(statement.effect, Effect::Use(_) | Effect::DropDatabase(_))
}

/// Call it before the session's database, mode or character set changes.
pub async fn keep_syntax(mover: &mut Mover<'_>, drops_database: bool) -> Result<(), Fault> {
    if mover.prepared.of_present_syntax().next().is_none() {
        return Ok(());
    }
    let (server, movable) = (&mut mover.connections.server, &mut *mover.movable);
    if drops_database {
        movable.trail.pin(Pin::DroppedDatabase);
    }
    movable.leftovers.save(server).await?;
    match Syntax::ask(server).await?.map(Arc::new) {
        Some(syntax) => mover
            .prepared
            .of_present_syntax()
            .for_each(|it| it.syntax = Some(Arc::clone(&syntax))),
        None => movable.trail.pin(Pin::Unclear),
    }
    Ok(())
}

/// The id of a statement on the present connection. No server has one with the id 0.
pub async fn prepare_again(mover: &mut Mover<'_>, id: StatementId) -> Result<StatementId, Halt> {
    let Some(statement) = mover.prepared.get(id) else {
        return Ok(StatementId(0));
    };
    let (None, Body::Sql(sql)) = (statement.server_id, &statement.body) else {
        return Ok(statement.server_id.unwrap_or(StatementId(0)));
    };
    let (server, movable) = (&mut mover.connections.server, &mut *mover.movable);
    let [mut before, mut after] = [Vec::new(), Vec::new()];
    if let Some(own) = &statement.syntax {
        movable.leftovers.save(server).await?;
        let present = Syntax::ask(server).await?;
        let present = present.ok_or(Party::Server.fault("did not tell the session's sql_mode"))?;
        if present != **own {
            [before, after] = [&**own, &present].map(|it| it.commands(server));
            movable.trail.counters.sets += 4;
        }
    }
    let prepare = Command::prepare(sql.text());
    server
        .send_commands(before.iter().chain([&prepare]).chain(&after))
        .await?;
    let mut failure = None;
    for _ in &before {
        failure = server.next_reply().await?.err().or(failure);
    }
    let prepared = server.next_prepared().await?;
    for _ in &after {
        let stuck =
            |error| Party::Server.fault(format!("cannot put the session's settings back: {error}"));
        server.next_reply().await?.map_err(stuck)?;
    }
    if !after.is_empty() {
        Leftovers::clear_warnings(server).await?;
    }
    match (failure, prepared) {
        (None, Ok(server_id)) => {
            statement.note_prepared(server_id);
            Ok(server_id)
        }
        (Some(error), Ok(misread)) => {
            server
                .send_commands([Command::close_statement(misread)])
                .await?;
            Err(Halt::Failed(error))
        }
        (failure, Err(error)) => {
            movable.leftovers.follow_command(true);
            Err(Halt::Failed(failure.unwrap_or(error)))
        }
    }
}
