//! What may be sent to a replica. The server refuses a write in a read-only session, so this refuses
//! what could make the session another, or changes the server without writing a table.

use super::movable::is_xa;
use crate::admission::{ParsedStatement, Refusal};
use crate::backend::Backend;
use crate::pool::names_base_tables;
use crate::sql::{Class, SessionUse};

/// Says whether the session is sure to be still read-only after these.
pub(super) async fn check(
    statements: &[ParsedStatement],
    primary: &Backend,
) -> Result<bool, Refusal> {
    let mut keeps_mode = true;
    for statement in statements {
        if !is_allowed(statement) {
            return Err(Refusal::NotARead);
        }
        if !keeps_mode {
            let why = "send it apart from the view or function before it in its packet";
            return Err(Refusal::NotOnReplica(why.into()));
        }
        let shape = statement.shape();
        keeps_mode = if shape.class == Class::Control {
            !shape.session.contains(SessionUse::LEAVES_UNTOLD_STATE)
        } else {
            !shape.calls_stored_function && names_base_tables(&statement.pattern, primary).await
        };
    }
    Ok(keeps_mode)
}

/// By its text alone.
pub(super) fn is_allowed(statement: &ParsedStatement) -> bool {
    let shape = statement.shape();
    let forbidden = SessionUse::SETS_ACCESS_MODE | SessionUse::KILL;
    // An XA COMMIT could end a transaction that replication has prepared.
    if shape.is_program || shape.session.intersects(forbidden) || is_xa(statement) {
        return false;
    }
    shape.read_only || shape.class == Class::Control || sets_only_its_own(statement)
}

/// Such as `SET @total = (SELECT …)`.
fn sets_only_its_own(statement: &ParsedStatement) -> bool {
    let uses = statement.shape().session;
    if !uses.contains(SessionUse::SET) || uses.contains(SessionUse::LEAVES_UNTOLD_STATE) {
        return false;
    }
    let text = statement.pattern.text_with_names().to_ascii_lowercase();
    !(text.starts_with("set default") || text.contains("global") || text.contains("persist"))
}
