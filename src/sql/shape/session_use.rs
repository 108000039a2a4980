//! What a statement's text says of the session state that it reads or changes. That decides whether
//! it can run on another server connection than the statements before it.

use super::vocabulary::Kind;
use crate::sql::pattern::Words;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SessionUse: u16 {
        /// A `SET` statement.
        const SET = 1;
        /// It sets what a statement is parsed by: `sql_mode` or a character set.
        const SETS_SYNTAX = 1 << 1;
        /// It says whether transactions may write.
        const SETS_ACCESS_MODE = 1 << 2;
        /// A `SET TRANSACTION` for the next transaction only.
        const SETS_NEXT_TRANSACTION = 1 << 3;
        /// It leaves state that the server will not tell, or that cannot be set again.
        const LEAVES_UNTOLD_STATE = 1 << 4;
        /// It names a user variable, takes a named lock, or has some other effect on its session.
        const MAY_CHANGE_STATE = 1 << 5;
        /// Its result depends on which server runs it.
        const DEPENDS_ON_SERVER = 1 << 6;
        const ROW_COUNT = 1 << 7;
        const FOUND_ROWS = 1 << 8;
        const CALC_FOUND_ROWS = 1 << 9;
        /// It reads the warnings of an earlier statement, in any way.
        const WARNINGS = 1 << 10;
        /// It is `SHOW WARNINGS` or `SHOW ERRORS`, and no more.
        const LISTS_WARNINGS = 1 << 11;
        const CONNECTION_ID = 1 << 12;
        /// It reads the value that a sequence last gave this session.
        const LAST_SEQUENCE_VALUE = 1 << 13;
        const KILL = 1 << 14;
        const CREATES_TABLE = 1 << 15;

        /// It reads what earlier statements have left on their connection.
        const LEFTOVERS = Self::ROW_COUNT.bits() | Self::FOUND_ROWS.bits() | Self::WARNINGS.bits()
            | Self::LAST_SEQUENCE_VALUE.bits();
    }
}

/// The session variables whose value does not tell what setting them has done.
const UNTOLD: [&str; 14] = [
    "timestamp",
    "insert_id",
    "rand_seed1",
    "rand_seed2",
    "pseudo_thread_id",
    "pseudo_slave_mode",
    "pseudo_replica_mode",
    "gtid_next",
    "gtid_seq_no",
    "profiling",
    "optimizer_trace",
    "debug_sync",
    "wsrep_gtid_seq_no",
    "original_commit_timestamp",
];

impl SessionUse {
    /// What the word in the middle adds.
    #[inline]
    pub(super) fn of_word([before, word, after]: [&str; 3]) -> Self {
        match (word, after) {
            // A built-in answers to its quoted name too.
            (_, "(") if before != "." => {
                Self::of_call(&word.trim_matches('`').to_ascii_uppercase())
            }
            _ if word.starts_with("@@") => match word
                .rsplit(['@', '.'])
                .next()
                .map(|it| it.trim_matches('`'))
            {
                Some("warning_count" | "error_count") => Self::WARNINGS | Self::DEPENDS_ON_SERVER,
                Some("pseudo_thread_id") => Self::CONNECTION_ID | Self::DEPENDS_ON_SERVER,
                _ => Self::DEPENDS_ON_SERVER,
            },
            // The host of an account reads the same, and does no harm.
            _ if word.starts_with('@') => Self::MAY_CHANGE_STATE,
            ("SQL_CALC_FOUND_ROWS", _) => Self::CALC_FOUND_ROWS,
            (_, "FOR") if word.eq_ignore_ascii_case("VALUE") => Self::of_sequence(before),
            _ if before == "." => Self::of_sequence(word),
            _ => Self::empty(),
        }
    }

    fn of_call(function: &str) -> Self {
        match function {
            "ROW_COUNT" => Self::ROW_COUNT,
            "FOUND_ROWS" => Self::FOUND_ROWS,
            "CONNECTION_ID" | "PS_CURRENT_THREAD_ID" => Self::CONNECTION_ID,
            "LASTVAL" => Self::LAST_SEQUENCE_VALUE,
            "NEXTVAL" => Self::LEAVES_UNTOLD_STATE,
            "GET_LOCK" | "RELEASE_LOCK" | "RELEASE_ALL_LOCKS" | "LAST_INSERT_ID" => {
                Self::MAY_CHANGE_STATE
            }
            "IS_FREE_LOCK"
            | "IS_USED_LOCK"
            | "UUID_SHORT"
            | "LOAD_FILE"
            | "PS_THREAD_ID"
            | "MASTER_POS_WAIT"
            | "SOURCE_POS_WAIT"
            | "MASTER_GTID_WAIT"
            | "BINLOG_GTID_POS"
            | "WAIT_FOR_EXECUTED_GTID_SET" => Self::DEPENDS_ON_SERVER,
            _ if function.starts_with("WSREP_") => Self::DEPENDS_ON_SERVER,
            _ => Self::empty(),
        }
    }

    /// For `NEXT VALUE FOR s`, and Oracle's `s.nextval`.
    fn of_sequence(word: &str) -> Self {
        let is = |names: [&str; 2]| names.iter().any(|it| word.eq_ignore_ascii_case(it));
        if is(["NEXT", "nextval"]) {
            Self::LEAVES_UNTOLD_STATE
        } else if is(["PREVIOUS", "currval"]) {
            Self::LAST_SEQUENCE_VALUE
        } else {
            Self::empty()
        }
    }

    /// `self` is what the words have added. Also gives the session variables that a `SET` assigns.
    pub(super) fn of_statement(
        self,
        words: Words,
        kind: Kind,
        is_program: bool,
    ) -> (Self, Box<[Box<str>]>) {
        let warnings = |word: &str| ["WARNINGS", "ERRORS"].contains(&word);
        let uses = match words.peek::<6>() {
            ["SET", ..] => return assignments(self - Self::DEPENDS_ON_SERVER, words),
            ["SHOW", "WARNINGS" | "ERRORS", "", ..] => Self::WARNINGS | Self::LISTS_WARNINGS,
            ["SHOW", word, ..] | ["SHOW", "COUNT", _, _, _, word] if warnings(word) => {
                Self::WARNINGS
            }
            [get, ..] if get.eq_ignore_ascii_case("GET") => self | Self::WARNINGS,
            ["KILL", ..] => self | Self::KILL,
            ["START", "TRANSACTION", ..] if words.clone().any(|it| it == "WRITE") => {
                Self::SETS_ACCESS_MODE
            }
            // A definition only names its functions, unless it fills a table.
            ["CREATE", "TABLE", ..] | ["CREATE", "OR", "REPLACE", "TABLE", ..] => {
                self | Self::CREATES_TABLE
            }
            ["CREATE", "TEMPORARY", "TABLE", ..] | ["CREATE", "OR", "REPLACE", "TEMPORARY", ..] => {
                self
            }
            _ if kind == Kind::Ddl => Self::empty(),
            _ if is_program && kind != Kind::Call => self - Self::LEFTOVERS,
            _ => self,
        };
        (uses, Box::default())
    }
}

fn assignments(mut uses: SessionUse, mut words: Words) -> (SessionUse, Box<[Box<str>]>) {
    uses |= SessionUse::SET;
    let mut names = Vec::new();
    // A scope keyword holds for the assignments after it too.
    let mut is_session = true;
    words.next();
    loop {
        let target = target(&mut words);
        let mut target = Vec::from_iter(target.iter().map(String::as_str));
        let scope = ["global", "persist", "persist_only", "session", "local"]
            .iter()
            .position(|it| target.len() > 1 && target[0] == *it);
        if let Some(scope) = scope {
            is_session = scope >= 3;
            target.remove(0);
        }
        match target[..] {
            ["transaction", ..] if !is_session => break,
            ["transaction", ..] => {
                let rest = words.map(str::to_ascii_lowercase);
                let words: Vec<_> = target.iter().map(|it| it.to_string()).chain(rest).collect();
                let has = |word: &str| words.iter().any(|it| it == word);
                uses.set(SessionUse::SETS_ACCESS_MODE, has("only") || has("write"));
                if scope.is_none() {
                    uses |= SessionUse::SETS_NEXT_TRANSACTION;
                    break;
                }
                names.extend(has("isolation").then(|| "transaction_isolation".into()));
                let has_mode = uses.contains(SessionUse::SETS_ACCESS_MODE);
                names.extend(has_mode.then(|| "transaction_read_only".into()));
                break;
            }
            ["names" | "charset" | "character" | "char", ..] => uses |= SessionUse::SETS_SYNTAX,
            ["role", ..] | ["default", "role", ..] => {
                uses |= SessionUse::MAY_CHANGE_STATE;
                break;
            }
            ["password" | "resource", ..] => {
                uses |= SessionUse::LEAVES_UNTOLD_STATE;
                break;
            }
            _ => uses |= assignment(&target.concat(), is_session, &mut names),
        }
        if !skip_value(&mut words) {
            break;
        }
    }
    (uses, names.into())
}

/// The words of an assignment before its `=`, in lower case.
fn target(words: &mut Words) -> Vec<String> {
    let mut target = Vec::new();
    while let [word] = words.peek()
        && !matches!(word, "" | "," | "=" | ":=" | ":" | "(")
        && target.len() < 8
    {
        target.push(word.trim_matches('`').to_ascii_lowercase());
        words.next();
    }
    target
}

/// Steps past the next comma outside parentheses, if there is one.
fn skip_value(words: &mut Words) -> bool {
    let mut depth = 0usize;
    words.any(|word| {
        depth = (depth + usize::from(word == "(")).saturating_sub(usize::from(word == ")"));
        word == "," && depth == 0
    })
}

fn assignment(target: &str, is_session: bool, names: &mut Vec<Box<str>>) -> SessionUse {
    let own = ["@@session.", "@@local."];
    let others = ["@@global.", "@@persist.", "@@persist_only."];
    let name = match own.iter().find_map(|it| target.strip_prefix(it)) {
        Some(name) => name,
        None if others.iter().any(|it| target.starts_with(it)) => return SessionUse::empty(),
        None => match target.strip_prefix("@@") {
            Some(name) => name,
            None if target.starts_with('@') || !is_session => return SessionUse::empty(),
            None => target,
        },
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
    if UNTOLD.contains(&name) || name.is_empty() || !name.bytes().all(is_plain) {
        return SessionUse::LEAVES_UNTOLD_STATE;
    }
    let (name, mut uses) = match name {
        "tx_isolation" | "transaction_isolation" => ("transaction_isolation", SessionUse::empty()),
        "tx_read_only" | "transaction_read_only" => {
            ("transaction_read_only", SessionUse::SETS_ACCESS_MODE)
        }
        "sql_mode" | "character_set_client" | "collation_connection" => {
            (name, SessionUse::SETS_SYNTAX)
        }
        // A collation gives its character set, but not the other way round.
        "character_set_connection" => ("collation_connection", SessionUse::SETS_SYNTAX),
        "character_set_server" => ("collation_server", SessionUse::empty()),
        "character_set_database" => ("collation_database", SessionUse::empty()),
        "identity" => ("last_insert_id", SessionUse::empty()),
        _ => (name, SessionUse::empty()),
    };
    // `@@name` without a scope means the next transaction, for these two alone.
    if name.starts_with("transaction_")
        && target
            .strip_prefix("@@")
            .is_some_and(|it| !it.contains('.'))
    {
        uses |= SessionUse::SETS_NEXT_TRANSACTION;
    }
    names.push(name.into());
    // Setting it changes the other, which must then be set after it.
    names.extend((name == "max_join_size").then(|| "sql_big_selects".into()));
    uses
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Batch, Dialect, Shape};

    fn shape(sql: &str) -> Shape {
        let mut batch = Batch::default();
        batch.scan(sql.as_bytes(), Dialect::default());
        Shape::of(batch.pattern(&batch.statements()[0]))
    }

    #[test]
    fn a_set_names_the_session_variables_that_it_assigns() {
        for (sql, names) in [
            (
                "SET a = 1, @@B := (SELECT 1, 2), @c = 3, @@session.`d` = 4",
                "a b d",
            ),
            (
                "set GLOBAL a = 1, b = 2, @@c = 3, LOCAL d = 4, @@global.e = 5",
                "c d",
            ),
            (
                "SET NAMES utf8mb4 COLLATE utf8mb4_bin, time_zone = 'UTC'",
                "time_zone",
            ),
            (
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
                "transaction_isolation",
            ),
            (
                "set session transaction isolation level serializable, read only",
                "transaction_isolation transaction_read_only",
            ),
            ("SET GLOBAL TRANSACTION READ ONLY", ""),
            (
                "/*!40101 SET character_set_connection = utf8 */",
                "collation_connection",
            ),
            ("SET ROLE a, b", ""),
        ] {
            assert_eq!(shape(sql).assigned.join(" "), names, "{sql}");
        }
    }

    #[test]
    fn each_way_to_use_the_session_is_seen() {
        use SessionUse as Use;
        for (sql, uses) in [
            (
                "SELECT a, row_count FROM t WHERE b = 'ROW_COUNT()'",
                Use::empty(),
            ),
            ("select row_count ()", Use::ROW_COUNT),
            ("select `row_count`(), db.found_rows()", Use::ROW_COUNT),
            (
                "select sql_calc_found_rows * from t limit 1",
                Use::CALC_FOUND_ROWS,
            ),
            ("SELECT @a := 1", Use::MAY_CHANGE_STATE),
            ("SELECT 1 INTO @`a`", Use::MAY_CHANGE_STATE),
            (
                "SELECT @@SESSION.warning_count",
                Use::WARNINGS | Use::DEPENDS_ON_SERVER,
            ),
            ("show warnings", Use::WARNINGS | Use::LISTS_WARNINGS),
            ("show count(*) errors", Use::WARNINGS),
            (
                "get diagnostics @n = number",
                Use::WARNINGS | Use::MAY_CHANGE_STATE,
            ),
            ("select next value for s", Use::LEAVES_UNTOLD_STATE),
            ("select previous value for s", Use::LAST_SEQUENCE_VALUE),
            ("set timestamp = 5", Use::SET | Use::LEAVES_UNTOLD_STATE),
            (
                "set sql_mode = concat(@@sql_mode, ',ANSI')",
                Use::SET | Use::SETS_SYNTAX,
            ),
            (
                "set @@tx_isolation = 'SERIALIZABLE'",
                Use::SET | Use::SETS_NEXT_TRANSACTION,
            ),
            (
                "set transaction read write",
                Use::SET | Use::SETS_NEXT_TRANSACTION | Use::SETS_ACCESS_MODE,
            ),
            ("start transaction read write", Use::SETS_ACCESS_MODE),
            ("create procedure p() select row_count()", Use::empty()),
            ("create table t (a int)", Use::CREATES_TABLE),
            ("create temporary table t (a int)", Use::empty()),
        ] {
            assert_eq!(shape(sql).session, uses, "{sql}");
        }
    }
}
