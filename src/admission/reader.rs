//! Turns a packet of SQL into the statements that it would really run.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::sql::{Batch, Dialect, Effect, Priority};
use crate::workload::{Pattern, Patterns};

/// How much prepared text the EXECUTEs of one packet may stand for. Each is read again, so without
/// a limit the work would grow with the square of the packet's size.
pub(super) const MAX_EXECUTED_BYTES: usize = 64 << 20;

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
#[derive(Clone)]
struct Source {
    sql: Bytes,
    database: Box<str>,
    dialect: Dialect,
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

/// `None` for a name whose text the server computed.
type Named = HashMap<String, Option<Source>>;

/// One session's scratch space, and what it has prepared by name.
#[derive(Default)]
pub struct Reader {
    batch: Batch,
    named: Named,
    /// The prepared text read so far for the current packet.
    executed_bytes: usize,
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
        self.executed_bytes = 0;
        self.read_part(patterns, sql, database, dialect, out)
    }

    fn read_part(
        &mut self,
        patterns: &Patterns,
        sql: &Bytes,
        database: &str,
        mut dialect: Dialect,
        out: &mut Vec<Subject>,
    ) -> Content {
        self.batch.scan(sql, dialect);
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
        let mut newly_named: Option<Named> = None;
        let (mut database, mut count) = (database, 0usize);
        for statement in if content == Content::Sql {
            statements
        } else {
            &[]
        } {
            count += usize::from(!statement.extra);
            let subject = Subject {
                pattern: patterns.get(database, statement.hash, self.batch.pattern(statement)),
                sql: sql.slice(statement.span.clone()),
                dialect,
                hint: statement.priority,
                effect: statement.effect.clone(),
                ordinal: count.saturating_sub(1),
            };
            match &statement.effect {
                Effect::Use(name) => database = name,
                Effect::Set(_) => dialect.follow(&statement.effect),
                Effect::Prepare { .. } => follow(newly_named.get_or_insert_default(), &subject),
                Effect::Execute { name } => {
                    let known = newly_named.as_ref().and_then(|named| named.get(name));
                    if self.executed_bytes > MAX_EXECUTED_BYTES || out.len() > Batch::MAX_STATEMENTS
                    {
                        content = Content::TooMany;
                        break;
                    }
                    if let Some(Some(source)) = known.or_else(|| self.named.get(name))
                        && source.stand_in_for(&subject, patterns, &mut self.executed_bytes, out)
                    {
                        continue;
                    }
                }
                _ => {}
            }
            out.push(subject);
        }
        self.batch.trim();
        content
    }

    /// Takes in a statement that has succeeded.
    pub fn follow(&mut self, subject: &Subject) {
        follow(&mut self.named, subject);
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

fn follow(named: &mut Named, subject: &Subject) {
    match &subject.effect {
        Effect::Prepare { name, sql } => {
            let source = sql.as_deref().map(|sql| Source {
                sql: Bytes::copy_from_slice(sql),
                database: subject.pattern.database().into(),
                dialect: subject.dialect,
            });
            named.insert(name.clone(), source);
        }
        Effect::Deallocate { name } => drop(named.remove(name)),
        _ => {}
    }
}

impl Source {
    /// Appends this text's statements in place of the EXECUTE that runs it, if it has any.
    fn stand_in_for(
        &self,
        execute: &Subject,
        patterns: &Patterns,
        executed_bytes: &mut usize,
        out: &mut Vec<Subject>,
    ) -> bool {
        let start = out.len();
        let mut inner = Reader {
            executed_bytes: *executed_bytes + self.sql.len(),
            ..Reader::default()
        };
        // A text that is cut short here has several statements, and the server prepares no such text.
        inner.read_part(patterns, &self.sql, &self.database, self.dialect, out);
        *executed_bytes = inner.executed_bytes;
        for subject in &mut out[start..] {
            subject.ordinal = execute.ordinal;
            subject.hint = execute.hint.or(subject.hint);
        }
        out.len() > start
    }
}

impl Prepared {
    pub fn size(&self) -> usize {
        self.source.sql.len()
    }

    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.subjects.iter().map(|subject| &subject.effect)
    }
}
