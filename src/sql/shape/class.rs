//! Tells the statements that cannot be heavy from work. Only what is listed here is spared.

use super::{Class, functions};
use crate::sql::pattern::{Words, is_name};

/// The reserved words of cheap expressions, apart from the names of functions.
const CHEAP_WORDS: &str = "ALL AND AS BETWEEN BOTH CASE CHARACTER COLLATE DAY_HOUR DAY_MICROSECOND \
    DAY_MINUTE DAY_SECOND DECIMAL DEFAULT DIV DOUBLE DUAL ELSE FALSE FLOAT HOUR_MICROSECOND HOUR_MINUTE \
    HOUR_SECOND IN INT INTEGER INTERVAL IS LEADING LIMIT MINUTE_MICROSECOND MINUTE_SECOND MOD NOT NULL ON OR \
    READ SECOND_MICROSECOND SELECT SET THEN TRAILING TRUE UNION UNSIGNED USING WHEN WHERE WRITE XOR YEAR_MONTH";

pub fn of(words: Words) -> Class {
    let if_cheap = |class, head: usize| {
        let mut rest = words.clone();
        rest.nth(head - 1);
        if is_cheap(rest, words.peek() == ["SHOW"]) {
            class
        } else {
            Class::Work
        }
    };
    match words.peek::<4>() {
        ["BEGIN", "" | "WORK", ..]
        | ["START", "TRANSACTION", ..]
        | [
            "COMMIT" | "ROLLBACK" | "SAVEPOINT" | "RELEASE" | "XA" | "UNLOCK" | "USE"
            | "DEALLOCATE" | "WLM",
            ..,
        ]
        | ["DROP", "PREPARE", ..]
        | ["BACKUP", "UNLOCK", ..]
        | ["BACKUP", "STAGE", "END", ""]
        | ["SHOW", "WARNINGS" | "ERRORS" | "COUNT", ..] => Class::Control,
        ["GET", "DIAGNOSTICS", ..] | ["GET", _, "DIAGNOSTICS", _]
            if !words.clone().any(|word| word == "(") =>
        {
            Class::Control
        }
        ["PREPARE", _, "FROM", _] => if_cheap(Class::Control, 3),
        ["KILL", "QUERY" | "CONNECTION", ..] => if_cheap(Class::Control, 2),
        ["KILL", ..] => if_cheap(Class::Control, 1),
        ["SET", "PASSWORD" | "DEFAULT" | "RESOURCE" | "STATEMENT", ..] => Class::Work,
        ["SET", ..] if sets_only_the_session(words.clone()) => if_cheap(Class::Control, 1),
        // The arguments of an EXECUTE.
        ["USING", ..] => if_cheap(Class::Control, 1),
        ["SELECT" | "DO", ..]
        | [
            "SHOW",
            "VARIABLES" | "STATUS" | "COLLATION" | "CHARSET" | "CHARACTER" | "PROCESSLIST",
            ..,
        ]
        | [
            "SHOW",
            "GLOBAL" | "SESSION" | "LOCAL",
            "VARIABLES" | "STATUS",
            _,
        ]
        | ["SHOW", "FULL", "PROCESSLIST", _] => if_cheap(Class::Trivial, 1),
        ["SHOW", "SLAVE" | "REPLICA", "STATUS", _]
        | ["SHOW", "SLAVE" | "REPLICA", "?", "STATUS"]
        | ["SHOW", "ALL", "SLAVES" | "REPLICAS", "STATUS"] => Class::Trivial,
        _ => Class::Work,
    }
}

/// Also false for a subquery beside a user variable. Drivers send `SET sql_mode = (SELECT …)`
/// while they connect, so that one is judged by what it holds.
fn sets_only_the_session(words: Words) -> bool {
    let (mut has_subquery, mut has_user_variable) = (false, false);
    for [before, word, after] in words.in_context() {
        let scope = word
            .trim_start_matches("@@")
            .split('.')
            .next()
            .unwrap_or(word);
        let is_wider = ["global", "persist", "persist_only"]
            .iter()
            .any(|wider| scope.eq_ignore_ascii_case(wider));
        // `@@global.x` may be read.
        if is_wider && matches!(before, "SET" | ",") && !matches!(after, "," | ")") {
            return false;
        }
        has_subquery |= word == "SELECT";
        has_user_variable |= word.starts_with('@') && !word.starts_with("@@");
    }
    !(has_subquery && has_user_variable)
}

/// Whether the words read no table and call only cheap built-ins.
fn is_cheap(words: Words, is_show: bool) -> bool {
    // The word before each open parenthesis.
    let mut callers = Vec::new();
    // What a LIKE would search is a system variable, or what a call without arguments gives.
    let mut is_short = false;
    words.in_context().all(|[before, word, after]| {
        let is_cheap = match word {
            "(" => {
                callers.push(before);
                true
            }
            ")" => {
                callers.pop();
                true
            }
            "FROM" | "FOR"
                if matches!(
                    callers[..],
                    [.., "EXTRACT" | "SUBSTR" | "SUBSTRING" | "TRIM"]
                ) =>
            {
                true
            }
            "FROM" => after == "DUAL",
            "INTO" => after.starts_with('@'),
            // On long literals it is slow; in a SHOW it meets only short names.
            "LIKE" => is_show || is_short,
            // A stored function, or a sequence.
            "." => false,
            "DATETIME" if before == "AS" => true,
            _ if is_name(word) => after != "(" || functions::is_cheap(word),
            _ if word.starts_with(char::is_alphabetic) => {
                CHEAP_WORDS.split(' ').any(|own| own == word) || functions::is_cheap(word)
            }
            _ => true,
        };
        is_short = match word {
            "NOT" => is_short,
            ")" => before == "(",
            _ => word.starts_with("@@"),
        };
        is_cheap
    })
}
