//! Ways to connect, the same for the server and for the proxy.

use std::fmt;
use std::net::SocketAddr;
use std::process::Command;

use mysql_async::{Conn, OptsBuilder, SslOpts};

use super::{Flavor, Login, Raw, within};

/// Displays as its name.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub password: String,
}

impl User {
    pub fn new(name: &str, password: &str) -> Self {
        Self {
            name: name.into(),
            password: password.into(),
        }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Where to connect, and the database to start in.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub database: Option<String>,
}

impl Endpoint {
    /// Options for a plain connection that sends no statement of the driver's own.
    pub fn opts(&self, user: &User) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname(self.address.ip().to_string())
            .tcp_port(self.address.port())
            .user(Some(&user.name))
            .pass(Some(&user.password))
            .db_name(self.database.as_ref())
            // The driver would otherwise ask for the server's socket and go round the proxy.
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800))
    }

    /// Options for a TLS connection that accepts any certificate.
    pub fn tls_opts(&self, user: &User) -> OptsBuilder {
        let trusting = SslOpts::default()
            .with_danger_accept_invalid_certs(true)
            .with_danger_skip_domain_validation(true);
        self.opts(user).ssl_opts(trusting)
    }

    pub async fn try_connect(&self, user: &User) -> mysql_async::Result<Conn> {
        within("a login", Conn::new(self.opts(user))).await
    }

    pub async fn connect(&self, user: &User) -> Conn {
        let conn = self.try_connect(user).await;
        conn.unwrap_or_else(|error| panic!("{user} cannot log in at {}: {error}", self.address))
    }

    /// A logged-in client that sends and receives exact packets.
    pub async fn raw(&self, user: &User) -> Raw {
        Login::new(user).at(self).await
    }

    /// The stock CLI of `flavor`, in batch mode and in the database. Add `-e` or feed it input.
    pub fn cli(&self, flavor: Flavor, user: &User) -> Command {
        let mut command = self.tool(flavor, "", user);
        command.arg("--batch").args(&self.database);
        command
    }

    /// Another stock tool of `flavor`, such as `dump`, with the arguments that connect it.
    pub fn tool(&self, flavor: Flavor, tool: &str, user: &User) -> Command {
        let mut command = Command::new(flavor.tool(tool));
        command
            .args([
                "--no-defaults",
                "--protocol=tcp",
                "--default-character-set=utf8mb4",
            ])
            .arg(format!("--host={}", self.address.ip()))
            .arg(format!("--port={}", self.address.port()))
            .arg(format!("--user={user}"))
            .env("MYSQL_PWD", &user.password);
        command
    }
}
