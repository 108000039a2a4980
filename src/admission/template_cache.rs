//! The templates of the queries that one worker has lately seen, each with its pattern.

use std::cell::RefCell;
use std::sync::Arc;

use super::statement::{ParsedStatement, Source};
use crate::sql::{Batch, Effect, Priority, QueryTemplate, Statement};
use crate::workload::Pattern;

/// Long texts have a few sets of their own, so that the cache takes at most some megabytes.
const SHORT_SETS: usize = 256;
const LONG_SETS: usize = 8;
const WAYS: usize = 4;
const SHORT_TEXT: usize = 4 << 10;
const LONGEST_TEXT: usize = 64 << 10;
/// To make a template is to lex the text again. So that texts which never repeat pay little for
/// that, and push little out, only one miss in this many makes one.
const MISSES_PER_TEMPLATE: u32 = 16;

thread_local! {
    static SETS_OF_WORKER: RefCell<Vec<Vec<Entry>>> = const { RefCell::new(Vec::new()) };
}

struct Entry {
    key: u64,
    template: QueryTemplate,
    pattern: Arc<Pattern>,
    hint: Option<Priority>,
}

fn set_of(key: u64, sql: &[u8]) -> usize {
    if sql.len() > SHORT_TEXT {
        SHORT_SETS + key as usize % LONG_SETS
    } else {
        key as usize % SHORT_SETS
    }
}

pub(super) fn find(source: Source) -> Option<ParsedStatement> {
    let Source {
        sql,
        database,
        dialect,
    } = source;
    let key = (sql.len() <= LONGEST_TEXT).then(|| QueryTemplate::key(sql))?;
    SETS_OF_WORKER.with_borrow(|sets| {
        let set = sets.get(set_of(key, sql))?;
        set.iter()
            .filter(|it| it.key == key && !it.pattern.is_retired())
            .find_map(|entry| {
                let span = entry
                    .template
                    .matches(sql, dialect)
                    .filter(|_| entry.pattern.database() == database)?;
                Some(ParsedStatement {
                    pattern: Arc::clone(&entry.pattern),
                    sql: sql.slice(span),
                    dialect,
                    hint: entry.hint,
                    effect: Effect::None,
                    ordinal: 0,
                })
            })
    })
}

/// `batch` is the scan of `source`, and `parsed` its one statement.
pub(super) fn note_miss(source: Source, batch: &Batch, parsed: &ParsedStatement) {
    let sql = source.sql;
    // The lexer skips a long list faster than a template could match it.
    let is_mostly_values = |it: &Statement| 2 * batch.pattern(it).len() < sql.len();
    if sql.len() > LONGEST_TEXT
        || (sql.len() > SHORT_TEXT && batch.statements().iter().any(is_mostly_values))
        || fastrand::u32(..MISSES_PER_TEMPLATE) > 0
        || parsed.pattern.count() == 0
    {
        return;
    }
    let Some(template) = QueryTemplate::new(sql, source.dialect, batch.statements()) else {
        return;
    };
    let entry = Entry {
        key: QueryTemplate::key(sql),
        template,
        pattern: Arc::clone(&parsed.pattern),
        hint: parsed.hint,
    };
    SETS_OF_WORKER.with_borrow_mut(|sets| {
        sets.resize_with(SHORT_SETS + LONG_SETS, Vec::new);
        let set = &mut sets[set_of(entry.key, sql)];
        set.retain(|it| !it.pattern.is_retired());
        set.truncate(WAYS - 1);
        set.insert(0, entry);
    });
}
