//! Which account the server gave a client, and whether the client could have had it directly.
//!
//! The server sees the proxy's address and, over a socket, the proxy's OS user. Neither may open
//! a door for a client.

use super::host;
use crate::backend::ServerConnection;
use crate::config::Settings;
use crate::net::Fault;
use crate::session::state::Origin;

pub struct Account {
    /// Empty for an anonymous account.
    pub user: String,
    host: String,
}

impl Account {
    /// The cast keeps the answer in UTF-8, and the limit overrides `sql_select_limit`.
    pub async fn ask(server: &mut ServerConnection) -> Result<Result<Self, String>, Fault> {
        let told = server
            .value("SELECT CAST(CURRENT_USER() AS BINARY) LIMIT 1")
            .await?
            .map_err(|error| error.message);
        Ok(told.and_then(|name| match name.rsplit_once('@') {
            Some((user, host)) => Ok(Self {
                user: user.into(),
                host: host.into(),
            }),
            None => Err("CURRENT_USER() named no account".into()),
        }))
    }

    /// After the server's OK. Gives the account if it had to be asked for, or why the client is
    /// turned away. What cannot be checked is refused.
    pub async fn check(
        server: &mut ServerConnection,
        settings: &Settings,
        origin: Origin,
    ) -> Result<Result<Option<Self>, String>, Fault> {
        if server.dialer().is_socket() {
            let refusal = match server.value("SHOW CREATE USER CURRENT_USER()").await? {
                Err(error) => Some(format!("cannot check how this account logs in: {}", error.message)),
                Ok(text) => ["unix_socket", "auth_socket"].iter().any(|plugin| text.contains(plugin)).then(|| {
                    "this account can log in by OS identity, which over the server's socket is the \
                     proxy's; use an account with a password only, or a TCP --backend"
                        .into()
                }),
            };
            if let Some(refusal) = refusal {
                return Ok(Err(refusal));
            }
        }
        if origin.is_this_host || server.dialer().sends_proxy_header() {
            return Ok(Ok(None));
        }

        let account = match Self::ask(server).await? {
            Ok(account) => account,
            Err(error) => return Ok(Err(format!("cannot check this account's host: {error}"))),
        };
        let name = format!("{}@{}", account.user, account.host);
        if settings.proxied_accounts.contains(&name)
            || host::fits(&account.host, origin.address).await
        {
            return Ok(Ok(Some(account)));
        }
        Ok(Err(format!(
            "the account '{name}' is not for clients at {}; if it is meant to be reached through \
             the proxy, list it in proxied_accounts",
            origin.address
        )))
    }
}
