//! Turns a packet of SQL into the statements that it would really run.

use bytes::Bytes;

use super::named::NamedStatements;
use super::statement::{
    MAX_EXECUTED_BYTES, MAX_NAME, OwnedSource, ParsedStatement, Source, weight,
};
use super::template_cache;
use crate::offload::step_aside_for;
use crate::sql::{Batch, Dialect, Effect, Shape, Statement};
use crate::workload::Patterns;

/// What a packet's text turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueryContent {
    Sql,
    /// At least one of its statements is for the proxy.
    Wlm,
    /// More statements than are read.
    TooMany,
}

/// The SQL of a binary prepared statement.
pub struct PreparedSql {
    source: OwnedSource,
    statements: Box<[ParsedStatement]>,
}

/// One session's scratch space, and what it has prepared by name.
#[derive(Default)]
pub struct QueryParser {
    batch: Batch,
    named: NamedStatements,
}

impl QueryParser {
    /// The one statement of `sql`, if the worker has lately seen it with other values.
    pub fn recognize(sql: &Bytes, database: &str, dialect: Dialect) -> Option<ParsedStatement> {
        template_cache::find(Source {
            sql,
            database,
            dialect,
        })
    }

    /// Appends the statements of `sql` to `out`, if it is all SQL. It steps aside for bulky work.
    pub async fn parse(
        &mut self,
        patterns: &Patterns,
        sql: &Bytes,
        database: &str,
        dialect: Dialect,
        out: &mut Vec<ParsedStatement>,
    ) -> QueryContent {
        step_aside_for(sql.len()).await;
        self.batch.scan(sql, dialect);
        let effort = |it| self.effort_if_new(it);
        step_aside_for(self.batch.statements().iter().map(effort).sum()).await;
        self.look_up(
            patterns,
            Source {
                sql,
                database,
                dialect,
            },
            out,
        )
    }

    /// The same, for a caller that has its thread to itself.
    pub(super) fn parse_here(
        &mut self,
        patterns: &Patterns,
        source: Source,
        out: &mut Vec<ParsedStatement>,
    ) -> QueryContent {
        self.batch.scan(source.sql, source.dialect);
        self.look_up(patterns, source, out)
    }

    /// A new pattern is given to sqlparser unless it is very long.
    fn effort_if_new(&self, statement: &Statement) -> usize {
        let executed = match &statement.effect {
            Effect::Execute { name } => self.named.length_of(name),
            _ => 0,
        };
        let pattern = self.batch.pattern(statement).len();
        2048 + 32 * pattern.min(Shape::MAX_PARSED) + executed
    }

    fn look_up(
        &mut self,
        patterns: &Patterns,
        source: Source,
        out: &mut Vec<ParsedStatement>,
    ) -> QueryContent {
        let content = match self.batch.statements() {
            [only] if matches!(only.effect, Effect::None) => {
                let parsed =
                    out.push_mut(ParsedStatement::new(&self.batch, only, patterns, source));
                template_cache::note_miss(source, &self.batch, parsed);
                QueryContent::Sql
            }
            all if all.iter().any(|it| matches!(it.effect, Effect::Wlm)) => QueryContent::Wlm,
            _ if self.batch.is_overfull() => QueryContent::TooMany,
            _ => look_up_in_order(&self.batch, &mut self.named, patterns, source, out),
        };
        self.batch.trim();
        content
    }

    /// Takes in a statement that the server has started.
    pub fn follow(&mut self, statement: &ParsedStatement, succeeded: bool) {
        self.named.follow(statement, succeeded);
    }

    /// The bytes kept of statements that were prepared by name.
    pub fn weight(&self) -> usize {
        self.named.weight()
    }

    /// Fails with what the text is, if not SQL.
    pub async fn prepare(
        &mut self,
        patterns: &Patterns,
        sql: Bytes,
        database: &str,
        dialect: Dialect,
    ) -> Result<PreparedSql, QueryContent> {
        let mut statements = Vec::new();
        match self
            .parse(patterns, &sql, database, dialect, &mut statements)
            .await
        {
            QueryContent::Sql => Ok(PreparedSql {
                source: OwnedSource {
                    sql,
                    database: database.into(),
                    dialect,
                },
                statements: statements.into(),
            }),
            other => Err(other),
        }
    }

    /// Looks the patterns of a stale prepared statement up again.
    pub async fn refresh(&mut self, patterns: &Patterns, prepared: &mut PreparedSql) {
        let Source {
            sql,
            database,
            dialect,
        } = prepared.source.borrow();
        let mut statements = Vec::new();
        self.parse(patterns, sql, database, dialect, &mut statements)
            .await;
        prepared.statements = statements.into();
    }
}

/// Each statement is read as the ones before it leave the session.
fn look_up_in_order<'a>(
    batch: &'a Batch,
    named: &mut NamedStatements,
    patterns: &Patterns,
    mut source: Source<'a>,
    out: &mut Vec<ParsedStatement>,
) -> QueryContent {
    // The session's own names change only once the server has run the PREPARE.
    let mut newly_named = NamedStatements::default();
    let mut after_program = false;
    let mut executed = 0;
    let mut count = 0usize;
    for statement in batch.statements() {
        count += usize::from(!statement.extra);
        let parsed = ParsedStatement {
            ordinal: count.saturating_sub(1),
            ..ParsedStatement::new(batch, statement, patterns, source)
        };
        let start = out.len();
        let mut is_replaced = false;
        executed += usize::from(statement.extra) * statement.span.len();
        match &statement.effect {
            _ if statement.extra && executed > MAX_EXECUTED_BYTES.max(8 * source.sql.len()) => {
                return QueryContent::TooMany;
            }
            Effect::Use(name) if name.len() <= MAX_NAME => source.database = name,
            Effect::Set(_) => source.dialect.follow(&statement.effect),
            Effect::Execute { .. } if executed > MAX_EXECUTED_BYTES => {
                return QueryContent::TooMany;
            }
            Effect::Prepare { .. } => newly_named.follow(&parsed, true),
            Effect::Execute { name } => {
                if let Some((entry, is_sure)) = newly_named.get(name).or_else(|| named.get(name)) {
                    // In doubt, the EXECUTE is judged too: as work, of an unknown kind.
                    let is_known = entry.stand_in_for(&parsed, patterns, out);
                    executed += out[start..].iter().map(|it| it.sql.len()).sum::<usize>();
                    is_replaced = is_known && is_sure && !after_program;
                }
            }
            _ => {}
        }
        if !is_replaced {
            out.push(parsed);
        }
        after_program |= batch.statements().len() > 1 && out[start].shape().is_program;
    }
    QueryContent::Sql
}

impl PreparedSql {
    pub fn statements(&self) -> &[ParsedStatement] {
        &self.statements
    }

    pub fn text(&self) -> &[u8] {
        &self.source.sql
    }

    /// Whether the table has dropped a pattern of its.
    pub fn is_stale(&self) -> bool {
        self.statements.iter().any(|it| it.pattern.is_retired())
    }

    /// The bytes that it takes beside its text.
    pub fn weight(&self) -> usize {
        weight(&self.statements)
    }
}
