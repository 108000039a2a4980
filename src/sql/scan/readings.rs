//! After `SET sql_mode = @saved`, only the server knows where a string ends. So that no statement
//! hides in that doubt, the text is read in every way that it could be, and each is judged.

use std::collections::HashSet;

use super::batch::Batch;
use super::reader;
use crate::sql::dialect::Quoting;
use crate::sql::{Charset, Dialect, Effect, PatternHash, Shape, redaction};

/// Adds the statements that other readings find, where their shape is new.
pub fn add_others(batch: &mut Batch, sql: &[u8], dialect: Dialect) {
    let read = batch.statements.len();
    let mut other = Batch::default();
    let mut patterns: HashSet<_> = batch
        .statements
        .iter()
        .map(|statement| statement.hash)
        .collect();
    let mut shapes: Option<HashSet<Shape>> = None;
    // A statement that every reading finds is in no doubt, whatever stands beside it.
    let mut agreed = vec![true; read];
    for guess in guesses(sql, batch, dialect) {
        reader::read(&mut other, sql, dialect, guess, true);
        batch.overfull |= other.overfull;
        let found: HashSet<_> = other
            .statements
            .iter()
            .map(|it| (&it.span, it.hash))
            .collect();
        for (agreed, own) in agreed.iter_mut().zip(&batch.statements) {
            *agreed &= found.contains(&(&own.span, own.hash));
        }
        for statement in other.statements() {
            if statement.effect == Effect::Wlm || !patterns.insert(statement.hash) {
                continue;
            }
            let shapes = shapes.get_or_insert_with(|| {
                batch
                    .statements
                    .iter()
                    .map(|own| Shape::of_tokens(batch.pattern(own)))
                    .collect()
            });
            if shapes.insert(Shape::of_tokens(other.pattern(statement))) {
                let start = batch.patterns.len();
                batch.patterns.extend_from_slice(other.pattern(statement));
                let mut statement = statement.clone();
                (statement.effect, statement.extra) = (Effect::None, true);
                statement.pattern = start..batch.patterns.len();
                batch.statements.push(statement);
            }
        }
    }
    if batch.statements.len() > read {
        drop_names(batch, &agreed);
    }
}

/// The guesses, other than the likeliest, under which this text could read differently.
fn guesses(sql: &[u8], first_reading: &Batch, dialect: Dialect) -> Vec<Quoting> {
    let has_foreign_names = !first_reading.patterns.is_ascii();
    let is_several = first_reading.statements.len() > 1;
    let has_galera_comment =
        first_reading.met_galera_comment || memchr::memmem::find(sql, b"!99997").is_some();
    let holds = |byte| memchr::memchr(byte, sql).is_some();
    let either = |matters: bool| [false, true].into_iter().take(1 + usize::from(matters));
    let ends_pair =
        memchr::memchr3_iter(b'\\', b'`', b']', sql).any(|at| at > 0 && !sql[at - 1].is_ascii());
    let (has_quotes, has_backslashes) = (holds(b'"'), holds(b'\\'));
    let charsets = Charset::all().filter(|&charset| {
        charset == Charset::default() || has_foreign_names || (ends_pair && charset.has_pairs())
    });
    // Within a packet a statement can make anything unknown; before it, only what is so already.
    let dialect = if is_several || dialect.is_known() {
        dialect.forgotten()
    } else {
        dialect
    };
    let mut readings = vec![dialect.assuming(dialect.likeliest)];
    for charset in charsets {
        for ansi_quotes in either(has_quotes) {
            for no_backslash_escapes in either(has_backslashes) {
                for is_galera in either(has_galera_comment) {
                    let reading = dialect.assuming(Quoting {
                        charset,
                        ansi_quotes,
                        no_backslash_escapes,
                        is_galera,
                    });
                    if !readings.contains(&reading) {
                        readings.push(reading);
                    }
                }
            }
        }
    }
    readings.split_off(1)
}

/// At most one reading is right, and the others take the inside of strings for names.
fn drop_names(batch: &mut Batch, agreed: &[bool]) {
    let written = std::mem::take(&mut batch.patterns);
    for (index, statement) in batch.statements.iter_mut().enumerate() {
        let start = batch.patterns.len();
        batch
            .patterns
            .extend_from_slice(&written[statement.pattern.clone()]);
        if agreed.get(index) != Some(&true) {
            redaction::drop_names(&mut batch.patterns, start);
        }
        statement.pattern = start..batch.patterns.len();
        statement.hash = PatternHash::of(&batch.patterns[start..]);
    }
}
