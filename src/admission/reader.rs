//! Turns a packet of SQL into the statements that it would really run.

use std::sync::Arc;

use bytes::Bytes;

use super::bulk::{effort_if_new, without_stalling};
use super::named::Names;
use crate::sql::{Batch, Dialect, Effect, Priority, Statement};
use crate::workload::{Pattern, Patterns};

/// How much prepared text the EXECUTEs of one packet may stand for, and how much text its extra
/// statements may share. Rules search each anew, so without a limit the work would grow with the
/// square of the packet's size.
pub(super) const MAX_EXECUTED_BYTES: usize = 64 << 20;
/// No server takes a name of more bytes than this.
pub const MAX_NAME: usize = 256;

/// One statement to be judged.
#[derive(Clone)]
pub struct Subject {
    pub pattern: Arc<Pattern>,
    pub sql: Bytes,
    pub dialect: Dialect,
    pub hint: Option<Priority>,
    pub effect: Effect,
    /// Which of the packet's statements, as the server counts them, this is or is a part of.
    pub ordinal: usize,
}

/// A statement's text, with the database and dialect in which the server read it.
pub(super) struct Source {
    pub sql: Bytes,
    pub database: Box<str>,
    pub dialect: Dialect,
}

/// What a packet's text turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Sql,
    /// At least one of its statements is for the proxy.
    Wlm,
    /// More statements than are read.
    TooMany,
}

/// A binary prepared statement.
pub struct Prepared {
    source: Source,
    subjects: Box<[Subject]>,
}

/// One session's scratch space, and what it has prepared by name.
#[derive(Default)]
pub struct Reader {
    batch: Batch,
    names: Names,
}

impl Subject {
    pub(super) fn new(
        batch: &Batch,
        statement: &Statement,
        patterns: &Patterns,
        sql: &Bytes,
        database: &str,
        dialect: Dialect,
    ) -> Self {
        Self {
            pattern: patterns.get(database, statement.hash, batch.pattern(statement)),
            sql: sql.slice(statement.span.clone()),
            dialect,
            hint: statement.priority,
            effect: statement.effect.clone(),
            ordinal: 0,
        }
    }
}

impl Reader {
    /// Appends the statements of `sql` to `out`, if it is all SQL.
    pub fn read(
        &mut self,
        patterns: &Patterns,
        sql: &Bytes,
        database: &str,
        dialect: Dialect,
        out: &mut Vec<Subject>,
    ) -> Content {
        without_stalling(sql.len(), || self.batch.scan(sql, dialect));
        let patterns_read = self
            .batch
            .statements()
            .iter()
            .map(|it| self.batch.pattern(it));
        let effort = sql.len() + patterns_read.map(effort_if_new).sum::<usize>();
        without_stalling(effort, || {
            self.look_up(patterns, sql, database, dialect, out)
        })
    }

    fn look_up(
        &mut self,
        patterns: &Patterns,
        sql: &Bytes,
        database: &str,
        mut dialect: Dialect,
        out: &mut Vec<Subject>,
    ) -> Content {
        let statements = self.batch.statements();
        let mut content = match statements
            .iter()
            .any(|statement| statement.effect == Effect::Wlm)
        {
            true => Content::Wlm,
            false if self.batch.is_overfull() => Content::TooMany,
            false => Content::Sql,
        };
        // The session's own names change only once the server has run the PREPARE.
        let mut new_names: Option<Names> = None;
        let (mut after_program, mut executed) = (false, 0);
        let (mut database, mut count) = (database, 0usize);
        for statement in statements {
            if content != Content::Sql {
                break;
            }
            count += usize::from(!statement.extra);
            let subject = Subject {
                ordinal: count.saturating_sub(1),
                ..Subject::new(&self.batch, statement, patterns, sql, database, dialect)
            };
            let start = out.len();
            let mut is_replaced = false;
            executed += usize::from(statement.extra) * statement.span.len();
            match &statement.effect {
                _ if statement.extra && executed > MAX_EXECUTED_BYTES.max(8 * sql.len()) => {
                    content = Content::TooMany
                }
                Effect::Use(name) if name.len() <= MAX_NAME => database = name,
                Effect::Set(_) => dialect.follow(&statement.effect),
                Effect::Execute { .. } if executed > MAX_EXECUTED_BYTES => {
                    content = Content::TooMany
                }
                Effect::Prepare { .. } => new_names.get_or_insert_default().follow(&subject, true),
                Effect::Execute { name } => {
                    let new = new_names.as_mut().and_then(|names| names.get(name));
                    if let Some((entry, is_sure)) = new.or_else(|| self.names.get(name)) {
                        // In doubt, the EXECUTE is judged too: as work, of an unknown kind.
                        let is_known = entry.stand_in_for(&subject, patterns, out);
                        executed += out[start..].iter().map(|it| it.sql.len()).sum::<usize>();
                        is_replaced = is_known && is_sure && !after_program;
                    }
                }
                _ => {}
            }
            if !is_replaced {
                out.push(subject);
            }
            after_program |= statements.len() > 1 && out[start].pattern.shape().is_program;
        }
        self.batch.trim();
        content
    }

    /// Takes in a statement that the server has started.
    pub fn follow(&mut self, subject: &Subject, succeeded: bool) {
        self.names.follow(subject, succeeded);
    }

    /// The bytes kept of statements that were prepared by name.
    pub fn weight(&self) -> usize {
        self.names.weight()
    }

    /// Fails with what the text is, if not SQL.
    pub fn prepare(
        &mut self,
        patterns: &Patterns,
        sql: Bytes,
        database: &str,
        dialect: Dialect,
    ) -> Result<Prepared, Content> {
        let mut subjects = Vec::new();
        match self.read(patterns, &sql, database, dialect, &mut subjects) {
            Content::Sql => Ok(Prepared {
                source: Source {
                    sql,
                    database: database.into(),
                    dialect,
                },
                subjects: subjects.into(),
            }),
            other => Err(other),
        }
    }

    /// Appends the statements of `prepared` to `out`.
    pub fn recall(&mut self, patterns: &Patterns, prepared: &mut Prepared, out: &mut Vec<Subject>) {
        if prepared
            .subjects
            .iter()
            .any(|subject| subject.pattern.is_retired())
        {
            let Source {
                sql,
                database,
                dialect,
            } = &prepared.source;
            self.read(patterns, sql, database, *dialect, out);
            prepared.subjects = out.as_slice().into();
        } else {
            out.extend_from_slice(&prepared.subjects);
        }
    }
}

impl Prepared {
    /// The bytes that it takes beside its text.
    pub fn weight(&self) -> usize {
        super::weight(&self.subjects)
    }

    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.subjects.iter().map(|subject| &subject.effect)
    }
}
