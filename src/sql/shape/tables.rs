//! Finds the tables of a pattern from its words alone, in one pass. It works on any statement,
//! and where it errs it names too many.

use std::collections::BTreeSet;
use std::ops::Range;

use super::TableName;
use super::ctes::CteScopes;
use crate::sql::names;
use crate::sql::pattern::{Words, is_keyword, is_name};

/// The tables, and the common table expressions that stand where a table could.
pub fn of(pattern: &str) -> (BTreeSet<TableName>, BTreeSet<TableName>) {
    let found = Finder::run(pattern);
    let (mut tables, mut ctes) = (BTreeSet::new(), BTreeSet::new());
    for span in found.spans {
        let is_cte = found.cte_starts.binary_search(&span.start).is_ok();
        let table = table_at(&pattern[span], found.database);
        let database = table.database.as_deref();
        if !is_cte && (names::is_doubtful(&table.name) || database.is_some_and(names::is_doubtful))
        {
            let converted = TableName {
                database: database.map(names::converted),
                name: names::converted(&table.name),
            };
            tables.insert(converted);
        }
        if is_cte {
            ctes.insert(table);
        } else {
            tables.insert(table);
        }
    }
    (tables, ctes)
}

/// Whether a query has only one place where a table can stand, so that the parser can find no other:
/// no subquery, no join, and a plain `FROM t` if any.
pub fn has_one_place(words: Words) -> bool {
    let mut rest = words.clone().skip(1);
    let is_flat = !rest.any(|word| {
        matches!(
            word,
            "SELECT"
                | "TABLE"
                | "WITH"
                | "JOIN"
                | "STRAIGHT_JOIN"
                | "USING"
                | "UPDATE"
                | "DELETE"
                | ";"
        )
    });
    let mut from = words.clone().skip_while(|word| *word != "FROM").skip(2);
    let clause = from.find(|word| *word != "AS" && *word != "." && !is_name(word));
    is_flat
        && matches!(words.peek(), ["SELECT" | "DELETE" | "INSERT" | "REPLACE"])
        && matches!(clause, None | Some("WHERE" | "ORDER" | "GROUP" | "LIMIT"))
        && !from.any(|word| word == "FROM")
}

/// The first that the pattern names, which is the one that a plain write writes.
pub fn first(pattern: &str) -> Option<TableName> {
    let found = Finder::run(pattern);
    Some(table_at(
        &pattern[found.spans.first()?.clone()],
        found.database,
    ))
}

fn table_at(text: &str, database: Option<&str>) -> TableName {
    let mut parts = Words::new(text).filter(|&word| word != ".");
    match (parts.next().unwrap_or(""), parts.next()) {
        (database, Some(name)) => TableName {
            database: Some(unquote(database)),
            name: unquote(name),
        },
        (name, None) => TableName {
            database: database.map(unquote),
            name: unqualified(name),
        },
    }
}

/// Where the pattern names tables and common table expressions, in order.
pub fn spans(pattern: &str) -> Vec<Range<usize>> {
    Finder::run(pattern).spans
}

/// Tells `DESCRIBE t` from `DESCRIBE SELECT …`.
pub fn describes_table(words: &Words) -> bool {
    match words.peek() {
        [_, "FORMAT", "="] | [_, "EXTENDED" | "PARTITIONS", _] => false,
        [_, name, _] => is_name(name),
    }
}

/// A pattern upper-cases a name that is also a keyword; such a table is far likelier in lower case.
pub fn unqualified(word: &str) -> String {
    if is_keyword(word) {
        word.to_ascii_lowercase()
    } else {
        unquote(word)
    }
}

fn unquote(word: &str) -> String {
    match word
        .strip_prefix('`')
        .and_then(|rest| rest.strip_suffix('`'))
    {
        Some(name) => name.replace("``", "`"),
        None => word.to_owned(),
    }
}

/// What the next name would be.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Nothing,
    /// As after `FROM`: a table, or a function if a parenthesis follows.
    Source,
    /// As after `INSERT INTO`: a table in any case.
    Target,
}

/// The state inside one pair of parentheses.
#[derive(Clone, Copy, Default)]
struct Level {
    /// `FROM` brings tables here, unlike in `EXTRACT(DAY FROM d)`.
    is_query: bool,
    /// A comma brings another table.
    in_list: bool,
}

struct Finder<'a> {
    words: Words<'a>,
    spans: Vec<Range<usize>>,
    ctes: CteScopes<'a>,
    /// Where those of the spans start that name a common table expression.
    cte_starts: Vec<usize>,
    /// Stands in for the current database: `SHOW COLUMNS FROM t FROM db`, `EXPLAIN FOR SCHEMA db`.
    database: Option<&'a str>,
    /// The first word of the statement; a block has several.
    verb: &'a str,
    previous: &'a str,
    expect: Expect,
    level: Level,
    outer: Vec<Level>,
    /// `CREATE INDEX … ON t`: the next `ON` brings a table.
    awaits_on: bool,
    /// Where the targets of a `DELETE FROM a, b USING …` start in `spans`. They may be aliases.
    delete_targets: Option<usize>,
}

impl<'a> Finder<'a> {
    fn run(pattern: &'a str) -> Self {
        let mut finder = Self {
            words: Words::new(pattern),
            spans: Vec::new(),
            ctes: CteScopes::default(),
            cte_starts: Vec::new(),
            database: None,
            verb: "",
            previous: "",
            expect: Expect::Nothing,
            level: Level::default(),
            outer: Vec::new(),
            awaits_on: false,
            delete_targets: None,
        };
        if finder.words.peek() == ["SHOW"] {
            finder.show();
        }
        while let Some(word) = finder.words.next() {
            let touches_parenthesis = pattern[finder.words.position()..].starts_with('(');
            finder.ctes.step(finder.previous, word, touches_parenthesis);
            finder.step(word);
            if !matches!(word, "TEMPORARY" | "LOCAL" | "NO_WRITE_TO_BINLOG") {
                finder.previous = word;
            }
        }
        finder
    }

    fn show(&mut self) {
        let mut words = self.words.clone();
        let Some(subject) = words.find(|word| !matches!(*word, "SHOW" | "FULL" | "EXTENDED"))
        else {
            return;
        };
        let names_table = matches!(
            (subject, words.next()),
            (
                "COLUMNS" | "FIELDS" | "INDEX" | "INDEXES" | "KEYS",
                Some("FROM" | "IN")
            ) | ("CREATE", Some("TABLE" | "VIEW"))
        );
        if names_table && let Some(name) = words.next() {
            self.words = words;
            self.table(name);
            if let ["FROM" | "IN", database] = self.words.peek() {
                self.database = Some(database);
            }
        }
        self.verb = "SHOW";
        self.previous = "SHOW";
    }

    fn table(&mut self, first: &str) {
        let start = self.words.position() - first.len();
        if self.words.peek() == ["."] {
            self.words.nth(1);
        } else if self.ctes.defines(first) {
            self.cte_starts.push(start);
        }
        self.spans.push(start..self.words.position());
    }

    fn step(&mut self, word: &'a str) {
        let expect = std::mem::replace(&mut self.expect, Expect::Nothing);
        if expect != Expect::Nothing {
            match (self.previous, word) {
                (
                    _,
                    "LOW_PRIORITY" | "HIGH_PRIORITY" | "DELAYED" | "IGNORE" | "INTO" | "IF" | "NOT"
                    | "EXISTS" | "." | "{" | "TO" | "AS",
                )
                | ("{", _) => return self.expect = expect,
                _ if !is_name(word) => {}
                _ if expect == Expect::Source && self.words.peek() == ["("] => return,
                _ => return self.table(word),
            }
        }
        let starts_statement = match self.previous {
            "" | ";" => true,
            "ATOMIC" | "BEGIN" | "THEN" | "ELSE" | "DO" | "LOOP" | "REPEAT" => {
                matches!(
                    self.verb,
                    "BEGIN"
                        | "IF"
                        | "ELSEIF"
                        | "ELSE"
                        | "CASE"
                        | "WHEN"
                        | "WHILE"
                        | "FOR"
                        | "LOOP"
                        | "REPEAT"
                )
            }
            _ => false,
        };
        if starts_statement && word != "NOT" {
            self.verb = word;
        }
        match word {
            "(" => {
                let in_list = expect == Expect::Source;
                self.outer.push(std::mem::replace(
                    &mut self.level,
                    Level {
                        is_query: false,
                        in_list,
                    },
                ));
                if in_list {
                    self.expect = expect;
                }
            }
            ")" => self.level = self.outer.pop().unwrap_or_default(),
            ";" => {
                (self.level, self.delete_targets, self.awaits_on) = (Level::default(), None, false)
            }
            // Their privileges are spelled like statements.
            _ if matches!(self.verb, "GRANT" | "REVOKE") => {}
            _ => {
                self.query_word(word);
                self.statement_word(word, starts_statement);
            }
        }
    }

    fn begin_list(&mut self) {
        (self.level.in_list, self.expect) = (true, Expect::Source);
    }

    fn query_word(&mut self, word: &str) {
        match (self.previous, word) {
            (
                "FOR" | "KEY" | "ON" | "BEFORE" | "AFTER" | "OR",
                "UPDATE" | "DELETE" | "INSERT" | "REPLACE",
            ) => {
                // After ON or OR in a join, INSERT and REPLACE are functions.
                self.level.in_list &= word != "UPDATE";
            }
            // In an index hint.
            ("FOR", "JOIN" | "ORDER" | "GROUP") => {}
            (_, "SELECT") => {
                self.level = Level {
                    is_query: true,
                    in_list: false,
                }
            }
            (_, "DELETE") => {
                (self.level.is_query, self.delete_targets) = (true, Some(self.spans.len()))
            }
            (_, "UPDATE") if self.verb != "ANALYZE" => self.begin_list(),
            (_, "INSERT" | "REPLACE") if self.words.peek() != ["("] => self.expect = Expect::Target,
            (_, "FROM") if self.level.is_query => self.begin_list(),
            (_, "JOIN" | "STRAIGHT_JOIN") if self.level.in_list => {
                (self.expect, self.delete_targets) = (Expect::Source, None)
            }
            (_, ",") if self.level.in_list => self.expect = Expect::Source,
            (_, "USING") if self.outer.is_empty() && self.level.in_list => {
                if let Some(targets) = self.delete_targets.take() {
                    self.spans.truncate(targets);
                    self.begin_list();
                }
            }
            (
                _,
                "WHERE" | "GROUP" | "HAVING" | "ORDER" | "LIMIT" | "UNION" | "EXCEPT" | "INTERSECT"
                | "SET" | "INTO" | "WITH" | "PROCEDURE",
            )
            | ("(", "VALUES")
            | ("FOR", "SHARE") => self.level.in_list = false,
            // Each of these is a fine alias on one of the servers.
            (_, "WINDOW") if matches!(self.words.peek(), [_, "AS", "("]) => {
                self.level.in_list = false
            }
            (_, "RETURNING")
                if !matches!(
                    self.words.peek(),
                    ["," | "ON"
                        | "USE"
                        | "FORCE"
                        | "IGNORE"
                        | "JOIN"
                        | "STRAIGHT_JOIN"
                        | "INNER"
                        | "CROSS"
                        | "LEFT"
                        | "RIGHT"
                        | "NATURAL"
                        | "USING"]
                ) && matches!(self.verb, "DELETE" | "INSERT" | "REPLACE")
                    && self.outer.is_empty() =>
            {
                self.level.in_list = false
            }
            _ => {}
        }
    }

    fn statement_word(&mut self, word: &'a str, starts_statement: bool) {
        let brings_table = match (self.verb, self.previous, word) {
            ("SHOW", ..) if self.outer.is_empty() => false,
            (
                _,
                "DROP" | "LOCK" | "ANALYZE" | "CHECK" | "CHECKSUM" | "OPTIMIZE" | "REPAIR"
                | "FLUSH" | "RENAME",
                "TABLE" | "TABLES",
            )
            | (_, "DROP", "VIEW") => {
                self.level.in_list = true;
                true
            }
            (_, _, "TABLE" | "REFERENCES") | ("RENAME", _, "TO") => {
                self.verb != "UNLOCK" && (word != "TO" || self.level.in_list)
            }
            ("CREATE" | "ALTER", _, "VIEW") => self.spans.is_empty(),
            ("ALTER", _, "RENAME") => !self.spans.is_empty(),
            ("CREATE", _, "LIKE") => self
                .spans
                .last()
                .is_some_and(|table| self.words.position() <= table.end + " (LIKE".len()),
            ("CREATE" | "DROP", _, "INDEX" | "TRIGGER") => {
                self.awaits_on = true;
                false
            }
            (_, _, "ON") => std::mem::take(&mut self.awaits_on) && self.outer.is_empty(),
            (_, _, "TRUNCATE" | "HANDLER") => starts_statement,
            (_, _, "DESCRIBE" | "DESC" | "EXPLAIN") if starts_statement => !matches!(
                self.words.peek(),
                ["FORMAT", "="] | ["EXTENDED" | "PARTITIONS" | "INTO", _]
            ),
            ("DESCRIBE" | "DESC" | "EXPLAIN", "FOR", "SCHEMA" | "DATABASE") => {
                self.database = self.words.next();
                false
            }
            _ => false,
        };
        if brings_table {
            self.expect = Expect::Target;
        }
    }
}
