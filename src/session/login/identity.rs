//! Who a session is, as its login or a change of user leaves it.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::account::{Account, Check};
use super::cap::enter_groups;
use super::exchange::Exchange;
use super::expired::await_new_password;
use super::learning::Learning;
use crate::backend::{Authentication, ServerConnection};
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::pool::Passport;
use crate::session::budget::Share;
use crate::session::connections::Connections;
use crate::session::shared::Shared;
use crate::session::state::SessionState;
use crate::wire::{Login, Plugin, ok_status};
use crate::workload::Client;

/// Attributes are the client's own words, and are kept with history; longer ones are cut.
const MAX_ATTRIBUTE: usize = 1024;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_ATTRIBUTE)]).into_owned()
}

/// A login that the server has answered, on its way to becoming the session's identity.
pub struct Identification<'a> {
    pub login: &'a Login<'a>,
    pub settings: &'a Settings,
    pub state: &'a mut SessionState,
    /// Who the session was before a change of user.
    pub before: Option<&'a Client>,
}

impl Identification<'_> {
    /// Passes on the server's verdict, and says whether the client is in. The identity changes only
    /// then. `pending` is given up if the client has to be waited for, which no deadline bounds.
    pub async fn conclude(
        &mut self,
        exchange: &mut Exchange<'_>,
        mut verdict: Vec<u8>,
        mut deadline: Instant,
        mut pending: Option<Share>,
    ) -> Result<bool, Fault> {
        let limits = exchange.limits;
        if verdict.first() != Some(&0x00) {
            return exchange.client.send_packet(&verdict).await.map(|()| false);
        }
        loop {
            let outcome = timeout_at(deadline, self.identify(exchange, &verdict)).await;
            let is_identified = exchange.in_time(outcome)?;
            exchange.client.send_packet(&verdict).await?;
            if is_identified {
                return Ok(true);
            }
            drop(pending.take());
            exchange
                .learning
                .iter_mut()
                .for_each(|it| it.is_unrepeatable = true);
            let (client, server) = (&mut *exchange.client, &mut *exchange.server.connection);
            let renewal =
                await_new_password(client, server, self.state.dialect, limits.login_packet);
            verdict = Box::pin(renewal).await?;
            deadline = Instant::now() + limits.login_time;
        }
    }

    /// False if that must wait for a new password.
    async fn identify(&mut self, exchange: &mut Exchange<'_>, ok: &[u8]) -> Result<bool, Fault> {
        let may_be_another = self.may_be_another_user(exchange.server.plugin());
        let (login, server) = (self.login, &mut *exchange.server.connection);
        let state = &mut *self.state;
        state.login_collation = login.collation.unwrap_or(state.login_collation);
        state.dialect.set_collation(state.login_collation);
        state.see(ok_status(ok).ok());

        let account = match Account::check(server, self.settings, state.origin).await? {
            Check::Passed(None) if may_be_another => Account::ask(server).await?.ok(),
            Check::Passed(account) => account,
            Check::PasswordExpired => return Ok(false),
            Check::Failed(why) => {
                server.quit().await;
                return Err(Party::Proxy.fault(format!("access denied: {why}")));
            }
        };
        state.account = account.map(|account| account.user);
        let user = state.account.clone().unwrap_or_else(|| text(login.user));
        state.client = Arc::new(describe(user, login, self.settings, state, self.before));

        learn_dialect(server, state).await?;
        state.database = state.dialect.database_name(&text(login.database));
        state.database_is_new = true;
        if !login.database.is_ascii() {
            confirm_database(server, state).await?;
        }
        enter_groups(exchange, self.settings, state).await?;
        Ok(true)
    }

    /// Whether the session's user can differ from the name that was typed. The server converts a name
    /// from the client's character set, and `GRANT PROXY` takes a setting or an external login method.
    fn may_be_another_user(&self, plugin: Plugin) -> bool {
        let facts = self.state.server.as_ref();
        !self.login.user.is_ascii()
            || matches!(plugin, Plugin::ClearText | Plugin::Other)
            || facts.is_none_or(|facts| facts.check_proxy_users)
    }
}

/// Takes in what no greeting tells. The control connection knows it, unless it is down or was last
/// on another server.
async fn learn_dialect(
    server: &mut ServerConnection,
    state: &mut SessionState,
) -> Result<(), Fault> {
    let facts = state.server.as_ref();
    if let Some(facts) = facts.filter(|facts| server.shows_version(&facts.version)) {
        state.dialect.set_release(&facts.release);
        state.dialect.lower_case_names = facts.lower_case_table_names;
        return Ok(());
    }
    if let Ok(release) = server.release().await? {
        state.dialect.set_release(&release);
    }
    let sql = "SELECT CAST(@@lower_case_table_names > 0 AS BINARY) LIMIT 1";
    state.dialect.lower_case_names = server.value(sql).await?.is_ok_and(|it| it == "1");
    Ok(())
}

/// Asks the server what it has made of the name of the current database.
pub async fn confirm_database(
    server: &mut ServerConnection,
    state: &mut SessionState,
) -> Result<(), Fault> {
    state.database_in_doubt = false;
    if let Ok(name) = server
        .value("SELECT CAST(DATABASE() AS BINARY) LIMIT 1")
        .await?
    {
        state.database = state.dialect.database_name(&name);
        state.database_is_new = true;
    }
    Ok(())
}

/// A change of user that brings no attributes keeps the old ones.
fn describe(
    user: String,
    login: &Login<'_>,
    settings: &Settings,
    state: &SessionState,
    before: Option<&Client>,
) -> Client {
    let source = login
        .attribute("program_name")
        .or_else(|| login.attribute("_client_name"));
    let tags = login.attribute("client_tags").map(|list| {
        let list = text(list);
        list.split(',')
            .map(str::trim)
            .filter(|tag| !tag.is_empty())
            .map(String::from)
            .collect()
    });
    Client {
        address: state.origin.address,
        original_user: before.map_or(&user, |before| &before.original_user).clone(),
        user_groups: settings.groups_of(&user).to_vec(),
        source: source.map_or_else(|| state.client.source.clone(), text),
        tags: tags.unwrap_or_else(|| state.client.tags.clone()),
        user,
    }
}

/// Says whether the server has dropped the session's state, which it does even on a denial. MySQL
/// then closes the connection, and MariaDB keeps the old user. `passport` comes with whether the
/// session has ever moved.
pub async fn change_user(
    shared: &Shared,
    connections: &mut Connections,
    state: &mut SessionState,
    passport: Option<(&mut Arc<Passport>, bool)>,
    payload: &[u8],
) -> Result<bool, Fault> {
    let settings = Arc::clone(&shared.current.load().settings);
    let limits = &settings.limits;
    let login = match Login::parse_change_user(payload, connections.capabilities()) {
        Ok(login) => login,
        Err(malformed) => {
            return connections
                .refuse_malformed(malformed)
                .await
                .map(|()| false);
        }
    };
    state.reset(shared.backend.facts());
    state.account = None;
    let before = Arc::clone(&state.client);

    let learning = passport.as_ref().map(|(it, _)| {
        let mut learning = Learning::new(
            &shared.pools.vault,
            &login,
            state.login_collation,
            it.ends,
            &connections.server,
        );
        learning.first_nonce = Some(it.nonce);
        learning
    });
    let mut exchange = Exchange {
        shared,
        limits,
        client: &mut connections.client,
        server: Authentication::change_user(&mut connections.server, limits.login_packet),
        error_code: None,
        learning,
    };
    let has_moved = passport.as_ref().is_some_and(|(_, has_moved)| *has_moved);
    let deadline = Instant::now() + limits.login_time;
    let mut identification = Identification {
        login: &login,
        settings: &settings,
        state,
        before: Some(&before),
    };
    let change = async {
        let verdict = timeout_at(deadline, exchange.change_user(&login, has_moved)).await;
        let verdict = exchange.in_time(verdict)?;
        let is_in = identification
            .conclude(&mut exchange, verdict, deadline, None)
            .await?;
        if let Some((old, _)) = passport.filter(|_| is_in)
            && let Some(new) = exchange.passport(old.id).await?
        {
            *old = Arc::new(new);
        }
        Ok(())
    };
    match change.await {
        Ok(()) => Ok(true),
        Err(fault) => Err(exchange.abort(fault).await),
    }
}
