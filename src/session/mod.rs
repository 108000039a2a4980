//! One client: login, command loop, relay.
//!
//! A session is one task with two connections, and it reads top to bottom: [`serve`] logs in, then takes
//! one command at a time, has it admitted, forwards it and relays the reply.

mod budget;
mod certificate;
mod commands;
mod connections;
mod door;
mod files;
mod listener;
mod local;
mod login;
mod prepared;
mod queue;
mod relay;
mod request;
mod severed;
mod state;
mod statement;
mod statements;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::net::TcpStream;

pub use certificate::Certificate;
pub use files::FileLimit;
pub use listener::Listener;

use self::budget::{Budget, Share, Turns};
use self::connections::Connections;
use self::login::PasswordKey;
use self::state::State;
use self::statements::Statements;
use crate::admission::{Admission, Gate, Reader, Subject};
use crate::backend::Backend;
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::telemetry::Telemetry;
use crate::wlm::Wlm;

/// What a reload replaces. A session keeps the limits that it logged in under.
pub struct Reloadable {
    pub settings: Arc<Settings>,
    pub certificate: Certificate,
}

/// What all sessions have in common.
pub struct Shared {
    pub current: Arc<ArcSwap<Reloadable>>,
    pub backend: Arc<Backend>,
    pub admission: Arc<Admission>,
    pub wlm: Arc<Wlm>,
    pub telemetry: Arc<Telemetry>,
    pub file_limit: FileLimit,
    pub resources: Resources,
}

/// What sessions share among themselves only.
#[derive(Default)]
pub struct Resources {
    connections: Budget,
    logins: Budget,
    statement_bytes: Budget,
    bulk_reading: Turns,
    password_key: PasswordKey,
}

struct Session {
    shared: Arc<Shared>,
    settings: Arc<Settings>,
    connections: Connections,
    state: State,
    gate: Gate,
    /// Holds each small request in turn, so that none allocates.
    request_buffer: bytes::BytesMut,
    reader: Reader,
    statements: Statements,
    /// The statements of the command in hand.
    subjects: Vec<Subject>,
    /// Of the statement bytes, what the session keeps beside its request.
    held: Share,
}

/// Serves one connection to its end.
async fn serve(shared: Arc<Shared>, socket: TcpStream, peer: SocketAddr) {
    shared.telemetry.session_opened();
    let ended = async {
        // Boxed, like every rare path, so that its state is not part of each idle session.
        let Some((mut session, _place)) = Box::pin(login::open(&shared, socket, peer)).await?
        else {
            return Ok(());
        };
        session.run_until_severed().await
    };
    let fault: Option<Fault> = ended.await.err();
    match &fault {
        None => {}
        Some(fault) if fault.party == Party::Client => {
            tracing::debug!(%peer, %fault, "session ended")
        }
        Some(fault) => tracing::info!(%peer, %fault, "session ended"),
    }
    shared
        .telemetry
        .session_closed(fault.map(|fault| fault.party));
}
