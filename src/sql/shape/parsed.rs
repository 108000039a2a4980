//! Has sqlparser name the tables of a query. It knows scopes, and so can tell the name of a
//! common table expression from that of a table.

use std::any::TypeId;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, Query, Statement, TableFactor, Visit, Visitor};
use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

use super::{TableName, tables};
use crate::sql::pattern::is_name;

/// Parsing takes about 100 ns a byte, on a thread that other sessions wait for.
pub const MAX_PATTERN_BYTES: usize = 4096;
const MAX_NESTING: usize = 24;

/// Corrects the tables found from the words, if the pattern parses. A name is taken away only if
/// the parser accounts for every use of it, so a statement that it misreads hides nothing.
pub fn refine(pattern: &str, tables: &mut BTreeMap<TableName, usize>) {
    let Some(found) = parse(pattern) else { return };
    tables.retain(|table, uses| found.expressions.get(table) != Some(uses));
    for table in found.tables {
        tables.entry(table).or_default();
    }
}

/// Whether the parser accepts the pattern. It rejects some that the servers take.
pub fn is_valid_syntax(pattern: &[u8]) -> bool {
    parse(&String::from_utf8_lossy(pattern)).is_some()
}

fn parse(pattern: &str) -> Option<Relations> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return None;
    }
    let dialect = Bounded {
        fuel: Cell::new(pattern.len()),
    };
    let parser = Parser::new(&dialect).with_recursion_limit(MAX_NESTING);
    let statements = parser.try_with_sql(pattern).ok()?.parse_statements().ok()?;
    // The parser takes the targets of a DELETE … USING for tables, though they may be aliases.
    let deletes_using =
        matches!(&statements[..], [Statement::Delete(delete)] if delete.using.is_some());
    let mut relations = Relations::default();
    let ControlFlow::Continue(()) = statements.visit(&mut relations);
    if deletes_using {
        relations.tables.clear();
    }
    Some(relations)
}

#[derive(Default)]
struct Relations {
    tables: Vec<TableName>,
    /// How often each name was used for a common table expression.
    expressions: BTreeMap<TableName, usize>,
    /// One for each query that the visitor is in.
    scopes: Vec<Scope>,
}

struct Scope {
    /// The expressions of its WITH, each with the address of its query.
    defined: Vec<(String, *const Query)>,
    /// How many of them can be referred to here.
    visible: usize,
    recursive: bool,
}

fn spelled(ident: &Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => tables::unqualified(&ident.value),
    }
}

impl Scope {
    fn position(&self, query: &Query) -> Option<usize> {
        self.defined
            .iter()
            .position(|(_, own)| std::ptr::eq(*own, query))
    }
}

impl Visitor for Relations {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        // Inside its own definition, a name still means the table, unless the WITH is recursive.
        if let Some(scope) = self.scopes.last_mut()
            && let Some(position) = scope.position(query)
        {
            scope.visible = position + usize::from(scope.recursive);
        }
        let defined: Vec<_> = (query.with.iter().flat_map(|with| &with.cte_tables))
            .map(|cte| (spelled(&cte.alias.name), &raw const *cte.query))
            .collect();
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope {
            visible: defined.len(),
            defined,
            recursive,
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        self.scopes.pop();
        if let Some(scope) = self.scopes.last_mut()
            && scope.position(query).is_some()
        {
            scope.visible = scope.defined.len();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Table {
            name, args: None, ..
        } = factor
        else {
            return ControlFlow::Continue(());
        };
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        match parts[..] {
            [database, name] => self.tables.push(TableName {
                database: Some(database.value.clone()),
                name: name.value.clone(),
            }),
            [name] if name.quote_style.is_some() || is_name(&name.value) => {
                let table = TableName {
                    database: None,
                    name: spelled(name),
                };
                let mut visible = self
                    .scopes
                    .iter()
                    .flat_map(|scope| &scope.defined[..scope.visible]);
                if visible.any(|(defined, _)| *defined == table.name) {
                    *self.expressions.entry(table).or_default() += 1;
                } else {
                    self.tables.push(table);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// MySQL's dialect with a budget of expressions. The parser backtracks, and some short inputs
/// would otherwise take it exponential time.
#[derive(Debug)]
struct Bounded {
    fuel: Cell<usize>,
}

macro_rules! as_mysql {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($argument: $type),*) -> $output {
            MySqlDialect {}.$method($($argument),*)
        })*
    };
}

impl Dialect for Bounded {
    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let fuel = self.fuel.replace(self.fuel.get().saturating_sub(1));
        (fuel == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }

    as_mysql! {
        dialect() -> TypeId;
        is_identifier_start(ch: char) -> bool;
        is_identifier_part(ch: char) -> bool;
        is_delimited_identifier_start(ch: char) -> bool;
        is_table_factor_alias(explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool;
        parse_infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>>;
        get_next_precedence(parser: &Parser) -> Option<Result<u8, ParserError>>;
        require_interval_qualifier() -> bool;
        supports_binary_kw_as_cast() -> bool;
        supports_bitwise_shift_operators() -> bool;
        supports_cross_join_constraint() -> bool;
        supports_double_ampersand_operator() -> bool;
        supports_group_by_with_modifier() -> bool;
        supports_insert_set() -> bool;
        supports_limit_comma() -> bool;
        supports_match_against() -> bool;
        supports_select_modifiers() -> bool;
        supports_table_hints() -> bool;
        supports_table_partitions() -> bool;
        supports_update_order_by() -> bool;
    }
}
