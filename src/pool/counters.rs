//! The server counts each kind of statement that a connection has run, also in stored code and also
//! if it failed. That shows state which no text and no session tracker does.

use super::pin::Pin;
use crate::backend::{Row, ServerConnection};
use crate::net::Fault;
use crate::sql::Flavor;

pub(super) const QUERY: &str = "SHOW SESSION STATUS WHERE Value <> '0' AND (LEFT(Variable_name, 4) = 'Com_' \
    OR Variable_name IN ('Opened_views', 'Executed_triggers'))";

/// On MySQL, another session's FLUSH STATUS zeroes all counters. This moves one that no stored code can.
const WITNESS: &str = "/* wlm */";

/// The statements that leave nothing in their session that is not asked for otherwise, beside SHOW.
const HARMLESS: &str = "admin_commands alter_event alter_function alter_procedure alter_table analyze begin \
    call_procedure change_db check checksum commit create_db create_event create_function create_index \
    create_procedure create_role create_trigger create_user create_view delete delete_multi do drop_db \
    drop_event drop_function drop_index drop_procedure drop_role drop_table drop_trigger drop_user drop_view \
    empty_query explain_other get_diagnostics grant grant_role grant_roles help insert insert_select kill \
    load lock_tables optimize release_savepoint rename_table repair replace replace_select resignal revoke \
    revoke_all revoke_role revoke_roles rollback rollback_to_savepoint savepoint select set_role signal \
    stmt_close stmt_execute stmt_fetch stmt_prepare stmt_reprepare stmt_reset stmt_send_long_data truncate \
    unlock_tables update update_multi compound_sql drop_temporary_table";

/// What the proxy has seen one connection do since its login or its last reset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub sets: u32,
    /// The SETs that the server may have counted or not. One that it has counted cannot be told from
    /// a SET in stored code.
    pub doubtful_sets: u32,
    pub tables_created: u32,
    /// It has run more than SETs and plain reads, and so may hold state that no question finds.
    pub is_used: bool,
    /// On a replica: stored code may have taken back its being read-only.
    pub may_be_writable: bool,
    /// MariaDB holds that against the connection for life, and allows it three.
    pub has_failed_change_of_user: bool,
}

impl Counters {
    /// For a connection that has just logged in or been reset.
    pub async fn begin(
        connection: &mut ServerConnection,
        has_init_connect: bool,
    ) -> Result<Self, Fault> {
        let mut counters = Self::default();
        if has_init_connect {
            let rows = connection.query(QUERY).await?.unwrap_or_default();
            counters.sets = count(&rows, "Com_set_option");
            counters.is_used = true;
        }
        if let Some(witness) = Self::witness(connection.flavor()) {
            let _ = connection.query(witness).await?;
        }
        Ok(counters)
    }

    pub(super) fn witness(flavor: Flavor) -> Option<&'static str> {
        (flavor == Flavor::MySql).then_some(WITNESS)
    }

    /// Compares with the answer to [`QUERY`], and says whether a view, a trigger or a procedure has run.
    /// Only MariaDB counts the first two.
    pub fn check(&self, rows: &[Row], flavor: Flavor) -> Result<bool, Pin> {
        let count = |name| count(rows, name);
        let is_witnessed = flavor == Flavor::MariaDb || count("Com_empty_query") > 0;
        if count("Com_show_status") == 0 || !is_witnessed {
            return Err(Pin::Unclear);
        }
        // MySQL has one counter for both kinds of table.
        let is_more_tables =
            flavor == Flavor::MySql && count("Com_create_table") > self.tables_created;
        if is_more_tables || count("Com_create_temporary_table") > 0 {
            return Err(Pin::TemporaryTable);
        }
        let is_harmless = |name: &str| {
            name.strip_prefix("Com_").is_none_or(|kind| {
                kind.starts_with("show_")
                    || matches!(kind, "set_option" | "create_table")
                    || HARMLESS.split(' ').any(|it| it == kind)
            })
        };
        if let Some(name) = rows
            .iter()
            .filter_map(|it| it.first())
            .find(|it| !is_harmless(it))
        {
            return Err(Pin::Statement(name.as_str().into()));
        }
        match count("Com_set_option").checked_sub(self.sets) {
            None => Err(Pin::Unclear),
            Some(more) if more > self.doubtful_sets => Err(Pin::HiddenSet),
            Some(1..) => Err(Pin::Unclear),
            Some(0) => Ok(["Opened_views", "Executed_triggers", "Com_call_procedure"]
                .into_iter()
                .any(|name| count(name) > 0)),
        }
    }
}

fn count(rows: &[Row], name: &str) -> u32 {
    let value = rows.iter().find_map(|row| match &row[..] {
        [own, value] if own == name => value.parse::<u64>().ok(),
        _ => None,
    });
    value.map_or(0, |it| it.min(u32::MAX.into()) as u32)
}
