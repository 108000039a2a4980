//! Who a session is, as its login or a change of user leaves it.

use std::sync::Arc;

use tokio::time::timeout;

use super::account::Account;
use super::exchange::Exchange;
use crate::backend::Authentication;
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::session::connections::Connections;
use crate::session::shared::Shared;
use crate::session::state::SessionState;
use crate::wire::{Login, ok_status};
use crate::workload::Client;

/// Attributes are the client's own words, and are kept with history; longer ones are cut.
const MAX_ATTRIBUTE: usize = 1024;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_ATTRIBUTE)]).into_owned()
}

impl Exchange<'_> {
    /// Passes on the server's verdict, and says whether it was an OK. The identity changes only then.
    pub async fn conclude(
        &mut self,
        verdict: &[u8],
        login: &Login<'_>,
        settings: &Settings,
        state: &mut SessionState,
        before: Option<&Client>,
    ) -> Result<bool, Fault> {
        let accepted = verdict.first() == Some(&0x00);
        if accepted {
            let account =
                match Account::check(self.server.connection, settings, state.origin).await? {
                    Ok(account) => account.map(|account| account.user),
                    Err(why) => {
                        self.server.connection.quit().await;
                        return Err(Party::Proxy.fault(format!("access denied: {why}")));
                    }
                };
            let user = account.clone().unwrap_or_else(|| text(login.user));
            state.client = Arc::new(describe(user, login, settings, state, before));
            state.account = account;
            state.database = text(login.database);
            state.login_collation = login.collation.unwrap_or(state.login_collation);
            state.dialect.set_collation(state.login_collation);
            state.see(ok_status(verdict).ok());
        }
        self.client.send_packet(verdict).await?;
        Ok(accepted)
    }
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
/// then closes the connection, and MariaDB keeps the old user.
pub async fn change_user(
    shared: &Shared,
    connections: &mut Connections,
    state: &mut SessionState,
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

    let mut exchange = Exchange {
        shared,
        limits,
        client: &mut connections.client,
        server: Authentication::change_user(&mut connections.server, limits.login_packet),
    };
    let change = async {
        let verdict = exchange.change_user(&login).await?;
        exchange
            .conclude(&verdict, &login, &settings, state, Some(&before))
            .await
    };
    let outcome = timeout(limits.login_time, change).await;
    match outcome.unwrap_or_else(|_| Err(exchange.timed_out())) {
        Ok(_) => Ok(true),
        Err(fault) => Err(exchange.abort(fault).await),
    }
}
