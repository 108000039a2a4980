//! One pass over a packet, statement by statement, under one guess at what is unknown.

use std::ops::Range;

use super::batch::Batch;
use super::wrappers::{self, Wrapper};
use super::{blocks, effects};
use crate::sql::dialect::Quoting;
use crate::sql::lexer::{Lexeme, Lexer, Role, Token};
use crate::sql::names;
use crate::sql::pattern::{self, Writer};
use crate::sql::{Dialect, Effect, PatternHash, Statement, redaction};

/// Replaces the batch's contents. Reads with `guess` wherever the dialect is unknown, and returns
/// whether it was anywhere.
pub fn read(
    batch: &mut Batch,
    sql: &[u8],
    dialect: Dialect,
    guess: Quoting,
    valid_only: bool,
) -> bool {
    batch.statements.clear();
    batch.patterns.clear();
    (batch.overfull, batch.met_galera_comment) = (false, false);
    let scanner = Scanner {
        batch,
        dialect,
        guess,
        valid_only,
        in_doubt: false,
        blocks_failed: false,
        in_string: false,
    };
    scanner.read_all(sql)
}

struct Scanner<'b> {
    batch: &'b mut Batch,
    dialect: Dialect,
    guess: Quoting,
    /// Stop at a malformed statement, as the server does.
    valid_only: bool,
    in_doubt: bool,
    /// A block never ended. Looking for the end of each later one would take quadratic time.
    blocks_failed: bool,
    /// Reading the string of an `EXECUTE IMMEDIATE`, which the server does not let nest.
    in_string: bool,
}

impl Scanner<'_> {
    /// Returns whether any statement was read by guessing.
    fn read_all(mut self, sql: &[u8]) -> bool {
        let mut lexer = Lexer::new(sql, self.dialect);
        while lexer.position() < sql.len() {
            if self.batch.statements.len() >= Batch::MAX_STATEMENTS {
                self.batch.overfull = lexer.any(|token| !token.is(b';'));
                break;
            }
            let (start, first_new) = (lexer.position(), self.batch.statements.len());
            let end = self.statement(&mut lexer).unwrap_or(sql.len());
            if lexer.malformed && self.valid_only {
                self.batch.statements.truncate(first_new);
                break;
            }
            let text = &sql[start..end];
            let start = end - text.trim_ascii_start().len();
            let span = start..start + text.trim_ascii().len();
            let priority = lexer.priority.take();
            for statement in &mut self.batch.statements[first_new..] {
                statement.span = span.clone();
                statement.priority = priority;
                // The server reads a statement only after it has run the one before.
                self.dialect.follow(&statement.effect);
            }
        }
        self.batch.met_galera_comment |= lexer.met_galera_comment;
        self.in_doubt || self.batch.met_galera_comment
    }

    /// Reads one statement with its `;`, and returns where that stands.
    #[inline(always)]
    fn statement(&mut self, lexer: &mut Lexer) -> Option<usize> {
        lexer.quoting = self.dialect.assuming(self.guess);
        let first = lexer.next()?;
        self.in_doubt |= !self.dialect.is_known();
        match first.lexeme {
            Lexeme::Keyword(keyword) if keyword.is(Role::STARTS_QUERY) => {
                let (pattern, end, _) = self.write(first, lexer, true, 0);
                self.push(pattern, Effect::None, false);
                end
            }
            _ => self.other_statement(first, lexer),
        }
    }

    fn other_statement(&mut self, mut first: Token, lexer: &mut Lexer) -> Option<usize> {
        if first.is(b';') {
            return Some(first.start);
        }
        if !self.in_string && lexer.bytes(first).eq_ignore_ascii_case(b"wlm") {
            return self.wlm(lexer);
        }
        let mut string_dialect = self.dialect;
        let mut restores_mode = false;
        while let Some(wrapper) = wrappers::unwrap(first, lexer) {
            match wrapper {
                Wrapper::Analyze => {}
                Wrapper::SetStatement { assignments, end } => {
                    let mut tokens = assignments.clone().take_while(|token| token.start < end);
                    restores_mode |=
                        tokens.any(|token| lexer.value(token).eq_ignore_ascii_case(b"sql_mode"));
                    self.access_mode(assignments.clone(), end);
                    self.computed(first, assignments, end);
                    string_dialect = self.dialect.forgotten();
                }
                Wrapper::ExecuteImmediate { sql, rest } if !self.in_string => {
                    *lexer = rest;
                    self.string(&sql, string_dialect, lexer);
                    return self.arguments(lexer);
                }
                Wrapper::ExecuteImmediate { .. } => break,
            }
            first = lexer.next()?;
        }

        let block_end = self.block_end(first, lexer);
        let mut effect = if block_end.is_some() {
            Effect::None
        } else {
            effects::of(first, lexer.clone())
        };
        if let Effect::Use(name) | Effect::DropDatabase(name) = &mut effect {
            // The session asks the server about a doubtful name, but only once the packet has run.
            let mut rest = lexer.clone().skip_while(|token| !token.is(b';'));
            if names::is_doubtful(name) && rest.any(|token| !token.is(b';')) {
                *name = names::converted(name);
            }
            *name = self.dialect.database_name(name);
        }
        if restores_mode && let Effect::Set(change) = &mut effect {
            (change.ansi_quotes, change.no_backslash_escapes) = Default::default();
        }
        if first.keyword() == "EXECUTE" {
            // It may run a SET.
            self.dialect = self.dialect.forgotten();
        }
        if matches!(effect, Effect::Execute { .. }) {
            // The prepared text is judged in this statement's place, so its arguments need their own.
            let mut arguments = lexer.clone();
            arguments.step();
            self.arguments(&mut arguments);
        }
        let is_query = first.is(b'(')
            || matches!(first.lexeme, Lexeme::Keyword(word) if word.is(Role::STARTS_QUERY));
        let (pattern, end, speaks_of_password) =
            self.write(first, lexer, is_query, block_end.unwrap_or(0));
        let out = &mut self.batch.patterns;
        if first.is(b'(') {
            pattern::drop_outer_parentheses(out, pattern);
        } else if speaks_of_password && effects::may_set_password(&out[pattern..]) {
            // A password with the wrong quotes, or none, reads as names.
            redaction::drop_names(out, pattern);
        } else if let Some(fixed) = effects::savepoint_pattern(&out[pattern..]) {
            out.truncate(pattern);
            out.extend_from_slice(fixed);
        }
        self.push(pattern, effect, false);
        end
    }

    /// Writes a pattern up to the first `;` at or after `block_end`. Returns where it starts,
    /// where the `;` stands, and whether it speaks of a password.
    #[inline(always)]
    fn write(
        &mut self,
        first: Token,
        lexer: &mut Lexer,
        is_query: bool,
        block_end: usize,
    ) -> (usize, Option<usize>, bool) {
        let start = self.batch.patterns.len();
        let (end, speaks_of_password) = write_tokens(self.batch, first, lexer, is_query, block_end);
        if lexer.malformed {
            // With a quote astray, what was taken for names may be the inside of a string.
            redaction::drop_names(&mut self.batch.patterns, start);
        }
        (start, end, speaks_of_password)
    }

    /// Adds the statement whose pattern was written last. The caller knows its span.
    #[inline(always)]
    fn push(&mut self, pattern_start: usize, effect: Effect, extra: bool) {
        let pattern = pattern_start..self.batch.patterns.len();
        self.batch.statements.push(Statement {
            span: Range::default(),
            hash: PatternHash::of(&self.batch.patterns[pattern.clone()]),
            priority: None,
            effect,
            extra,
            pattern,
        });
    }

    /// Its quoting is the same under every `sql_mode`.
    fn wlm(&mut self, lexer: &mut Lexer) -> Option<usize> {
        lexer.quoting = Quoting {
            charset: lexer.quoting.charset,
            ..Quoting::default()
        };
        let start = self.batch.patterns.len();
        self.batch.patterns.extend_from_slice(b"WLM");
        self.push(start, Effect::Wlm, false);
        lexer.find(|token| token.is(b';')).map(|token| token.start)
    }

    fn block_end(&mut self, first: Token, lexer: &Lexer) -> Option<usize> {
        if self.blocks_failed {
            return None;
        }
        let end = blocks::end_of(blocks::start_of(first, lexer)?);
        self.blocks_failed = end.is_none();
        end
    }

    /// Reads the statement inside an `EXECUTE IMMEDIATE '…'`.
    fn string(&mut self, sql: &[u8], dialect: Dialect, outer: &mut Lexer) {
        let dialect = std::mem::replace(&mut self.dialect, dialect);
        let mut lexer = Lexer::new(sql, dialect);
        self.in_string = true;
        self.statement(&mut lexer);
        self.in_string = false;
        self.dialect = dialect;
        outer.priority = lexer.priority.or(outer.priority);
        outer.met_galera_comment |= lexer.met_galera_comment;
        outer.malformed |= lexer.malformed && self.valid_only;
    }

    /// Reads the `USING …` of an `EXECUTE` with its `;`, and returns where that stands.
    fn arguments(&mut self, lexer: &mut Lexer) -> Option<usize> {
        let mut expressions = lexer.clone();
        let end = lexer.find(|token| token.is(b';')).map(|token| token.start);
        if let Some(using) = expressions.step() {
            self.computed(using, expressions, end.unwrap_or(usize::MAX));
        }
        end
    }

    /// Adds a `SET` if the assignments of a wrapper, which end at `end`, say whether its statement
    /// can write.
    fn access_mode(&mut self, assignments: Lexer, end: usize) {
        let mut tokens = assignments.clone().take_while(|token| token.start < end);
        let is_mode = |token| {
            let name = assignments.value(token).to_ascii_lowercase();
            name.ends_with(b"_read_only")
        };
        if tokens.any(is_mode) {
            let start = self.batch.patterns.len();
            self.batch
                .patterns
                .extend_from_slice(b"SET tx_read_only = ?");
            self.push(start, Effect::None, true);
        }
    }

    /// Adds the expressions of a wrapper, which end at `end`, if they call anything.
    fn computed(&mut self, first: Token, mut lexer: Lexer, end: usize) {
        if !lexer
            .clone()
            .take_while(|token| token.start < end)
            .any(|token| token.is(b'('))
        {
            return;
        }
        let start = self.batch.patterns.len();
        lexer.stop_at(end);
        self.write(first, &mut lexer, false, 0);
        self.push(start, Effect::None, true);
    }
}

/// The loop that nearly every byte of SQL passes through.
fn write_tokens(
    batch: &mut Batch,
    first: Token,
    lexer: &mut Lexer,
    is_query: bool,
    block_end: usize,
) -> (Option<usize>, bool) {
    let mut writer = Writer::new(&mut batch.patterns, &mut batch.lists, is_query);
    let mut token = first;
    let end = loop {
        writer.push(token, lexer);
        match lexer.next_or_comment() {
            Some(next) if next.is(b';') && next.start >= block_end => break Some(next.start),
            Some(next) => token = next,
            None => break None,
        }
    };
    (end, writer.finish())
}
