//! Turns tokens into pattern text, in one pass.

use super::lists::{Lists, plain_row_width};
use super::repeats::{self, Arguments, Candidates};
use crate::sql::lexer::{Keyword, Lexeme, Lexer, Role, Token, is_ascii_word_byte};

/// What was written last, which decides spacing and the meaning of a sign or a parenthesis.
#[derive(Clone, Copy)]
enum Last {
    /// The start or an opening parenthesis.
    Open,
    Comma,
    Dot,
    /// A lone `@` or `@@`.
    At,
    Operator,
    Reserved(&'static Keyword),
    /// The `NOT` of `IS NOT`.
    IsNot,
    /// A name or an unreserved keyword, and where it starts.
    Name(usize),
    Literal,
    /// A closing parenthesis or a variable.
    Value,
}

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// Where this pattern starts in `out`.
    start: usize,
    lists: &'a mut Lists,
    candidates: Candidates,
    /// In a query, most unreserved keywords are names and keep their spelling.
    is_query: bool,
    last: Last,
    depth: usize,
    /// Where the signs and introducers start that a literal would absorb.
    prefix: Option<usize>,
    /// The name being written, qualified or not, stands where no function can.
    in_table_name: bool,
    /// The last word was `VALUES` or `VALUE`.
    before_rows: bool,
    speaks_of_password: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, lists: &'a mut Lists, is_query: bool) -> Self {
        lists.clear();
        Self {
            start: out.len(),
            out,
            lists,
            candidates: Candidates::default(),
            is_query,
            last: Last::Open,
            depth: 0,
            prefix: None,
            in_table_name: false,
            before_rows: false,
            speaks_of_password: false,
        }
    }

    /// Returns whether a keyword such as `IDENTIFIED` was among the tokens.
    pub fn finish(mut self) -> bool {
        self.end_rows();
        if self.candidates.may_fold(self.out, self.start) {
            repeats::fold(self.out, self.start);
        }
        self.speaks_of_password
    }

    /// May move the lexer past list items that would fold away.
    #[inline(always)]
    pub fn push(&mut self, token: Token, lexer: &mut Lexer) {
        if matches!(token.lexeme, Lexeme::Comment) {
            return;
        }
        let prefix = self.prefix.take();
        let before_rows = std::mem::take(&mut self.before_rows);
        if self.lists.has_rows_at(self.depth)
            && !(token.is(b'(') || token.is(b',') || token.keyword() == "ROW")
        {
            self.end_rows();
        }
        if before_rows && (token.is(b'(') || token.keyword() == "ROW") {
            self.lists.begin(self.depth, true, self.out.len() + 1);
            self.last = Last::Operator;
        }
        match token.lexeme {
            Lexeme::Keyword(keyword) => {
                self.keyword(keyword, lexer.bytes(token), prefix, lexer.next_byte())
            }
            Lexeme::Name | Lexeme::QuotedName => self.any_name(token, lexer, prefix),
            Lexeme::Text | Lexeme::Number => self.literal(prefix),
            Lexeme::Variable => self.variable(lexer.bytes(token)),
            Lexeme::Symbol(b'(') => self.open(),
            Lexeme::Symbol(b')') => self.close(),
            Lexeme::Symbol(b',') => self.comma(lexer),
            Lexeme::Symbol(_) => self.symbol(lexer.bytes(token), prefix),
            Lexeme::Comment => {}
        }
    }

    /// Writes the space before a word, and returns where the word starts.
    #[inline(always)]
    fn space(&mut self) -> usize {
        if !matches!(self.last, Last::Open | Last::Dot | Last::At) {
            self.out.push(b' ');
        }
        self.out.len()
    }

    #[inline(always)]
    fn keyword(
        &mut self,
        keyword: &'static Keyword,
        spelled: &[u8],
        prefix: Option<usize>,
        next_byte: u8,
    ) {
        if keyword.is(Role::LITERAL) && self.is_literal(keyword, next_byte) {
            return self.literal(prefix);
        }
        if self.is_query && !keyword.is(Role::RESERVED | Role::CONTESTED | Role::IN_QUERIES) {
            return self.name(spelled, prefix);
        }
        let start = self.space();
        self.out.extend_from_slice(keyword.name.as_bytes());
        self.in_table_name = self.expects_table();
        self.last = match self.last {
            Last::Reserved(Keyword { name: "IS", .. }) if keyword.name == "NOT" => Last::IsNot,
            Last::Open if keyword.name == "DO" && self.depth == 0 => Last::Reserved(keyword),
            _ if keyword.is(Role::RESERVED | Role::BEFORE_TABLE) => Last::Reserved(keyword),
            _ => Last::Name(start),
        };
        if keyword.is(Role::TYPES_LITERAL) {
            self.prefix = prefix.or(Some(start));
        }
        self.speaks_of_password |= keyword.is(Role::PASSWORD);
        if !keyword.is(Role::LIST | Role::REPEATS) {
            return;
        }
        if keyword.is(Role::REPEATS) {
            self.candidates.add(start);
        } else if keyword.name != "IN" {
            self.before_rows =
                keyword.name == "VALUES" || (keyword.name == "VALUE" && self.depth == 0);
            // `IN (SELECT a, b …)` is no list.
            if keyword.is(Role::RESERVED) && self.lists.is_at(self.depth) {
                self.lists.end();
            }
        }
    }

    /// Tells `a = NULL` from `a IS NULL` and `a INT NULL`, and a `DEFAULT` in a row from others.
    fn is_literal(&self, keyword: &Keyword, next_byte: u8) -> bool {
        match self.last {
            Last::Open | Last::Comma if keyword.name == "DEFAULT" => {
                self.is_query && next_byte != b'('
            }
            _ if keyword.name == "DEFAULT" => false,
            Last::Reserved(Keyword { name: "IS", .. }) | Last::IsNot => false,
            Last::Open | Last::Comma | Last::Operator => true,
            _ => self.is_query,
        }
    }

    fn expects_table(&self) -> bool {
        match self.last {
            Last::Reserved(keyword) => {
                keyword.is(Role::BEFORE_TABLE)
                    || (!self.is_query && keyword.name == "ON")
                    || (self.in_table_name && keyword.name == "HIGH_PRIORITY")
            }
            Last::Dot => self.in_table_name,
            _ => false,
        }
    }

    /// Spells a name the same whether or not the client quoted it.
    #[inline(always)]
    fn any_name(&mut self, token: Token, lexer: &Lexer, prefix: Option<usize>) {
        let qualified = matches!(self.last, Last::Dot | Last::At) || lexer.next_byte() == b'.';
        // The lexer has already found that a bare name by itself is no keyword.
        let is_no_keyword =
            |name| (token.lexeme == Lexeme::Name && !qualified) || Keyword::find(name).is_none();
        match lexer.plain_name(token) {
            Some(name) if !matches!(self.last, Last::At) && is_no_keyword(name) => {
                self.name(name, prefix)
            }
            _ => self.unusual_name(&lexer.value(token), qualified, prefix),
        }
    }

    fn unusual_name(&mut self, name: &[u8], qualified: bool, prefix: Option<usize>) {
        let is_plain = name
            .first()
            .is_some_and(|first| !matches!(first, b'0'..=b'9' | b'$'))
            && name
                .iter()
                .all(|&byte| is_ascii_word_byte(byte) || byte >= 0x80);
        if is_plain && matches!(self.last, Last::At) {
            self.out.extend(name.iter().map(u8::to_ascii_lowercase));
            self.last = Last::Value;
            return;
        }
        match Keyword::find(name) {
            Some(keyword) if keyword.is(Role::RESERVED | Role::CONTESTED) => self.quoted_name(name),
            Some(keyword) if !qualified => self.keyword(keyword, name, prefix, 0),
            _ if is_plain => self.name(name, prefix),
            _ => self.quoted_name(name),
        }
    }

    #[inline(always)]
    fn name(&mut self, name: &[u8], prefix: Option<usize>) {
        let start = self.space();
        self.out.extend_from_slice(name);
        // It may be an introducer, as in `_utf8mb4'…'`.
        if name.starts_with(b"_") && !matches!(self.last, Last::Dot) {
            self.prefix = prefix.or(Some(start));
        }
        self.in_table_name = self.expects_table();
        self.last = Last::Name(start);
    }

    fn quoted_name(&mut self, name: &[u8]) {
        self.space();
        self.out.push(b'`');
        for &byte in name {
            self.out.push(byte);
            if byte == b'`' {
                self.out.push(byte);
            }
        }
        self.out.push(b'`');
        self.in_table_name = self.expects_table();
        self.last = Last::Name(self.out.len());
    }

    #[inline(always)]
    fn literal(&mut self, prefix: Option<usize>) {
        match (prefix, self.last) {
            (Some(start), _) => self.out.truncate(start),
            // Adjacent strings are one.
            (None, Last::Literal) => return,
            (None, _) => _ = self.space(),
        }
        self.out.push(b'?');
        self.last = Last::Literal;
    }

    fn variable(&mut self, variable: &[u8]) {
        // The host of an account follows its user without a space.
        if !matches!(self.last, Last::Literal) {
            self.space();
        }
        // Only the lexer of a two-byte character set could tell where another name ends.
        let kept = variable
            .iter()
            .filter(|&&byte| is_ascii_word_byte(byte) || matches!(byte, b'@' | b'.' | 0x80..));
        self.out.extend(kept.map(u8::to_ascii_lowercase));
        self.last = if matches!(variable, [.., b'@' | b'.']) {
            Last::At
        } else {
            Last::Value
        };
    }

    #[inline(always)]
    fn symbol(&mut self, symbol: &[u8], prefix: Option<usize>) {
        if let [mark @ (b'.' | b';')] = *symbol {
            if mark == b'.' && !matches!(self.last, Last::Name(_)) {
                self.space();
            }
            self.out.push(mark);
            self.last = if mark == b'.' {
                Last::Dot
            } else {
                Last::Operator
            };
            return;
        }
        let start = self.space();
        match *symbol {
            [byte] => self.out.push(byte),
            [b'<', b'>'] => self.out.extend_from_slice(b"!="),
            _ => self.out.extend_from_slice(symbol),
        }
        let after_value = match self.last {
            Last::Name(_) | Last::Literal | Last::Value => true,
            Last::Reserved(keyword) => keyword.is(Role::OPERAND),
            _ => false,
        };
        if matches!(symbol, b"-" | b"+") && !after_value {
            self.prefix = prefix.or(Some(start));
        }
        self.last = Last::Operator;
    }

    fn open(&mut self) {
        match self.last {
            Last::Name(start) if !self.in_table_name => {
                self.out[start..].make_ascii_uppercase();
                if Arguments::of(&self.out[start..]).is_some() {
                    self.candidates.add(self.out.len());
                }
            }
            Last::Reserved(keyword) if keyword.is(Role::FUNCTION) => {}
            _ => _ = self.space(),
        }
        self.out.push(b'(');
        self.depth += 1;
        if matches!(self.last, Last::Reserved(Keyword { name: "IN", .. })) {
            self.lists.begin(self.depth, false, self.out.len());
        }
        self.last = Last::Open;
    }

    fn close(&mut self) {
        if self.lists.is_at(self.depth) {
            self.lists.end_item(self.out);
            self.lists.end();
        }
        self.out.push(b')');
        self.depth = self.depth.saturating_sub(1);
        self.last = Last::Value;
    }

    fn comma(&mut self, lexer: &mut Lexer) {
        if self.lists.is_at(self.depth) {
            let item = self.lists.end_item(self.out);
            let row_width = plain_row_width(item);
            if row_width.is_some() || item == b"?" {
                lexer.skip_plain_items(row_width);
            }
        }
        self.out.push(b',');
        self.last = Last::Comma;
    }

    fn end_rows(&mut self) {
        if self.lists.has_rows_at(self.depth) {
            self.lists.end_item(self.out);
            self.lists.end();
        }
    }
}
