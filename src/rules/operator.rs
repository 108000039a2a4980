//! The operators of a condition.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    In,
    NotIn,
    Like,
    NotLike,
    Regexp,
}

/// Each operator, as it is typed, and as `list_rule` names it. In the order of [`Operator`].
pub const OPERATORS: [(Operator, &str, &str); 11] = [
    (Operator::Equal, "=", "equal"),
    (Operator::NotEqual, "!=", "not_equal"),
    (Operator::Greater, ">", "greater_than"),
    (Operator::GreaterOrEqual, ">=", "greater_than_or_equal"),
    (Operator::Less, "<", "less_than"),
    (Operator::LessOrEqual, "<=", "less_than_or_equal"),
    (Operator::In, "in", "in"),
    (Operator::NotIn, "not in", "not_in"),
    (Operator::Like, "like", "like"),
    (Operator::NotLike, "not like", "not_like"),
    (Operator::Regexp, "regexp", "regexp"),
];

impl Operator {
    pub fn symbol(self) -> &'static str {
        OPERATORS[self as usize].1
    }

    pub fn name(self) -> &'static str {
        OPERATORS[self as usize].2
    }

    /// Reads an operator off the start of `text`, and returns the rest with it.
    pub(super) fn read(text: &str) -> Option<(Self, &str)> {
        let is_sign = |c| matches!(c, '=' | '!' | '<' | '>' | '~');
        let (signs, after_signs) = split_while(text, is_sign);
        OPERATORS.iter().find_map(|&(operator, symbol, _)| {
            if symbol == signs {
                return Some((operator, after_signs));
            }
            let rest = symbol.split(' ').try_fold(text, |rest, expected| {
                let (word, rest) = split_word(rest);
                word.eq_ignore_ascii_case(expected).then_some(rest)
            })?;
            Some((operator, rest))
        })
    }

    pub(super) fn is_negative(self) -> bool {
        matches!(self, Self::NotEqual | Self::NotIn | Self::NotLike)
    }

    pub(super) fn takes_list(self) -> bool {
        matches!(self, Self::In | Self::NotIn)
    }

    pub(super) fn is_order(self) -> bool {
        use Operator::*;
        matches!(self, Greater | GreaterOrEqual | Less | LessOrEqual)
    }

    pub(super) fn is_search(self) -> bool {
        matches!(self, Self::Like | Self::NotLike | Self::Regexp)
    }
}

/// The name that `text` starts with, after any space, and the rest.
pub(super) fn split_word(text: &str) -> (&str, &str) {
    split_while(text, |c| c.is_alphanumeric() || c == '_')
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}
