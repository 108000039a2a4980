//! Gets a query that has its slot ready to be sent: a connection on the right server, its prepared
//! statement there, and the values that a move has taken from it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::kill::Kill;
use super::movable::Movable;
use super::mover::Mover;
use super::routing::Router;
use super::statements::{changes_syntax, keep_syntax, prepare_again};
use super::wait::{Halt, Wait};
use crate::admission::{Itinerary, ParsedStatement, Permit, Refusal};
use crate::net::Party;
use crate::pool::{Detour, Leftovers, Pin, Recall, ServerPool};
use crate::session::request::Request;
use crate::sql::{Class, Effect, SessionUse, replace_calls};
use crate::wire::{Command, StatementId};

/// It must live until the server has answered.
pub struct Departure {
    pub request: Request,
    pub kill: Option<Kill>,
    /// It is not ready: its slot is for a replica, and this is why it needs one for the primary.
    pub requeue: Option<Detour>,
    _load: Option<ReplicaLoad>,
}

/// Counts a statement among those that a replica runs.
struct ReplicaLoad(Arc<ServerPool>);

impl Drop for ReplicaLoad {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Relaxed);
    }
}

/// Whether these statements can be sent as they are, by a session that is on the primary.
#[inline]
pub fn is_ordinary(statements: &[ParsedStatement], movable: &Movable) -> bool {
    const SPECIAL: SessionUse = SessionUse::LEFTOVERS
        .union(SessionUse::CONNECTION_ID)
        .union(SessionUse::KILL);
    movable.may_work
        && movable
            .travel
            .as_ref()
            .is_none_or(|it| it.replica_only.is_none())
        && statements
            .iter()
            .all(|it| !it.shape().session.intersects(SPECIAL) && !changes_syntax(it))
}

/// `prepared` is the statement that `request` executes.
pub async fn depart(
    mut mover: Mover<'_>,
    permit: &Permit<'_>,
    request: &Request,
    prepared: Option<StatementId>,
) -> Result<Box<Departure>, Halt> {
    let itinerary = permit.await_connection();
    let wait = Wait {
        admission: &mover.shared.admission,
        permit: Some(permit),
        since: itinerary.arrived,
        limit: itinerary.patience,
    };
    match make_ready(&mut mover, &itinerary, &wait, request, prepared).await {
        Ok((departure, _)) if departure.requeue.is_some() => Ok(departure),
        Ok((departure, detour)) => permit
            .connect(detour)
            .map(|()| departure)
            .map_err(Halt::Refused),
        Err(Halt::Refused(refusal)) => Err(Halt::Refused(permit.refuse(refusal))),
        Err(halt) => Err(halt),
    }
}

async fn make_ready(
    mover: &mut Mover<'_>,
    itinerary: &Itinerary,
    wait: &Wait<'_>,
    request: &Request,
    prepared: Option<StatementId>,
) -> Result<(Box<Departure>, Option<Detour>), Halt> {
    let statements = &itinerary.statements[..];
    let mut departure = Box::new(Departure {
        request: request.clone(),
        kill: None,
        requeue: None,
        _load: None,
    });
    // The text of a prepared statement cannot be changed.
    let text = match statements {
        [only] if prepared.is_none() => Some(only),
        _ => None,
    };
    if let Some(&ParsedStatement {
        effect: Effect::Kill { id, query_only },
        ..
    }) = text
    {
        departure.kill = Box::pin(Kill::aim(mover, wait, id, query_only)).await?;
        if let Some(kill) = &departure.kill {
            departure.request = with_sql(mover, request, |_| Some(kill.sql.clone().into_bytes()))
                .unwrap_or(departure.request);
        }
        return Ok((departure, None));
    }

    let detour = Router {
        mover,
        itinerary,
        wait,
    }
    .route()
    .await?;
    let route = itinerary.replica_route.as_ref();
    if detour.is_some() && route.is_some_and(|it| it.server().is_some()) {
        departure.requeue = detour;
        return Ok((departure, None));
    }
    if let Some(replica) = mover.replica().cloned() {
        if mover.movable.trail.counters.may_be_writable {
            Box::pin(stay_read_only(mover, statements)).await?;
        }
        replica.running.fetch_add(1, Relaxed);
        replica.started.fetch_add(1, Relaxed);
        departure._load = Some(ReplicaLoad(replica));
    }
    if statements.iter().any(changes_syntax) {
        let drops = |it: &ParsedStatement| matches!(it.effect, Effect::DropDatabase(_));
        Box::pin(keep_syntax(mover, statements.iter().any(drops))).await?;
    }
    if let Some(id) = prepared {
        let server_id = Box::pin(prepare_again(mover, id)).await?;
        let capabilities = mover.connections.capabilities();
        if let Some(statement) = mover.prepared.get(id) {
            statement
                .complete(&mut departure.request, capabilities)
                .map_err(Halt::Refused)?;
        }
        if server_id != id {
            departure.request = departure
                .request
                .naming(server_id)
                .unwrap_or(departure.request);
        }
    }
    fill_in_values(mover, statements, text, &mut departure.request)?;
    Ok((departure, detour))
}

/// Stored code in the session's last statement may have taken the mode back.
async fn stay_read_only(mover: &mut Mover<'_>, statements: &[ParsedStatement]) -> Result<(), Halt> {
    let only_reads_leftovers = |it: &ParsedStatement| {
        let shape = it.shape();
        shape.session.intersects(SessionUse::LEFTOVERS) && shape.class != Class::Work
    };
    let (server, movable) = (&mut mover.connections.server, &mut *mover.movable);
    if statements.iter().all(only_reads_leftovers) {
        return Ok(());
    }
    if statements
        .iter()
        .any(|it| it.shape().session.intersects(SessionUse::LEFTOVERS))
    {
        movable.leftovers.save(server).await?;
    }
    let failed = |error| Party::Server.fault(format!("cannot keep the session read-only: {error}"));
    server
        .query("SET SESSION TRANSACTION READ ONLY")
        .await?
        .map_err(failed)?;
    movable.trail.counters.sets += 1;
    movable.trail.counters.may_be_writable = false;
    Ok(())
}

/// Puts into a statement's `text` what its connection does not know, or else refuses it.
fn fill_in_values(
    mover: &mut Mover<'_>,
    statements: &[ParsedStatement],
    text: Option<&ParsedStatement>,
    request: &mut Request,
) -> Result<(), Refusal> {
    let uses_of = |it: &ParsedStatement| it.shape().session;
    let mut replace = |mover: &Mover, function: &str, value: String| {
        let replaced = text.and_then(|it| {
            with_sql(mover, request, |sql| {
                replace_calls(sql, it.dialect, function, &value)
            })
        });
        replaced.map(|it| *request = it).is_some()
    };
    if statements
        .iter()
        .any(|it| uses_of(it).contains(SessionUse::CONNECTION_ID))
    {
        // Tools ask for it in order to cancel later.
        let is_bare = text.is_some_and(|it| {
            it.shape().class == Class::Trivial
                && !uses_of(it).contains(SessionUse::MAY_CHANGE_STATE)
        });
        let id = format!("CAST({} AS UNSIGNED)", mover.movable.passport.id);
        if !(is_bare && replace(mover, "CONNECTION_ID", id)) {
            // A KILL of a replica's id would go to the primary, and hit another session.
            if mover.replica().is_some() {
                let why = "ask for CONNECTION_ID() in a SELECT of its own, as text";
                return Err(Refusal::NotOnReplica(why.into()));
            }
            mover.movable.trail.pin(Pin::ConnectionId);
        }
    }

    let shapes = statements.iter().map(|it| (it.ordinal, it.shape()));
    let read = Leftovers::read_by(shapes, mover.state.dialect.flavor());
    let (leftovers, trail, account) = (
        &mover.movable.leftovers,
        &mover.movable.trail,
        &mover.movable.passport.account,
    );
    let lost = |what| {
        account.learn_habit(trail.last_pattern);
        Err(Refusal::LostValue(what))
    };
    for (uses, recall, function, what) in [
        (
            SessionUse::ROW_COUNT,
            leftovers.row_count,
            "ROW_COUNT",
            "ROW_COUNT()",
        ),
        (
            SessionUse::FOUND_ROWS,
            leftovers.found_rows,
            "FOUND_ROWS",
            "FOUND_ROWS()",
        ),
    ] {
        match recall {
            _ if !read.contains(uses) => {}
            Recall::OnServer => {}
            // The call keeps the function's type, and MySQL's warning that one of them is deprecated.
            Recall::Saved(count)
                if replace(mover, function, format!("({count} + 0 * {function}())")) => {}
            _ => return lost(what),
        }
    }
    if read.contains(SessionUse::WARNINGS) && !leftovers.has_warnings_on_server() {
        return lost("the list of warnings");
    }
    let reads_sequence = statements
        .iter()
        .any(|it| uses_of(it).contains(SessionUse::LAST_SEQUENCE_VALUE));
    let has_drawn = trail.lasting_pin() == Some(&Pin::UntoldState)
        || statements
            .iter()
            .any(|it| uses_of(it).contains(SessionUse::LEAVES_UNTOLD_STATE))
        || (trail.counters.is_used && account.reads_sequences());
    if reads_sequence && leftovers.has_lost_sequences && !has_drawn {
        account.learn_that_it_reads_sequences();
        return Err(Refusal::LostValue("the last value of a sequence"));
    }
    Ok(())
}

/// The same query with other SQL.
fn with_sql(
    mover: &Mover,
    request: &Request,
    change: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<Request> {
    let payload = request.payload();
    let Ok(Command::Query(sql)) = Command::parse(payload, mover.connections.capabilities()) else {
        return None;
    };
    request.replacing(payload.len() - sql.len()..payload.len(), &change(sql)?)
}
