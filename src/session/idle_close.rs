//! Ends an idle session on a rule's order, or a parked one at its `wait_timeout`.

use std::time::Duration;

use super::connections::Connections;
use super::state::SessionState;
use crate::admission::{Held, Refusal, SessionHandle};
use crate::sql::Flavor;
use crate::wire::answer::Answer;

/// A client whose socket is full goes without the explanation.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The server goes first, so that no client can delay the release of its locks.
pub async fn close_idle(
    connections: &mut Connections,
    state: &SessionState,
    admission: &SessionHandle,
    reason: Box<Refusal>,
) {
    connections.quit_server().await;
    // The client will read it as the reply to its next command.
    connections.client.sequence = 1;
    let message = format!("wlm: session {reason}{}", consequence(state));
    let sending = connections.send_error(reason.code(), &message);
    let _ = tokio::time::timeout(LAST_WORDS, sending).await;
    admission.note_closed(&reason);
}

/// As the server would: MySQL says why, with a code that drivers know, and MariaDB only closes.
pub async fn time_out(connections: &mut Connections, limit: Duration) {
    const INTERACTION_TIMEOUT: u16 = 4031;
    if connections.server.flavor() == Flavor::MySql {
        let mut answer = Answer::new(0, connections.capabilities());
        let message = format!(
            "wlm: session closed after it had been idle for wait_timeout={}",
            limit.as_secs()
        );
        answer.coded_error(INTERACTION_TIMEOUT, b"HY000", &message);
        let _ = tokio::time::timeout(LAST_WORDS, connections.client.send(answer.bytes())).await;
    }
}

fn consequence(state: &SessionState) -> &'static str {
    if state.held().contains(Held::PREPARED_XA) {
        "; a prepared XA transaction stays on the server (see XA RECOVER)"
    } else if state.in_transaction() {
        "; its transaction was rolled back"
    } else if state.held().is_holder() {
        "; its locks were released"
    } else {
        ""
    }
}
