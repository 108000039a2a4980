//! Small steps for reading the head of one statement. None of them passes its `;`.

use super::{Lexeme, Lexer, Token};

impl Lexer<'_> {
    /// Takes the next token of this statement if it is wanted.
    pub fn next_if(&mut self, wanted: impl FnOnce(Token) -> bool) -> Option<Token> {
        let mut ahead = self.clone();
        let token = ahead
            .next()
            .filter(|&token| !token.is(b';') && wanted(token))?;
        *self = ahead;
        Some(token)
    }

    pub fn step(&mut self) -> Option<Token> {
        self.next_if(|_| true)
    }

    pub fn peek(&self) -> Option<Token> {
        self.clone().step()
    }

    pub fn at_end(&self) -> bool {
        self.peek().is_none()
    }

    pub fn eat(&mut self, keyword: &str) -> bool {
        self.eat_any(&[keyword])
    }

    pub fn eat_any(&mut self, keywords: &[&str]) -> bool {
        self.next_if(|token| keywords.contains(&token.keyword()))
            .is_some()
    }

    pub fn eat_symbol(&mut self, symbol: u8) -> bool {
        self.next_if(|token| token.is(symbol)).is_some()
    }

    /// Steps over tokens up to the first wanted one outside parentheses, and takes that too.
    pub fn find_outermost(&mut self, mut wanted: impl FnMut(Token) -> bool) -> Option<Token> {
        let mut depth = 0usize;
        loop {
            let token = self.step()?;
            depth = depth.saturating_sub(usize::from(token.is(b')')));
            if depth == 0 && wanted(token) {
                return Some(token);
            }
            depth += usize::from(token.is(b'('));
        }
    }

    pub fn name(&mut self) -> Option<String> {
        let token = self.next_if(|token| {
            matches!(
                token.lexeme,
                Lexeme::Keyword(_) | Lexeme::Name | Lexeme::QuotedName
            )
        })?;
        Some(String::from_utf8_lossy(&self.value(token)).into_owned())
    }

    /// The value of a literal, with its introducer and the strings that continue it.
    pub fn literal(&mut self) -> Option<Vec<u8>> {
        let mut ahead = self.clone();
        ahead.next_if(|token| token.lexeme == Lexeme::Name && self.bytes(token).starts_with(b"_"));
        let first = ahead.next_if(|token| matches!(token.lexeme, Lexeme::Text | Lexeme::Number))?;
        let mut value = ahead.value(first).into_owned();
        while let Some(more) = ahead.next_if(|token| token.lexeme == Lexeme::Text) {
            value.extend_from_slice(&ahead.value(more));
        }
        *self = ahead;
        Some(value)
    }

    /// A literal in any number of parentheses.
    pub fn enclosed_literal(&mut self) -> Option<Vec<u8>> {
        while self.eat_symbol(b'(') {}
        let value = self.literal()?;
        while self.eat_symbol(b')') {}
        Some(value)
    }
}
