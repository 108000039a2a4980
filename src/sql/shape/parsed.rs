//! Has sqlparser read a pattern: to check its syntax, and for tables that its words do not show.

use std::any::TypeId;
use std::cell::Cell;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Statement, TableFactor, Visit, Visitor};
use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

use super::{TableName, tables};
use crate::sql::pattern::is_name;

/// Parsing takes about 100 ns a byte, on a thread that other sessions wait for.
pub const MAX_PATTERN_BYTES: usize = 4096;
const MAX_NESTING: usize = 24;

/// With the names of common table expressions. Empty if the pattern does not parse.
pub fn tables(pattern: &str) -> Vec<TableName> {
    let statements = parse(pattern).unwrap_or_default();
    // The parser takes the targets of a DELETE … USING for tables, though they may be aliases.
    if matches!(&statements[..], [Statement::Delete(delete)] if delete.using.is_some()) {
        return Vec::new();
    }
    let mut relations = Relations(Vec::new());
    let ControlFlow::Continue(()) = statements.visit(&mut relations);
    relations.0
}

/// Whether the parser accepts the pattern. It rejects some that the servers take.
pub fn is_valid_syntax(pattern: &[u8]) -> bool {
    let pattern = String::from_utf8_lossy(pattern);
    // It wants a number in places, such as `DECIMAL(?, ?)`.
    parse(&pattern).is_some() || parse(&pattern.replace('?', "1")).is_some()
}

fn parse(pattern: &str) -> Option<Vec<Statement>> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return None;
    }
    let dialect = Bounded {
        fuel: Cell::new(pattern.len()),
    };
    let parser = Parser::new(&dialect).with_recursion_limit(MAX_NESTING);
    parser.try_with_sql(pattern).ok()?.parse_statements().ok()
}

struct Relations(Vec<TableName>);

impl Visitor for Relations {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Table {
            name, args: None, ..
        } = factor
        else {
            return ControlFlow::Continue(());
        };
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        match parts[..] {
            [database, name] => self.0.push(TableName {
                database: Some(database.value.clone()),
                name: name.value.clone(),
            }),
            [name] if name.quote_style.is_some() || is_name(&name.value) => {
                self.0.push(TableName {
                    database: None,
                    name: match name.quote_style {
                        Some(_) => name.value.clone(),
                        None => tables::unqualified(&name.value),
                    },
                })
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
