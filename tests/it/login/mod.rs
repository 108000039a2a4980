//! The server does the login, and the proxy relays it.

mod change_user;
mod greeting;
mod methods;
mod names;
mod old_tls;
mod origin;
mod plugins;
mod tls;

use crate::support::raw::Caps;
use crate::support::*;

const ACCESS_DENIED: u16 = 1045;

fn login(user: &User, tls: bool) -> Login {
    Login::new(user).with(if tls { Caps::CLIENT_SSL } else { Caps::empty() })
}

async fn current_user(raw: &mut Raw) -> String {
    raw.value("SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)")
        .await
}

async fn refusal(login: &Login, endpoint: &Endpoint) -> ServerError {
    match login.try_at(endpoint).await {
        Ok(_) => panic!("let in: {login:?}"),
        Err(packet) => packet.error(),
    }
}

/// What the server says of its own end of the connection.
async fn server_leg_is_encrypted(raw: &mut Raw) -> bool {
    let reply = raw.query("SHOW SESSION STATUS LIKE 'Ssl_version'").await;
    reply.iter().any(|packet| packet.contains(b"TLSv"))
}
