//! Group names with variables, such as `bi-${USER}`.

use std::fmt::Write;

use crate::workload::{Client, Facts};

/// A client chooses the values, and an instance keeps its name for as long as it lives.
const LONGEST_VALUE: usize = 256;
/// In the path of a `long_query_group`, the name of the server that runs the statement.
pub(super) const SERVER: &str = "SERVER";

#[derive(Clone, Debug, Default)]
pub(super) struct Template(Vec<Token>);

#[derive(Clone, Debug)]
enum Token {
    Text(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Variable {
    User,
    Source,
    Database,
    PatternHash,
    Capture(String),
}

impl Template {
    pub fn parse(name: &str) -> Result<Self, String> {
        if name.is_empty() || name.contains('.') || name.contains(char::is_control) {
            return Err("must not be empty or hold a dot or a control character".into());
        }
        let mut pieces = name.split("${");
        let mut tokens = vec![Token::Text(pieces.next().unwrap_or_default().into())];
        for piece in pieces {
            let (variable, text) = piece.split_once('}').ok_or("'${' has no closing '}'")?;
            tokens.push(Token::Variable(match variable {
                "USER" => Variable::User,
                "SOURCE" => Variable::Source,
                "DATABASE" => Variable::Database,
                "PATTERN_HASH" => Variable::PatternHash,
                "" => return Err("'${}' names no variable".into()),
                capture => Variable::Capture(capture.into()),
            }));
            tokens.push(Token::Text(text.into()));
        }
        Ok(Self(tokens))
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|token| match token {
            Token::Variable(variable) => Some(variable),
            Token::Text(_) => None,
        })
    }

    /// Appends the name, with `value` appending each variable; `None` if that gives up.
    pub fn expand(
        &self,
        out: &mut String,
        value: &mut impl FnMut(&Variable, &mut String) -> Option<()>,
    ) -> Option<()> {
        self.0.iter().try_for_each(|token| match token {
            Token::Text(text) => out.write_str(text).ok(),
            Token::Variable(variable) => value(variable, out),
        })
    }
}

impl Variable {
    pub fn is_server(&self) -> bool {
        matches!(self, Self::Capture(name) if name == SERVER)
    }

    /// Appends the value, or gives `None` if it is empty.
    pub fn write<'a>(
        &self,
        out: &mut String,
        facts: &'a Facts,
        capture: impl FnOnce(&str) -> Option<&'a str>,
    ) -> Option<()> {
        match self {
            Self::PatternHash => write!(out, "{}", facts.pattern.hash().0).ok(),
            _ => self.write_of_session(out, facts.client, facts.pattern.database(), capture),
        }
    }

    /// Like [`Self::write`], without a statement.
    pub fn write_of_session<'a>(
        &self,
        out: &mut String,
        client: &'a Client,
        database: &'a str,
        capture: impl FnOnce(&str) -> Option<&'a str>,
    ) -> Option<()> {
        let value = match self {
            Self::User => &client.user,
            Self::Source => &client.source,
            Self::Database => database,
            Self::PatternHash => return None,
            Self::Capture(name) => capture(name)?,
        };
        let value = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        // Names go into logs and terminals, and `Route` separates segments with a NUL.
        out.extend(value.chars().map(|char| {
            if char.is_control() {
                char::REPLACEMENT_CHARACTER
            } else {
                char
            }
        }));
        (!value.is_empty()).then_some(())
    }
}
