//! What the proxy needs to know of the server.

use super::connection::{ServerConnection, number};
use super::error::Error;
use super::grants::Grants;
use crate::sql::Flavor;
use std::borrow::Cow;

/// The server's global settings, as last read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerFacts {
    pub flavor: Flavor,
    pub version: String,
    pub max_allowed_packet: usize,
    pub sql_mode: String,
    /// Whether the names of databases and tables are compared without regard to case.
    pub lower_case_table_names: bool,
    /// The control account, as `user@host`.
    pub account: String,
    pub grants: Grants,
}

impl ServerFacts {
    pub(super) async fn read(
        connection: &mut ServerConnection,
        grants: Grants,
    ) -> Result<Self, Error> {
        let sql = "SELECT @@version, @@global.max_allowed_packet, \
                   @@global.sql_mode, @@lower_case_table_names, CURRENT_USER()";
        let [version, packet, sql_mode, lower_case, account] = connection.row(sql).await?;
        Ok(Self {
            flavor: connection.flavor(),
            version,
            max_allowed_packet: number(&packet)? as usize,
            sql_mode,
            lower_case_table_names: number(&lower_case)? != 0,
            account,
            grants,
        })
    }

    /// The one spelling of all the names that the server takes for this database or table.
    pub fn stored_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if !self.lower_case_table_names {
            return name.into();
        }
        // Letter by letter, as the server does it.
        let lower = |c: char| c.to_lowercase().next().unwrap_or(c);
        name.chars().map(lower).collect()
    }
}
