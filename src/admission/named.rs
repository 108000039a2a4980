//! What a session has prepared with `PREPARE name FROM …`, so that an `EXECUTE` is judged as the
//! statement that it runs.

use std::collections::HashMap;

use bytes::Bytes;

use super::statement::{
    MAX_NAME, OwnedSource, PER_STATEMENT, ParsedStatement, Source, copied_bytes,
};
use crate::sql::{Batch, Effect};
use crate::workload::Patterns;

#[derive(Default)]
pub(super) struct NamedStatements {
    entries: HashMap<String, NamedStatement>,
    /// How many programs the session has run. Each may have given any name another text.
    programs: u64,
    weight: usize,
}

pub(super) struct NamedStatement {
    /// `None` where only the server knows what the name stands for.
    source: Option<OwnedSource>,
    /// Read at the first use, so that many uses of a long text cost no more than one.
    statements: Box<[ParsedStatement]>,
    /// How many programs had run before it was prepared.
    programs: u64,
    weight: usize,
}

impl NamedStatements {
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Takes in a statement that was started, or that comes earlier in the same packet.
    pub fn follow(&mut self, statement: &ParsedStatement, succeeded: bool) {
        match &statement.effect {
            Effect::Prepare { name, sql } if succeeded => {
                self.forget(name);
                let entry = NamedStatement {
                    source: sql.as_deref().map(|sql| OwnedSource {
                        sql: Bytes::copy_from_slice(sql),
                        database: statement.pattern.database().into(),
                        dialect: statement.dialect,
                    }),
                    statements: Box::default(),
                    programs: self.programs,
                    weight: copied_bytes(&statement.effect) + PER_STATEMENT,
                };
                self.weight += entry.weight;
                self.entries.insert(name.clone(), entry);
            }
            Effect::Deallocate { name } if succeeded => self.forget(name),
            _ if !self.entries.is_empty() && statement.pattern.shape().is_program => {
                self.programs += 1
            }
            _ => {}
        }
    }

    fn forget(&mut self, name: &str) {
        self.weight -= self.entries.remove(name).map_or(0, |entry| entry.weight);
    }

    /// The bytes of the text that `name` stands for.
    pub fn length_of(&self, name: &str) -> usize {
        self.entries.get(name).map_or(0, |entry| entry.weight)
    }

    /// Also says whether no program has run since the name was given.
    pub fn get(&mut self, name: &str) -> Option<(&mut NamedStatement, bool)> {
        let entry = self.entries.get_mut(name)?;
        let is_sure = entry.programs == self.programs;
        Some((entry, is_sure))
    }
}

impl NamedStatement {
    /// Appends what `execute` runs, and says whether that is known.
    pub fn stand_in_for(
        &mut self,
        execute: &ParsedStatement,
        patterns: &Patterns,
        out: &mut Vec<ParsedStatement>,
    ) -> bool {
        let is_retired = |statement: &ParsedStatement| statement.pattern.is_retired();
        if self.statements.is_empty() || self.statements.iter().any(is_retired) {
            let read = self
                .source
                .as_ref()
                .map(|source| parse(source.borrow(), patterns));
            self.statements = read.unwrap_or_default();
            self.source.take_if(|_| self.statements.is_empty());
        }
        out.extend(self.statements.iter().map(|statement| ParsedStatement {
            ordinal: execute.ordinal,
            hint: execute.hint.or(statement.hint),
            ..statement.clone()
        }));
        !self.statements.is_empty()
    }
}

/// Nothing for a text that no server would prepare. Every `EXECUTE` of it would multiply its size.
fn parse(source: Source, patterns: &Patterns) -> Box<[ParsedStatement]> {
    let mut batch = Batch::default();
    batch.scan(source.sql, source.dialect);
    let statements = batch.statements();
    let mut effects = statements
        .iter()
        .filter(|it| !it.extra)
        .map(|it| &it.effect);
    match (effects.next(), effects.next()) {
        (Some(effect), None) if *effect != Effect::Wlm && copied_bytes(effect) <= MAX_NAME => {}
        _ => return Box::default(),
    }
    let parsed = |it| ParsedStatement::new(&batch, it, patterns, source);
    statements.iter().map(parsed).collect()
}
