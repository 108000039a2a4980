//! The settings by which a server reads a statement's text.

use super::saved_state::{assign, literal, select_bytes, set};
use crate::backend::ServerConnection;
use crate::net::Fault;
use crate::wire::Command;

const SYNTAX: [&str; 3] = ["sql_mode", "character_set_client", "collation_connection"];

/// What a statement is parsed by. A prepared one keeps that of its first prepare.
#[derive(Debug, PartialEq, Eq)]
pub struct Syntax {
    database: Option<String>,
    assignments: String,
}

impl Syntax {
    /// The session's leftovers must have been saved.
    pub async fn ask(connection: &mut ServerConnection) -> Result<Option<Self>, Fault> {
        let variables = SYNTAX.map(|it| format!("@@session.{it}"));
        let sql = select_bytes(
            ["DATABASE()"]
                .into_iter()
                .chain(variables.iter().map(String::as_str)),
            "",
        );
        let row = connection
            .result_set(&sql)
            .await?
            .ok()
            .and_then(|mut it| it.rows.pop());
        let Some([database, values @ ..]) = row.as_deref() else {
            return Ok(None);
        };
        let mut assignments = String::new();
        for (name, value) in SYNTAX.iter().zip(values) {
            assign(&mut assignments, name, &literal(value.as_deref(), false));
        }
        let database = database.clone();
        Ok(Some(Self {
            database,
            assignments,
        }))
    }

    /// The commands that bring it into force, of which two are SETs.
    pub fn commands(&self, connection: &ServerConnection) -> Vec<Vec<u8>> {
        let query = |sql: &str| Command::query(sql, connection.capabilities);
        let mut commands = vec![query("SET character_set_client = utf8mb4")];
        commands.extend(
            self.database
                .as_ref()
                .map(|it| Command::use_database(it.as_bytes())),
        );
        commands.push(query(&set(&self.assignments)));
        commands
    }
}
