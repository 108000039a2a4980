//! One connection of the control account, with what was learnt when it was opened.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::authentication::Authentication;
use super::connection::{Dialled, ServerConnection, Unanswered};
use super::dialer::Dialer;
use super::error::Error;
use super::facts::ServerFacts;
use super::grants::{Evidence, Grants, MemoryView};
use super::incarnation::Incarnation;
use super::sample::{Sample, SampleReader};
use super::secret::Secret;
use crate::config::{CancelStatement, Limits};
use crate::net::{Party, Stream};
use crate::wire::{Capabilities, Login, Plugin};

pub(super) struct ControlConnection {
    pub connection: ServerConnection,
    /// The address that answered, if over TCP.
    pub address: Option<SocketAddr>,
    pub incarnation: Incarnation,
    pub grant_lines: Vec<String>,
    release: String,
    grants: Grants,
    sampler: SampleReader,
}

impl ControlConnection {
    pub async fn open(
        dialer: Arc<Dialer>,
        unanswered: &Unanswered,
        previous: Option<&Incarnation>,
    ) -> Result<Self, Error> {
        let cancels_by_procedure = dialer.url.cancel_statement != CancelStatement::default();
        let (mut connection, address) = log_in(dialer, unanswered).await?;
        // The server's defaults are meant for applications: they could hang up on an idle
        // connection, cut a sample short, or keep a transaction open for as long as the proxy runs.
        // InnoDB tells when a transaction began in the system's time zone.
        let session = "SET SESSION wait_timeout = 60, sql_select_limit = 1000000, autocommit = 1, \
                       sql_mode = '', time_zone = 'SYSTEM'";
        connection.query(session).await??;
        let incarnation = Incarnation::read(&mut connection, previous).await?;
        let grant_lines = show_grants(&mut connection).await?;
        let sampler = SampleReader::probe(&mut connection).await?;
        let release = connection.release().await??;
        let [account] = connection.row("SELECT CURRENT_USER()").await?;
        let grants = Grants::weigh(&Evidence {
            flavor: connection.flavor(),
            release: &release,
            account: &account,
            lines: &grant_lines,
            cancels_by_procedure,
            memory: sampler.memory,
        });
        Ok(Self {
            connection,
            address,
            incarnation,
            grant_lines,
            release,
            grants,
            sampler,
        })
    }

    pub async fn grants_changed(&mut self) -> Result<bool, Error> {
        // MySQL lets go of its lock before it caches a denial, so a probe that crosses the GRANT can
        // leave a stale one. That ends with any later change of privileges, which SHOW GRANTS hides.
        if self.sampler.memory == MemoryView::Denied
            && SampleReader::probe(&mut self.connection).await?.memory != MemoryView::Denied
        {
            return Ok(true);
        }
        Ok(show_grants(&mut self.connection).await? != self.grant_lines)
    }

    pub async fn facts(&mut self) -> Result<ServerFacts, Error> {
        ServerFacts::read(
            &mut self.connection,
            self.release.clone(),
            self.grants.clone(),
        )
        .await
    }

    pub async fn sample(&mut self, ids: &[u32]) -> Result<Vec<Sample>, Error> {
        self.sampler.sample(&mut self.connection, ids).await
    }

    pub async fn close(mut self) {
        self.connection.quit().await;
    }
}

async fn show_grants(connection: &mut ServerConnection) -> Result<Vec<String>, Error> {
    // It fails if the account has been dropped under us, or the server runs without grant tables.
    let rows = connection.query("SHOW GRANTS").await?.unwrap_or_default();
    Ok(rows.into_iter().flatten().collect())
}

/// A bare connection as the account of the dialer's URL, outside any `Backend`.
pub async fn connect(dialer: Dialer) -> Result<ServerConnection, Error> {
    Ok(log_in(Arc::new(dialer), &Unanswered::default()).await?.0)
}

/// Logs in as the control account, and says which address answered. Where `ssl-mode` would take a
/// server without TLS, it also takes one whose TLS is too old to use: time limits depend on it.
pub(super) async fn log_in(
    dialer: Arc<Dialer>,
    unanswered: &Unanswered,
) -> Result<(ServerConnection, Option<SocketAddr>), Error> {
    match try_log_in(Arc::clone(&dialer), unanswered, true).await {
        Err(Error::Tls(fault)) if !dialer.requires_tls() => {
            let plain = try_log_in(Arc::clone(&dialer), unanswered, false).await?;
            dialer.warned_of_tls.call_once(|| {
                tracing::warn!(cause = %fault.cause, "a control connection is not encrypted");
            });
            Ok(plain)
        }
        outcome => outcome,
    }
}

async fn try_log_in(
    dialer: Arc<Dialer>,
    unanswered: &Unanswered,
    may_encrypt: bool,
) -> Result<(ServerConnection, Option<SocketAddr>), Error> {
    let stream = dialer.connect(None).await.inspect_err(|error| {
        // A refusal is an answer.
        if error.kind() == io::ErrorKind::ConnectionRefused {
            *unanswered.lock() = None;
        }
    });
    let stream = stream.map_err(Party::Server.blame())?;
    let address = match &stream {
        Stream::Tcp(stream) => stream.peer_addr().ok(),
        _ => None,
    };
    // The configured limits are for clients, and must not be able to lock the proxy out.
    let limits = Limits::default();
    let dialled = ServerConnection::open(dialer, stream, &limits, Some(unanswered.clone()));
    let (mut connection, greeting) = match dialled.await? {
        Dialled::Greeted(connection, greeting) => (connection, greeting),
        Dialled::TurnedAway(packet) => return Err(Error::denial(&packet)),
    };
    let mut login = Authentication::login(&mut connection, limits.login_packet);
    let mut offered = greeting.capabilities;
    if !may_encrypt {
        offered.remove(Capabilities::SSL);
    }
    if let Err(error) = authenticate(&mut login, offered).await {
        let _ = login.withdraw().await;
        return Err(match error {
            Error::Connection(fault) if fault.party == Party::Proxy => {
                Error::Login(fault.cause.into())
            }
            error => error,
        });
    }
    Ok((connection, address))
}

async fn authenticate(login: &mut Authentication<'_>, offered: Capabilities) -> Result<(), Error> {
    let dialer = Arc::clone(&login.connection.dialer);
    let secret = Secret::Password(dialer.url.password.expose().as_bytes());
    let encrypt = dialer.wants_tls(offered, !dialer.is_socket());
    let mut flags = Capabilities::MULTI_RESULTS;
    if encrypt.map_err(Party::Proxy.blame())? {
        flags |= Capabilities::SSL;
        login
            .encrypt(&Login::preamble(flags))
            .await
            .map_err(Error::Tls)?;
    }
    let proof = secret.proof(Plugin::Native, login.nonce());
    let first = Login::native(flags, &dialer.url.user, &proof.unwrap_or_default());
    match login.prove(&first, Plugin::Native, secret).await {
        // To hide which accounts exist, the servers answer an unknown name with some plugin.
        Err(Error::Login(_)) => Err(Error::Login(
            "the control account does not exist for this host, or does not use \
             caching_sha2_password, sha256_password or mysql_native_password"
                .into(),
        )),
        outcome => outcome,
    }
}
