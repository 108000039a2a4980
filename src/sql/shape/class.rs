//! Tells the statements that cannot be heavy from work. Only what is listed here is spared.

use super::Class;
use crate::sql::pattern::{Words, is_name};

/// Built-ins that neither wait, nor loop, nor run anything.
const CHEAP_FUNCTIONS: &str = "BINARY CAST CHAR CHARSET COALESCE COERCIBILITY COLLATION CONCAT CONCAT_WS \
    CONNECTION_ID CONVERT CONVERT_TZ CURDATE CURRENT_DATE CURRENT_ROLE CURRENT_TIME CURRENT_TIMESTAMP \
    CURRENT_USER CURTIME DATABASE DECIMAL FOUND_ROWS IF IFNULL ISNULL LAST_INSERT_ID LENGTH LOWER NOW \
    NULLIF RELEASE_ALL_LOCKS RELEASE_LOCK REPLACE ROW_COUNT SCHEMA SESSION_USER SYSDATE SYSTEM_USER \
    TIMEDIFF TIMESTAMPDIFF TIME_TO_SEC UNIX_TIMESTAMP UPPER USER UTC_DATE UTC_TIME UTC_TIMESTAMP UUID VERSION";

/// The other reserved words of cheap expressions.
const CHEAP_WORDS: &str = "ALL AND AS BETWEEN CASE CHARACTER COLLATE DEFAULT DIV DUAL ELSE FALSE IN INTEGER \
    INTERVAL IS LIMIT MOD NOT NULL ON OR READ SELECT SET THEN TRUE UNION UNSIGNED USING WHEN WHERE WRITE XOR";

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
        ["SELECT", ..]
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
fn is_cheap(words: Words, allows_like: bool) -> bool {
    let listed = |list: &str, word| list.split(' ').any(|own| own == word);
    words.in_context().all(|[_, word, after]| match word {
        "FROM" => after == "DUAL",
        "INTO" => after.starts_with('@'),
        // On long literals it is slow; in a SHOW it meets only short names.
        "LIKE" => allows_like,
        // A stored function, or a sequence.
        "." => false,
        _ if is_name(word) => after != "(" || listed(CHEAP_FUNCTIONS, word),
        _ if word.starts_with(char::is_alphabetic) => {
            listed(CHEAP_WORDS, word) || listed(CHEAP_FUNCTIONS, word)
        }
        _ => true,
    })
}
