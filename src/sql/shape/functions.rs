//! The built-in functions of the servers, and whether a pattern calls any other.
//!
//! The lists follow `information_schema.SQL_FUNCTIONS` and the help tables of MariaDB and MySQL.
//! A name that only one server has built in counts on both: a stored function of that name stands
//! in for the built-in. `NEXTVAL` and `SETVAL` are left out, since they write.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::tables;
use crate::sql::pattern::{Words, is_name};

#[derive(Clone, Copy, PartialEq, Eq)]
enum BuiltIn {
    /// On every server, and it neither waits, nor loops, nor reads a file.
    Cheap,
    Other,
}

static BUILT_INS: LazyLock<HashMap<&str, BuiltIn>> = LazyLock::new(|| {
    let lists = [
        (BuiltIn::Cheap, include_str!("functions/cheap.txt")),
        (BuiltIn::Other, include_str!("functions/other.txt")),
    ];
    let entries = lists.into_iter().flat_map(|(built_in, names)| {
        let names = names.split_ascii_whitespace();
        names.map(move |name| (name, built_in))
    });
    entries.collect()
});

/// Whether this word of a pattern names a cheap built-in.
pub fn is_cheap(word: &str) -> bool {
    BUILT_INS.get(word) == Some(&BuiltIn::Cheap)
}

/// Whether the pattern may call a built-in that waits or loops.
pub fn calls_waiting(pattern: &str) -> bool {
    const ENDINGS: [&str; 5] = ["SLEEP", "BENCHMARK", "GET_LOCK", "_WAIT", "_GTID_SET"];
    let mut calls = pattern.match_indices('(').map(|(at, _)| &pattern[..at]);
    calls.any(|before| ENDINGS.iter().any(|ending| before.ends_with(ending)))
}

/// Whether the pattern calls a stored or loadable function, or advances a sequence.
pub fn calls_stored(pattern: &str) -> bool {
    let mut tables = tables::spans(pattern).into_iter().peekable();
    let mut words = Words::new(pattern);
    let mut before = ["", ""];
    while let Some(word) = words.next() {
        let end = words.position();
        while tables.next_if(|table| table.end < end).is_some() {}
        let is_table = tables.peek().is_some_and(|table| table.start < end);
        let calls = match (before, word) {
            _ if is_table => false,
            (["NEXT", "VALUE"], "FOR") => true,
            // In MariaDB's Oracle mode.
            ([_, "."], _) if word.eq_ignore_ascii_case("nextval") => true,
            _ if !is_name(word) || words.peek() != ["("] => false,
            ([_, "."], _) => true,
            _ => !BUILT_INS.contains_key(word) && !is_syntax(before[1], word, &words),
        };
        if calls {
            return true;
        }
        before = [before[1], word];
    }
    false
}

/// Whether a name before a parenthesis is a part of the syntax, and no call.
fn is_syntax(previous: &str, word: &str, rest: &Words) -> bool {
    match (previous, word) {
        // An alias with its columns, a type with its length, or `MATCH (…) AGAINST (…)`.
        (")" | "?" | "AS" | "WITH" | "RECURSIVE" | "KEY" | "INDEX", _)
        | ("", "DO")
        | ("MEMBER", "OF")
        | ("BY", "ROLLUP" | "CUBE")
        | (_, "ANY" | "SOME" | "LATERAL" | "DATETIME" | "NCHAR" | "BIT" | "TEXT" | "ENUM") => true,
        // A later common table expression, with its columns.
        (",", _) => {
            let is_column = |word: &&str| *word == "," || is_name(word);
            let rest = rest.clone().skip(1).skip_while(is_column);
            rest.take(3).eq([")", "AS", "("])
        }
        _ => false,
    }
}
