//! Whether names stand for base tables. Reading a view can call a function that writes; reading a
//! base table cannot.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::{Row, ServerConnection};
use super::error::Error;
use super::facts::ServerFacts;
use crate::sql::{Flavor, names};

/// Long enough for a mass cancel to ask once, and short beside a migration that swaps in a view.
const REMEMBERED: Duration = Duration::from_secs(1);
const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "performance_schema", "mysql", "sys"];
/// Characters in the name of a database or a table.
const MAX_NAME: usize = 64;

/// As the server stores it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TableName {
    database: String,
    table: String,
}

impl TableName {
    pub fn new(database: &str, table: &str, server: &ServerFacts) -> Self {
        Self {
            database: names::stored(database, server.lower_case_table_names).into(),
            table: names::stored(table, server.lower_case_table_names).into(),
        }
    }

    /// The server's own tables, which need no asking.
    pub fn is_built_in(&self, flavor: Flavor) -> bool {
        SYSTEM_SCHEMAS.contains(&&*self.database)
            || (flavor == Flavor::MariaDb && is_sequence(&self.table))
    }

    pub fn is_valid(&self) -> bool {
        let is_valid = |name: &str| {
            (1..=MAX_NAME).contains(&name.chars().count())
                && name.chars().all(|c| c != '\0')
                && !names::is_doubtful(name)
        };
        is_valid(&self.database) && is_valid(&self.table)
    }

    fn in_innodb(&self) -> String {
        format!("{}/{}", file_name(&self.database), file_name(&self.table))
    }
}

/// Recent answers.
#[derive(Default)]
pub(super) struct BaseTables(Mutex<HashMap<TableName, (bool, Instant)>>);

impl BaseTables {
    /// The answer for all of `names`, if it is known.
    pub fn recall(&self, names: &[TableName]) -> Option<bool> {
        let answers = self.0.lock();
        let mut all = Some(true);
        for name in names {
            match answers
                .get(name)
                .filter(|(_, at)| at.elapsed() < REMEMBERED)
            {
                Some((false, _)) => return Some(false),
                Some((true, _)) => {}
                None => all = None,
            }
        }
        all
    }

    pub async fn ask(
        &self,
        connection: &mut ServerConnection,
        server: &ServerFacts,
        names: &[TableName],
    ) -> Result<bool, Error> {
        let mut found = visible_tables(connection, server, names).await?;
        let hidden: Vec<_> = names.iter().filter(|it| !found.contains_key(it)).collect();
        if !hidden.is_empty() {
            let in_innodb = innodb_tables(connection, &hidden).await?;
            let verdict = |name: &TableName| (name.clone(), in_innodb.contains(&name.in_innodb()));
            found.extend(hidden.into_iter().map(verdict));
        }
        let all = names.iter().all(|name| found.get(name) == Some(&true));
        let now = Instant::now();
        let mut answers = self.0.lock();
        answers.retain(|_, (_, at)| now - *at < REMEMBERED);
        answers.extend(found.into_iter().map(|(name, is)| (name, (is, now))));
        Ok(all)
    }
}

/// Those on which the account has some right, and whether each is a base table.
async fn visible_tables(
    connection: &mut ServerConnection,
    server: &ServerFacts,
    names: &[TableName],
) -> Result<HashMap<TableName, bool>, Error> {
    // One SELECT for each, since MariaDB opens every table unless both names are constants.
    let select = |name: &TableName| {
        format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
            literal(&name.database),
            literal(&name.table)
        )
    };
    let selects: Vec<_> = names.iter().map(select).collect();
    let rows = connection.query(&selects.join(" UNION ALL ")).await??;
    let parse = |row: Row| {
        let [database, table, kind] = row.try_into().ok()?;
        let is_base = matches!(&*kind, "BASE TABLE" | "SYSTEM VERSIONED" | "SEQUENCE");
        Some((TableName::new(&database, &table, server), is_base))
    };
    Ok(rows.into_iter().filter_map(parse).collect())
}

/// InnoDB's dictionary takes only PROCESS to read, and holds no views. It lists a partitioned table
/// by its partitions, as `db/table#p#name`.
async fn innodb_tables(
    connection: &mut ServerConnection,
    names: &[&TableName],
) -> Result<Vec<String>, Error> {
    let names: Vec<_> = names.iter().map(|it| literal(&it.in_innodb())).collect();
    let select = |view| {
        format!(
            "SELECT DISTINCT CAST(SUBSTRING_INDEX(NAME, '#', 1) AS BINARY) FROM information_schema.{view} \
             WHERE SUBSTRING_INDEX(NAME, '#', 1) IN ({})",
            names.join(", ")
        )
    };
    // MySQL 8 renamed the view.
    let views: &[_] = match connection.flavor() {
        Flavor::MariaDb => &["INNODB_SYS_TABLES"],
        Flavor::MySql => &["INNODB_TABLES", "INNODB_SYS_TABLES"],
    };
    for view in views {
        if let Ok(rows) = connection.query(&select(view)).await? {
            return Ok(rows.into_iter().flatten().collect());
        }
    }
    Ok(Vec::new())
}

fn literal(text: &str) -> String {
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("_utf8 X'{hex}'")
}

/// A name as the servers write it in paths. They have shorter codes for accented Latin, Greek and
/// Cyrillic letters, so a name with one of those is not found, and stays in doubt.
fn file_name(name: &str) -> String {
    let mut encoded = String::new();
    for c in name.chars() {
        if c.is_ascii_alphanumeric() || c == '_' {
            encoded.push(c);
        } else {
            let _ = write!(encoded, "@{:04x}", u32::from(c));
        }
    }
    encoded
}

/// `seq_1_to_9` or `seq_1_to_9_step_2`, which MariaDB has in every database.
fn is_sequence(table: &str) -> bool {
    let is_number = |text: &&str| text.parse::<u64>().is_ok();
    match table.split('_').collect::<Vec<_>>()[..] {
        ["seq", from, "to", to] => [from, to].iter().all(is_number),
        ["seq", from, "to", to, "step", step] => [from, to, step].iter().all(is_number),
        _ => false,
    }
}
