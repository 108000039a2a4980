//! Asks a server how it logs and replicates.

use super::position::Identity;
use crate::backend::connection::{ResultSet, ServerConnection, number};
use crate::backend::error::{Error, ErrorReply};
use crate::backend::grants::quote_account;
use crate::sql::Flavor;

const ER_PARSE_ERROR: u16 = 1064;
const ER_SPECIFIC_ACCESS_DENIED: u16 = 1227;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    pub flavor: Flavor,
    pub identity: Identity,
    pub server_id: String,
    pub has_gtids: bool,
    pub has_binary_log: bool,
    pub is_read_only: bool,
    /// The name of a filter on its binary log. An error holds the GRANT that would tell.
    pub log_filter: Result<Option<String>, String>,
    pub channels: Result<Vec<Channel>, String>,
}

/// One source from which a server replicates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Channel {
    /// As in [`Identity::id`]. `None` until the replica has connected to it.
    pub source: Option<String>,
    pub filter: Option<String>,
}

impl Setup {
    pub async fn read(connection: &mut ServerConnection) -> Result<Self, Error> {
        let flavor = connection.flavor();
        let (variables, log, channels, privileges): (_, &[_], &[_], _) = match flavor {
            Flavor::MySql => (
                "SELECT @@server_uuid, 0, @@gtid_mode, @@log_bin, @@read_only, CURRENT_USER(), \
                 @@global.server_id",
                &["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"],
                &["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"],
                "REPLICATION CLIENT",
            ),
            Flavor::MariaDb => (
                "SELECT @@global.server_id, @@global.gtid_domain_id, 'ON', @@log_bin, @@read_only, \
                 CURRENT_USER(), @@global.server_id",
                &["SHOW MASTER STATUS"],
                &["SHOW ALL SLAVES STATUS"],
                "BINLOG MONITOR, SLAVE MONITOR",
            ),
        };
        let [
            id,
            domain,
            gtid_mode,
            log_bin,
            read_only,
            account,
            server_id,
        ] = connection.row(variables).await?;
        let grant = || format!("GRANT {privileges} ON *.* TO {}", quote_account(&account));
        let log = show(connection, log).await?.ok_or_else(grant);
        let channels = show(connection, channels).await?.ok_or_else(grant);
        let is_on = |value: &str| !matches!(value, "0" | "OFF");
        Ok(Self {
            flavor,
            identity: Identity {
                id,
                domain: number(&domain)? as u32,
            },
            server_id,
            has_gtids: gtid_mode == "ON",
            has_binary_log: is_on(&log_bin),
            is_read_only: is_on(&read_only),
            log_filter: log.map(|it| it.rows.iter().find_map(|row| filter(&it, row, "Binlog_"))),
            channels: channels.map(|it| {
                it.rows
                    .iter()
                    .map(|row| channel(&it, row, flavor))
                    .collect()
            }),
        })
    }

    pub fn lacks_a_grant(&self) -> bool {
        self.log_filter.is_err() || self.channels.is_err()
    }
}

/// Runs the first of `spellings` that the server knows. `None` if the account may not.
async fn show(
    connection: &mut ServerConnection,
    spellings: &[&str],
) -> Result<Option<ResultSet>, Error> {
    let mut unknown = Error::Down;
    for sql in spellings {
        match connection.result_set(sql).await? {
            Ok(result) => return Ok(Some(result)),
            Err(ErrorReply {
                code: ER_SPECIFIC_ACCESS_DENIED,
                ..
            }) => return Ok(None),
            Err(error) if error.code == ER_PARSE_ERROR => unknown = error.into(),
            Err(error) => return Err(error.into()),
        }
    }
    Err(unknown)
}

/// The columns of a row that hold something, with their names.
fn filled<'a>(
    result: &'a ResultSet,
    row: &'a [Option<String>],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let cells = result.columns.iter().zip(row);
    let cells = cells.filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
    cells.filter(|(_, value)| !value.is_empty())
}

/// Every column with the prefix is a filter, so one that a later release adds counts too.
fn filter(result: &ResultSet, row: &[Option<String>], prefix: &str) -> Option<String> {
    let (name, _) = filled(result, row).find(|(name, _)| name.starts_with(prefix))?;
    Some(name.to_ascii_lowercase())
}

fn channel(result: &ResultSet, row: &[Option<String>], flavor: Flavor) -> Channel {
    let columns: &[_] = match flavor {
        Flavor::MySql => &["Source_UUID", "Master_UUID"],
        Flavor::MariaDb => &["Master_Server_Id"],
    };
    let source = filled(result, row).find(|(name, id)| columns.contains(name) && *id != "0");
    Channel {
        source: source.map(|(_, id)| id.to_owned()),
        filter: filter(result, row, "Replicate_"),
    }
}
