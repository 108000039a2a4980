//! Which account the server gave a client, and whether the client could have had it directly.
//!
//! The server sees the proxy's address and, over a socket, the proxy's OS user. Neither may get a
//! client an account that is not meant for it.

use super::host;
use crate::backend::{ErrorReply, ServerConnection};
use crate::config::Settings;
use crate::net::Fault;
use crate::session::state::Origin;

pub const MUST_CHANGE_PASSWORD: u16 = 1820;
const WRONG_VALUE: u16 = 1231;

pub struct Account {
    /// Whose rights the session has. Empty for an anonymous account.
    pub user: String,
    /// The user and host part of the account that logged in. Under `GRANT PROXY` it is another.
    login: (String, String),
}

pub enum Check {
    /// With the account, if it had to be asked for.
    Passed(Option<Account>),
    Failed(String),
    /// The server will say nothing of the account until it has a new password.
    PasswordExpired,
}

impl Account {
    /// The casts keep the answer in UTF-8, and the limit overrides `sql_select_limit`.
    pub async fn ask(server: &mut ServerConnection) -> Result<Result<Self, ErrorReply>, Fault> {
        let sql = "SELECT CAST(CURRENT_USER() AS BINARY), CAST(@@proxy_user AS BINARY) LIMIT 1";
        let row = server.query(sql).await?.map(|mut rows| rows.pop());
        Ok(row.and_then(|row| {
            let account = match row.as_deref() {
                Some([current, proxy]) => Self::parse(current, proxy),
                _ => None,
            };
            account.ok_or_else(|| ErrorReply {
                code: 0,
                state: String::new(),
                message: "CURRENT_USER() named no account".into(),
            })
        }))
    }

    /// After the server's OK. What cannot be checked fails.
    pub async fn check(
        server: &mut ServerConnection,
        settings: &Settings,
        origin: Origin,
    ) -> Result<Check, Fault> {
        if server.dialer().is_socket() {
            match server.value("SHOW CREATE USER CURRENT_USER()").await? {
                Ok(text) if text.contains("unix_socket") || text.contains("auth_socket") => {
                    let why = "this account can log in by OS identity, which over the server's \
                               socket is the proxy's; use an account with a password only, or a \
                               TCP --backend";
                    return Ok(Check::Failed(why.into()));
                }
                Ok(_) => {}
                // Only a login that used a password is held to its expiry.
                Err(error) if error.code == MUST_CHANGE_PASSWORD => {}
                Err(ErrorReply { message, .. }) => {
                    let why = format!("cannot check how this account logs in: {message}");
                    return Ok(Check::Failed(why));
                }
            }
        }
        if origin.is_this_host || server.dialer().sends_proxy_header() {
            return Ok(Check::Passed(None));
        }

        let account = match Self::ask(server).await? {
            Ok(account) => account,
            Err(error) if error.code == MUST_CHANGE_PASSWORD => {
                match Self::ask_while_expired(server).await? {
                    Some(account) => account,
                    None => return Ok(Check::PasswordExpired),
                }
            }
            Err(ErrorReply { message, .. }) => {
                let why = format!("cannot check this account's host: {message}");
                return Ok(Check::Failed(why));
            }
        };
        let (user, host) = &account.login;
        let name = format!("{user}@{host}");
        if settings.proxied_accounts.contains(&name) || host::fits(host, origin.address).await {
            return Ok(Check::Passed(Some(account)));
        }
        Ok(Check::Failed(format!(
            "the account '{name}' is not for clients at {}; if it is meant to be reached through \
             the proxy, list it in proxied_accounts",
            origin.address
        )))
    }

    /// MariaDB and MySQL 5.7 run no SELECT for an expired password, but they try a SET, and its
    /// error quotes the value that they turn down. Later MySQL runs neither.
    async fn ask_while_expired(server: &mut ServerConnection) -> Result<Option<Self>, Fault> {
        let sql = "SET SESSION sql_mode = CONCAT('<<', HEX(CURRENT_USER()), '>>')";
        let error = server.query(sql).await?.err();
        let error = error.filter(|error| error.code == WRONG_VALUE);
        Ok(error.and_then(|ErrorReply { message, .. }| {
            let hex = message.split_once("<<")?.1.split_once(">>")?.0;
            Self::parse(&String::from_utf8(hex::decode(hex).ok()?).ok()?, "")
        }))
    }

    /// From `user@host`, and from `'user'@'host'` or nothing.
    fn parse(current: &str, proxy: &str) -> Option<Self> {
        let (user, host) = current.rsplit_once('@')?;
        let login = match proxy {
            "" => (user, host),
            _ => proxy
                .strip_prefix('\'')?
                .strip_suffix('\'')?
                .rsplit_once("'@'")?,
        };
        Some(Self {
            user: user.into(),
            login: (login.0.into(), login.1.into()),
        })
    }
}
