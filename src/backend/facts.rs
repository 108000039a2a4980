//! What the proxy needs to know of the server.

use super::connection::{ServerConnection, number};
use super::error::Error;
use super::grants::Grants;
use crate::sql::Flavor;

/// The server's global settings, as last read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerFacts {
    pub flavor: Flavor,
    /// As the server shows it.
    pub version: String,
    /// As it was built.
    pub release: String,
    pub max_allowed_packet: usize,
    pub max_connections: usize,
    pub sql_mode: String,
    /// Whether the names of databases and tables are compared without regard to case.
    pub lower_case_table_names: bool,
    /// Whether a password login can get another account's rights, by `GRANT PROXY`.
    pub check_proxy_users: bool,
    /// Whether `init_connect` runs SQL at each login.
    pub has_init_connect: bool,
    /// The control account, as `user@host`.
    pub account: String,
    pub grants: Grants,
}

impl ServerFacts {
    pub(super) async fn read(
        connection: &mut ServerConnection,
        release: String,
        grants: Grants,
    ) -> Result<Self, Error> {
        // MariaDB passes over the comment.
        let sql = "SELECT @@version, @@global.max_allowed_packet, \
                   @@global.sql_mode, @@lower_case_table_names, \
                   0 /*!50707 + @@global.check_proxy_users */, CURRENT_USER(), @@global.init_connect <> '', @@global.max_connections";
        let [
            version,
            packet,
            sql_mode,
            lower_case,
            proxies,
            account,
            init_connect,
            connections,
        ] = connection.row(sql).await?;
        Ok(Self {
            flavor: connection.flavor(),
            version,
            release,
            check_proxy_users: number(&proxies)? != 0,
            max_allowed_packet: number(&packet)? as usize,
            max_connections: number(&connections)? as usize,
            sql_mode,
            lower_case_table_names: number(&lower_case)? != 0,
            account,
            has_init_connect: init_connect == "1",
            grants,
        })
    }
}
