//! One statement of a query, and what it costs to judge and to keep.

use std::sync::Arc;

use bytes::Bytes;

use crate::sql::{Batch, Dialect, Effect, Priority, Shape, Statement};
use crate::workload::{Client, Facts, Pattern, Patterns, Progress};

/// No server takes a name of more bytes than this.
pub const MAX_NAME: usize = 256;
/// How much prepared text the EXECUTEs of one packet may stand for, and how much text its extra
/// statements may share. Rules search each anew, so without a limit the work would grow with the
/// square of the packet's size.
pub(super) const MAX_EXECUTED_BYTES: usize = 64 << 20;
/// About what the proxy keeps for each statement of a packet, apart from its text.
pub(super) const PER_STATEMENT: usize = 512;

#[derive(Clone)]
pub struct ParsedStatement {
    pub pattern: Arc<Pattern>,
    pub sql: Bytes,
    pub dialect: Dialect,
    pub hint: Option<Priority>,
    pub effect: Effect,
    /// Which of the packet's statements, as the server counts them, this is or is a part of.
    pub ordinal: usize,
}

/// SQL, with the database and dialect in which the server reads it.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub sql: &'a Bytes,
    pub database: &'a str,
    pub dialect: Dialect,
}

/// A [`Source`] that is kept for later.
pub(super) struct OwnedSource {
    pub sql: Bytes,
    pub database: Box<str>,
    pub dialect: Dialect,
}

impl OwnedSource {
    pub fn borrow(&self) -> Source<'_> {
        Source {
            sql: &self.sql,
            database: &self.database,
            dialect: self.dialect,
        }
    }
}

impl ParsedStatement {
    /// `batch` is the scan of `source`.
    pub(super) fn new(
        batch: &Batch,
        statement: &Statement,
        patterns: &Patterns,
        source: Source,
    ) -> Self {
        Self {
            pattern: patterns.get(source.database, statement.hash, batch.pattern(statement)),
            sql: source.sql.slice(statement.span.clone()),
            dialect: source.dialect,
            hint: statement.priority,
            effect: statement.effect.clone(),
            ordinal: 0,
        }
    }

    pub fn shape(&self) -> &Shape {
        self.pattern.shape()
    }

    /// `priority` is the one that the client asked for.
    pub(super) fn facts<'a>(
        &'a self,
        client: &'a Arc<Client>,
        priority: Priority,
        progress: Progress,
    ) -> Facts<'a> {
        Facts {
            client,
            pattern: &self.pattern,
            sql: &self.sql,
            dialect: self.dialect,
            priority,
            progress,
        }
    }
}

/// Of judging these, in bytes to be read. It is not the packet's size: a short `EXECUTE` can stand
/// for a long text.
pub fn effort(statements: &[ParsedStatement]) -> usize {
    statements
        .iter()
        .map(|it| it.sql.len() + PER_STATEMENT)
        .sum()
}

/// The bytes that these take beside the text that they share with their packet.
pub fn weight(statements: &[ParsedStatement]) -> usize {
    statements
        .iter()
        .map(|it| copied_bytes(&it.effect) + PER_STATEMENT)
        .sum()
}

pub(super) fn copied_bytes(effect: &Effect) -> usize {
    match effect {
        Effect::Prepare { name, sql } => name.len() + sql.as_ref().map_or(0, Vec::len),
        Effect::Use(name)
        | Effect::DropDatabase(name)
        | Effect::Execute { name }
        | Effect::Deallocate { name } => name.len(),
        _ => 0,
    }
}
