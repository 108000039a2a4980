//! Logging in and changing user. The server does the login; the proxy relays it.

mod account;
mod balancer;
mod cap;
mod exchange;
mod expired;
mod host;
mod identity;
mod learning;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use opensrv_mysql::ErrorKind;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub use self::account::Account;
pub use self::identity::{change_user, confirm_database};

use self::exchange::{Exchange, FAREWELL, late, note_denial};
use self::identity::Identification;
use self::learning::Learning;
use super::budget::Share;
use super::connections::Connections;
use super::files::FileLimit;
use super::shared::Shared;
use super::state::{Origin, SessionState};
use crate::backend::{Authentication, Dialled, ErrorReply};
use crate::config::{Limits, Settings};
use crate::net::{Fault, PacketStream, Party, Stream};
use crate::notation::excerpt;
use crate::pool::Passport;
use crate::wire::answer::Answer;
use crate::wire::{Capabilities, Login};
use crate::workload::Client;

/// The server's `connect_timeout` has the same default as our time to log in. Ours must run out
/// first, so that the handshake can still be ended cleanly.
const HEAD_START: Duration = Duration::from_millis(250);

const REDIAL_PAUSES: [Duration; 3] = [
    Duration::from_millis(20),
    Duration::from_millis(100),
    Duration::from_millis(400),
];

/// As much as is known of a client, for the log.
pub struct Applicant {
    /// 0 until the server has greeted.
    pub id: u32,
    /// As typed.
    pub user: String,
    pub address: IpAddr,
}

pub struct LoggedIn {
    pub settings: Arc<Settings>,
    pub connections: Connections,
    pub state: SessionState,
    /// With sharing.
    pub passport: Option<Passport>,
    /// The session's place among the connections.
    pub place: Share,
}

/// Takes a connection through its login. `None` if the server turned it away.
pub async fn open(
    shared: &Arc<Shared>,
    socket: TcpStream,
    peer: SocketAddr,
    applicant: &mut Applicant,
) -> Result<Option<LoggedIn>, Fault> {
    let current = shared.current.load_full();
    let settings = &current.settings;
    let limits = &settings.limits;
    let deadline = Instant::now() + limits.login_time - HEAD_START.min(limits.login_time / 10);
    let local = socket.local_addr().map_err(Party::Client.blame())?;
    let mut client = PacketStream::new(
        Stream::Tcp(socket),
        Party::Client,
        limits.reply_buffer,
        Some(limits.client_stall),
    );

    let (place, pending) = match take_places(shared, limits) {
        Ok(places) => places,
        Err(fault) => {
            return Err(turn_away(&mut client, ErrorKind::ER_CON_COUNT_ERROR, fault).await);
        }
    };
    let is_here = |peer: SocketAddr| {
        let address = peer.ip().to_canonical();
        address.is_loopback() || address == local.ip().to_canonical()
    };
    let named = real_peer(&mut client, peer, settings);
    let named = within(deadline, Party::Client, limits, named).await?;
    // To a balancer on another host, loopback means that host.
    let is_this_host = is_here(peer) && is_here(named);
    let peer = match named.ip().to_canonical().is_loopback() && !is_here(peer) {
        true => peer,
        false => named,
    };
    let pool = &shared.pools.primary;
    let latest = (deadline - limits.login_time / 4).into_std();
    let lease = pool.acquire_for_login(latest, || shared.admission.has_waiters());
    let Ok(mut lease) = timeout_at(deadline, lease).await else {
        let fault = Party::Proxy.fault(
            "too many connections: every one that the proxy may have to the server is in use",
        );
        shared
            .telemetry
            .login_refused(Some(fault.cause.to_string()));
        return Err(turn_away(&mut client, ErrorKind::ER_CON_COUNT_ERROR, fault).await);
    };
    let dialled = within(
        deadline,
        Party::Server,
        limits,
        dial(shared, (peer, local), limits),
    )
    .await;
    let (mut server, greeting) = match dialled {
        Ok(Dialled::Greeted(server, greeting)) => (server, greeting),
        Ok(Dialled::TurnedAway(packet)) => {
            note_denial(shared, &packet);
            return client.send_packet(&packet).await.map(|()| None);
        }
        Err(fault) => return Err(turn_away(&mut client, ErrorKind::ER_UNKNOWN_ERROR, fault).await),
    };

    let address = peer.ip().to_canonical();
    let own_id = shared.pools.next_id();
    (applicant.id, applicant.address) = (own_id.unwrap_or(server.thread().id), address);
    let origin = Origin {
        address,
        is_this_host,
    };
    let mut state = SessionState::new(
        Arc::new(Client::new("", address)),
        origin,
        server.dialect(),
        greeting.collation.into(),
    );
    state.reset(shared.backend.facts());

    let mut exchange = Exchange {
        shared,
        limits,
        client: &mut client,
        server: Authentication::login(&mut server, limits.login_packet),
        error_code: None,
        learning: None,
    };
    let login = async {
        let greeted = timeout_at(deadline, exchange.greet(&greeting, own_id, &current)).await;
        let (response, offered) = exchange.in_time(greeted)?;
        let login = Login::parse(&response, offered).map_err(Party::Client.blame())?;
        applicant.user = excerpt(&String::from_utf8_lossy(login.user));
        let learning = |_| {
            Learning::new(
                &shared.pools.vault,
                &login,
                greeting.collation.into(),
                (peer, local),
                exchange.server.connection,
            )
        };
        exchange.learning = own_id.map(learning);
        let verdict = timeout_at(deadline, exchange.log_in(&greeting, &login)).await;
        let verdict = exchange.in_time(verdict)?;
        let mut identification = Identification {
            login: &login,
            settings,
            state: &mut state,
            before: None,
        };
        identification
            .conclude(&mut exchange, verdict, deadline, Some(pending))
            .await
    };
    match login.await {
        Ok(true) => {}
        Ok(false) => return Ok(None),
        Err(fault) => return Err(exchange.abort(fault).await),
    }
    let passport = exchange.passport(applicant.id).await?;
    if passport.is_none() {
        lease.keep_for_good();
    }
    Ok(Some(LoggedIn {
        settings: Arc::clone(settings),
        connections: Connections {
            client,
            server,
            lease: Some(lease),
        },
        state,
        passport,
        place,
    }))
}

/// With sharing the proxy has made room, but MySQL counts a connection for a moment after it has closed it.
async fn dial(
    shared: &Shared,
    (peer, local): (SocketAddr, SocketAddr),
    limits: &Limits,
) -> Result<Dialled, Fault> {
    let is_shared = shared.pools.primary.sharing().is_some();
    let is_full = |packet: &[u8]| {
        ErrorReply::parse(packet).is_some_and(|it| it.code == ErrorKind::ER_CON_COUNT_ERROR as u16)
    };
    let mut pauses = REDIAL_PAUSES.into_iter();
    loop {
        match shared.backend.dial(peer, local, limits).await? {
            Dialled::TurnedAway(packet)
                if is_shared
                    && is_full(&packet)
                    && let Some(pause) = pauses.next() =>
            {
                sleep(pause).await
            }
            dialled => return Ok(dialled),
        }
    }
}

fn take_places(shared: &Shared, limits: &Limits) -> Result<(Share, Share), Fault> {
    let too_many = |what: String| Party::Proxy.fault(format!("too many {what}"));
    let (FileLimit { files, sessions }, most) = (shared.file_limit, limits.connections);
    let Some(place) = shared.resources.connections.take_one(most.min(sessions)) else {
        return Err(too_many(match sessions < most {
            true => format!("connections: {files} open files (ulimit -n) allow {sessions}"),
            false => format!("connections (limits.connections={most})"),
        }));
    };
    let most = limits.pending_logins;
    let pending = shared.resources.logins.take_one(most);
    let pending = pending
        .ok_or_else(|| too_many(format!("logins under way (limits.pending_logins={most})")))?;
    Ok((place, pending))
}

async fn real_peer(
    client: &mut PacketStream,
    peer: SocketAddr,
    settings: &Settings,
) -> Result<SocketAddr, Fault> {
    let address = peer.ip().to_canonical();
    match settings
        .trusted_proxies
        .iter()
        .any(|network| network.contains(&address))
    {
        true => Ok(balancer::read_header(client).await?.unwrap_or(peer)),
        false => Ok(peer),
    }
}

async fn within<T>(
    deadline: Instant,
    party: Party,
    limits: &Limits,
    step: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let outcome = timeout_at(deadline, step).await;
    outcome.map_err(|_| late(party, limits))?
}

/// Sends an error in place of the greeting.
async fn turn_away(client: &mut PacketStream, kind: ErrorKind, fault: Fault) -> Fault {
    let mut answer = Answer::new(0, Capabilities::empty());
    answer.error(kind, &fault.message());
    let _ = timeout(FAREWELL, client.send(answer.bytes())).await;
    fault
}
