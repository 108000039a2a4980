//! What a waiter's text tells of the lock that it wants. It lasts for one reading.

use super::report::Table;
use crate::backend::facts::ServerFacts;
use crate::sql::{Batch, Dialect, Kind, Shape, names, sole_lock_name};

/// Not `Debug`, since the name of a lock is a user's literal.
pub struct WaitingStatement {
    pub shape: Shape,
    pub tables: Vec<Table>,
    /// The only named lock that it can be waiting for.
    pub lock_name: Option<String>,
    pattern: String,
}

impl WaitingStatement {
    /// `None` if the text does not tell all its tables. `is_cut` says that it is only the start.
    pub fn read(text: &str, is_cut: bool, database: &str, facts: &ServerFacts) -> Option<Self> {
        let mut dialect = Dialect::of_server(facts.version.as_bytes());
        dialect.set_sql_mode(&facts.sql_mode);
        // The tables of a bulk insert all come before its rows.
        let rows_at = || {
            let upper = text.to_ascii_uppercase();
            let at = upper.find(" VALUES").or_else(|| upper.find(")VALUES"))?;
            Some(at + 1)
        };
        let text = if is_cut { &text[..rows_at()?] } else { text };
        let mut batch = Batch::default();
        batch.scan(text.as_bytes(), dialect);
        let [statement] = batch.statements() else {
            return None;
        };
        let pattern = batch.pattern(statement);
        let shape = Shape::of(pattern);
        if is_cut && shape.kind != Kind::Insert {
            return None;
        }
        let stored = |name: &str| names::stored(name, facts.lower_case_table_names).into_owned();
        let mut tables: Vec<_> = (shape.tables.iter())
            .map(|table| {
                let database = table.database.as_deref().unwrap_or(database);
                (stored(database), stored(&table.name))
            })
            .collect();
        tables.sort();
        tables.dedup();
        // A view, a trigger or a routine could ask for a lock of another name.
        let hides_calls = !tables.is_empty() || shape.calls_stored_function || shape.is_program;
        Some(Self {
            lock_name: sole_lock_name(text.as_bytes(), dialect).filter(|_| !hides_calls),
            pattern: String::from_utf8_lossy(pattern).to_ascii_uppercase(),
            shape,
            tables,
        })
    }

    pub fn verb(&self) -> &str {
        self.pattern.split(' ').next().unwrap_or_default()
    }

    pub fn ends_with(&self, words: &str) -> bool {
        let rest = self.pattern.strip_suffix(words);
        rest.is_some_and(|rest| rest.ends_with(' '))
    }
}
