//! Holds a login that the server has accepted to the `max_connections` of its groups.

use std::sync::Arc;

use super::account::Account;
use super::exchange::Exchange;
use crate::backend::ServerConnection;
use crate::config::Settings;
use crate::groups::SessionLogin;
use crate::net::{Fault, Party};
use crate::session::state::SessionState;

/// Counts the session in its groups. If one is full, the session leaves the server as any client
/// may, so the server holds nothing against the account or the proxy's host.
pub async fn enter_groups(
    exchange: &mut Exchange<'_>,
    settings: &Settings,
    state: &mut SessionState,
) -> Result<(), Fault> {
    let caps = exchange.shared.admission.session_caps();
    let describe = |state: &SessionState| SessionLogin {
        client: Arc::clone(&state.client),
        database: state.database.as_str().into(),
    };
    let login = describe(state);
    let Err(full) = caps.enter(&mut state.counted, login) else {
        return Ok(());
    };
    let server = &mut *exchange.server.connection;
    if is_admin(server, settings, state).await? {
        let login = describe(state);
        caps.enter_as_admin(&mut state.counted, login);
        return Ok(());
    }
    server.quit().await;
    let refusal = caps.refuse(server.thread().id, &state.client, full);
    exchange.error_code = Some(refusal.code());
    Err(Party::Proxy.fault(refusal.to_string()))
}

/// The name typed at login proves nothing: an anonymous account accepts any.
async fn is_admin(
    server: &mut ServerConnection,
    settings: &Settings,
    state: &mut SessionState,
) -> Result<bool, Fault> {
    if state.account.is_none() && settings.is_admin(&state.client.user) {
        state.account = Account::ask(server).await?.ok().map(|it| it.user);
    }
    let account = state.account.as_deref();
    Ok(account.is_some_and(|user| settings.is_admin(user)))
}
