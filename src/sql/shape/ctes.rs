//! Which names stand for common table expressions at each word of a pattern. Where the servers
//! differ, a name is left to be a table's.

use std::collections::HashMap;

use crate::sql::pattern::is_name;

#[derive(Default)]
pub struct CteScopes<'a> {
    /// Of parentheses.
    depth: usize,
    /// The `WITH` clauses whose queries have not ended, innermost last.
    clauses: Vec<Clause<'a>>,
    /// For each name, the clauses that define it, innermost last.
    defined: HashMap<&'a str, Vec<usize>>,
    /// Likewise for names that the pattern took for calls and so put in upper case, as it does
    /// the second in `WITH a AS (…), b (x) AS (…)`.
    defined_in_any_case: HashMap<&'a str, Vec<usize>>,
}

struct Clause<'a> {
    depth: usize,
    is_recursive: bool,
    /// The first of the clauses whose names its definitions can use. MariaDB looks further out
    /// only if this clause itself starts a definition.
    outermost_seen: usize,
    /// The first of the clauses whose names its query can use.
    outermost_in_query: usize,
    expect: Expect<'a>,
    names: Vec<Name<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Name<'a> {
    word: &'a str,
    in_any_case: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Expect<'a> {
    Name,
    As(Name<'a>),
    Definition(Name<'a>),
    EndOfDefinition(Name<'a>),
    Comma,
    /// The end of MariaDB's `CYCLE a, b RESTRICT`.
    Restrict,
    /// The clause is over, and its query is being read.
    Nothing,
}

impl<'a> CteScopes<'a> {
    /// Whether a table of this unqualified name, at the last word, is a common table expression.
    pub fn defines(&self, word: &str) -> bool {
        let outermost = self.outermost_visible();
        let is_in = |names: &HashMap<_, Vec<usize>>, word: &str| {
            names.get(word).and_then(|clauses| clauses.last()) >= Some(&outermost)
        };
        !self.clauses.is_empty()
            && (is_in(&self.defined, word)
                || is_in(&self.defined_in_any_case, &word.to_ascii_uppercase()))
    }

    /// `touches_parenthesis` says that one follows the word without a space.
    pub fn step(&mut self, previous: &str, word: &'a str, touches_parenthesis: bool) {
        if word == ")" {
            self.end_clauses(self.depth);
            self.depth = self.depth.saturating_sub(1);
        } else if word == ";" {
            self.end_clauses(0);
        }
        self.read_clause(word, touches_parenthesis);
        if word == "(" {
            self.depth += 1;
        } else if word == "WITH" {
            self.begin_clause(previous);
        }
    }

    fn outermost_visible(&self) -> usize {
        self.clauses.last().map_or(0, |clause| match clause.expect {
            Expect::EndOfDefinition(_) => clause.outermost_seen,
            _ => clause.outermost_in_query,
        })
    }

    fn begin_clause(&mut self, previous: &str) {
        let starts_definition = previous == "("
            && self.clauses.last().is_some_and(|outer| {
                matches!(outer.expect, Expect::EndOfDefinition(_)) && outer.depth + 1 == self.depth
            });
        let visible = self.outermost_visible();
        self.clauses.push(Clause {
            depth: self.depth,
            is_recursive: false,
            outermost_seen: if starts_definition {
                visible
            } else {
                self.clauses.len()
            },
            outermost_in_query: visible,
            expect: Expect::Name,
            names: Vec::new(),
        });
    }

    fn read_clause(&mut self, word: &'a str, in_any_case: bool) {
        let depth = self.depth;
        let Some(clause) = self.clauses.last_mut().filter(|it| it.depth == depth) else {
            return;
        };
        let mut defined = None;
        clause.expect = match (clause.expect, word) {
            (Expect::Name, "RECURSIVE") => {
                clause.is_recursive = true;
                Expect::Name
            }
            (Expect::Name, _) if is_name(word) => Expect::As(Name { word, in_any_case }),
            (Expect::As(_), "(" | ")") => clause.expect,
            (Expect::As(name), "AS") => Expect::Definition(name),
            // Inside its own definition, a name still means the table, unless it is recursive.
            (Expect::Definition(name), "(") => {
                defined = clause.is_recursive.then_some(name);
                Expect::EndOfDefinition(name)
            }
            (Expect::EndOfDefinition(name), ")") => {
                defined = (!clause.is_recursive).then_some(name);
                Expect::Comma
            }
            (Expect::Comma, ",") => Expect::Name,
            (Expect::Comma, "CYCLE") => Expect::Restrict,
            (Expect::Restrict, "RESTRICT") => Expect::Comma,
            (Expect::Restrict, _) => Expect::Restrict,
            _ => Expect::Nothing,
        };
        if let Some(name) = defined {
            clause.names.push(name);
            let index = self.clauses.len() - 1;
            self.clauses_of(name).push(index);
        } else if clause.expect == Expect::Nothing && clause.names.is_empty() {
            // It was a `WITH ROLLUP` or the like.
            self.clauses.pop();
        }
    }

    fn end_clauses(&mut self, from_depth: usize) {
        while let Some(clause) = self.clauses.pop_if(|it| it.depth >= from_depth) {
            for name in clause.names {
                self.clauses_of(name).pop();
            }
        }
    }

    fn clauses_of(&mut self, name: Name<'a>) -> &mut Vec<usize> {
        let names = if name.in_any_case {
            &mut self.defined_in_any_case
        } else {
            &mut self.defined
        };
        names.entry(name.word).or_default()
    }
}
