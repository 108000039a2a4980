//! From a grant to a connection that has a parked session's state.

use std::sync::Arc;
use std::time::Instant;

use super::counters::Counters;
use super::ledger::{Fit, Purpose, Spare};
use super::leftovers::Leftovers;
use super::passport::Passport;
use super::saved_state::{SavedState, WHO, select_bytes};
use super::server_pool::{Grant, Lease, ServerPool};
use crate::backend::{Authentication, Dialled, Error, ErrorReply, ServerConnection};
use crate::config::Limits;
use crate::net::{Fault, Party};
use crate::wire::{Capabilities, Command, Plugin, Status};

/// The server is full, or is shutting down or starting.
const SERVER_BUSY: [u16; 3] = [1040, 1053, 3168];
/// The account is at one of its own limits.
const ACCOUNT_BUSY: [u16; 2] = [1203, 1226];
/// They are about the proxy's host or the handshake, and say nothing of the secret.
const NOT_OF_THE_SECRET: [u16; 6] = [1042, 1043, 1047, 1129, 1130, 1135];

#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    /// It is worth another try.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    AccountBusy(ErrorReply),
    /// The session can never run on this server again.
    #[error("{0}")]
    Impossible(String),
}

impl From<Fault> for ResumeError {
    fn from(fault: Fault) -> Self {
        Self::Unavailable(fault.cause.into())
    }
}

fn refused() -> ResumeError {
    ResumeError::Impossible(
        "the server no longer accepts the password that it logged in with".into(),
    )
}

pub struct Resumed {
    pub lease: Lease,
    pub connection: ServerConnection,
    pub counters: Counters,
}

struct Resumption<'a> {
    pool: &'a ServerPool,
    passport: &'a Arc<Passport>,
    state: &'a SavedState,
    limits: &'a Limits,
}

/// Takes at most `limits.login_time`, and must not be dropped: the server would count a login that
/// is left half-done against the proxy's host.
pub async fn resume(
    Grant { lease, spare }: Grant,
    passport: &Arc<Passport>,
    state: &Arc<SavedState>,
    limits: &Limits,
) -> Result<Resumed, ResumeError> {
    let resumption = Resumption {
        pool: lease.pool(),
        passport,
        state,
        limits,
    };
    let connect = async {
        if let Some(spare) = spare {
            let fit = spare.fit(&Purpose::Resume(Arc::clone(passport), Arc::clone(state)));
            if let Some(reused) = resumption.reuse(*spare, fit).await? {
                return Ok(reused);
            }
        }
        let mut connection = resumption.dial().await?;
        match resumption.restore(&mut connection).await {
            Ok(counters) => Ok((connection, counters)),
            Err(error) => {
                Lease::quit(&mut connection).await;
                Err(error)
            }
        }
    };
    let limit = limits.login_time;
    let late = |_| {
        ResumeError::Unavailable(format!(
            "the login took too long (limits.login_time={limit:?})"
        ))
    };
    let (connection, counters) = tokio::time::timeout(limit, connect).await.map_err(late)??;
    Ok(Resumed {
        lease,
        connection,
        counters,
    })
}

impl Resumption<'_> {
    /// `None` if a new connection is needed after all.
    async fn reuse(
        &self,
        spare: Spare<ServerConnection>,
        mut fit: Fit,
    ) -> Result<Option<(ServerConnection, Counters)>, ResumeError> {
        let mut connection = spare.connection;
        if self
            .pool
            .sharing()
            .is_some_and(|it| it.parks_between_statements)
        {
            fit = fit.min([Fit::None, Fit::AfterChangeOfUser, Fit::AsItIs][fastrand::usize(..3)]);
        }
        let is_here =
            spare.thread == std::thread::current().id() || connection.stream.adopt().is_ok();
        let is_former = self.pool.was_replaced_since(connection.thread().opened);
        if !is_here || is_former || !connection.stream.is_silent() {
            return Ok(None);
        }
        if fit == Fit::AsItIs {
            return Ok(Some((connection, spare.counters)));
        }
        // A change of user would not run `init_connect`.
        if fit == Fit::AfterChangeOfUser && !self.has_init_connect() {
            let mut login = Authentication::change_user(&mut connection, self.limits.login_packet);
            match self.prove(&mut login, None).await {
                Ok(()) if let Ok(counters) = self.restore(&mut connection).await => {
                    return Ok(Some((connection, counters)));
                }
                Err(error @ ResumeError::Impossible(_)) => return Err(error),
                _ => {}
            }
        }
        Lease::quit(&mut connection).await;
        Ok(None)
    }

    fn has_init_connect(&self) -> bool {
        self.pool
            .backend
            .facts()
            .is_none_or(|it| it.has_init_connect)
    }

    async fn dial(&self) -> Result<ServerConnection, ResumeError> {
        let Passport {
            profile,
            ends: (client, local),
            is_encrypted,
            ..
        } = &**self.passport;
        let credential = self.passport.credential().map_err(|_| refused())?;
        let trial = credential.trial(&self.pool.name).await;
        if credential.is_refused() || credential.is_refused_by(&self.pool.name) {
            return Err(refused());
        }
        let (mut connection, greeting) =
            match self.pool.backend.dial(*client, *local, self.limits).await? {
                Dialled::Greeted(connection, greeting) => (connection, greeting),
                Dialled::TurnedAway(packet) => {
                    return Err(ResumeError::Unavailable(Error::denial(&packet).to_string()));
                }
            };
        connection.capabilities = profile.capabilities;
        let encrypt = connection
            .dialer()
            .wants_tls(greeting.capabilities, *is_encrypted);
        let mut login = Authentication::login(&mut connection, self.limits.login_packet);
        let attempt = async {
            if !(greeting.capabilities | Capabilities::MYSQL).contains(profile.capabilities) {
                return Err(ResumeError::Impossible(
                    "the server lacks a capability that the client has agreed on".into(),
                ));
            }
            let encrypt = encrypt.map_err(Party::Proxy.blame())?;
            if encrypt {
                login.encrypt(&profile.preamble(true)).await?;
            }
            self.prove(&mut login, Some(encrypt)).await
        };
        if let Err(error) = attempt.await {
            let _ = login.withdraw().await;
            return Err(error);
        }
        if let Some(trial) = trial {
            trial.pass();
        }
        Ok(connection)
    }

    /// `handshake` says whether a new connection is encrypted, and is `None` for a change of user.
    async fn prove(
        &self,
        login: &mut Authentication<'_>,
        handshake: Option<bool>,
    ) -> Result<(), ResumeError> {
        let credential = self.passport.credential().map_err(|_| refused())?;
        let turn = credential.turn(&self.pool.name);
        let mut refused_at = turn.lock().await;
        let secret = credential
            .secret()
            .filter(|_| refused_at.is_none())
            .ok_or_else(refused)?;
        // The server asks again for a `sha256_password`.
        let plugin = match credential.plugin {
            Plugin::CachingSha2 => Plugin::CachingSha2,
            _ => Plugin::Native,
        };
        let proof = secret
            .expose()
            .proof(plugin, login.nonce())
            .unwrap_or_default();
        let first = match handshake {
            Some(encrypt) => self.passport.profile.handshake(encrypt, plugin, &proof),
            None => self.passport.profile.change_user(plugin, &proof),
        };
        let cause = match login.prove(&first, plugin, secret.expose()).await {
            Ok(()) => return Ok(()),
            Err(Error::Refused(error)) if ACCOUNT_BUSY.contains(&error.code) => {
                return Err(ResumeError::AccountBusy(error));
            }
            Err(Error::Refused(error))
                if ![&SERVER_BUSY[..], &NOT_OF_THE_SECRET]
                    .concat()
                    .contains(&error.code) =>
            {
                error.message
            }
            Err(Error::Login(cause)) => cause,
            Err(error) => return Err(ResumeError::Unavailable(error.to_string())),
        };
        *refused_at = Some(Instant::now());
        if self.pool.replica.is_none() {
            credential.forget();
        }
        let user = String::from_utf8_lossy(&self.passport.profile.user);
        tracing::warn!(server = %self.pool.name, %user, cause, "a learnt credential was refused, and will not be tried again");
        Err(ResumeError::Impossible(format!(
            "the server no longer accepts its login: {cause}"
        )))
    }

    async fn restore(&self, connection: &mut ServerConnection) -> Result<Counters, ResumeError> {
        let mut counters = Counters::default();
        if self.has_init_connect() {
            counters = Counters::begin(connection, true).await?;
        }
        let (dialect, capabilities) = (
            self.pool.backend.dialect_of(connection),
            connection.capabilities,
        );
        let restoration =
            self.state
                .restoration(dialect, capabilities, self.pool.replica.is_some());
        counters.sets += restoration.sets;
        let query = |sql: &str| Command::query(sql, capabilities);
        let mut commands = vec![query(&select_bytes(WHO, ""))];
        commands.extend(restoration.commands);
        commands.extend(Counters::witness(dialect.flavor()).map(query));
        connection.send_commands(&commands).await?;

        let mut replies = Vec::new();
        for _ in &commands {
            replies.push(connection.next_reply().await?);
        }
        let replies: Vec<_> = replies
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|error| match error.code {
                code if SERVER_BUSY.contains(&code) => ResumeError::Unavailable(error.to_string()),
                // Its message may quote a value.
                1231 | 1232 => {
                    ResumeError::Impossible("a variable of its cannot be set again".into())
                }
                _ => ResumeError::Impossible(format!(
                    "its state cannot be put back: {}",
                    error.message
                )),
            })?;
        let who = replies.iter().flat_map(|it| it.rows.iter().flatten());
        let who = Vec::from_iter(who.map(|it| it.as_deref().unwrap_or("")));
        let Some((account, server)) = who.split_first() else {
            return Err(Party::Server
                .fault("did not say whose connection it is")
                .into());
        };
        if self.pool.replica.is_none() && server.join(" ") != *self.state.server {
            return Err(ResumeError::Impossible(
                "the server has been replaced by another".into(),
            ));
        }
        if let (Some(replica), Some(id)) = (&self.pool.replica, server.last())
            && !replica.is_server(id)
        {
            let why = "its address leads to another server than the one whose lag is known";
            return Err(ResumeError::Unavailable(why.into()));
        }
        if **account != *self.state.account {
            return Err(ResumeError::Impossible(format!(
                "its login now leads to another account, {account}"
            )));
        }
        if replies
            .iter()
            .any(|it| it.status.contains(Status::HAS_WARNINGS))
            && Counters::witness(dialect.flavor()).is_none()
        {
            Leftovers::clear_warnings(connection).await?;
        }
        Ok(counters)
    }
}
