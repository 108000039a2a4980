//! Folds the repeats of generated SQL in a written pattern: the terms of an `OR` chain, the arms of
//! a `CASE`, and the arguments of a function that takes a list of values.
//!
//! An item is dropped when it holds a literal and repeats an earlier one. This is a second pass,
//! which a statement pays for only if [`Candidates`] show a sign of a repeat.

use std::ops::Range;

use smallvec::SmallVec;

use super::lists::REMEMBERED_ITEMS;
use crate::sql::Dialect;
use crate::sql::lexer::Lexer;

/// With more places to look at than this, the pass itself is the cheaper test.
const MAX_CANDIDATES: usize = 8;
/// How much of an item's start is searched for.
const COMPARED_BYTES: usize = 32;
/// Nothing folds in parentheses nested deeper, which bounds the memory.
const MAX_DEPTH: usize = 4096;

/// How the arguments of a function make up items.
#[derive(Clone, Copy)]
pub struct Arguments {
    /// Those before the first item.
    leading: usize,
    per_item: usize,
}

impl Arguments {
    const EACH: Self = Self {
        leading: 0,
        per_item: 1,
    };

    /// The functions whose number of arguments follows the data. Like the keywords, they decide
    /// stored hashes. `CONCAT('%', ?, '%')` is written by hand, so `CONCAT` is not among them.
    #[inline]
    pub fn of(function: &[u8]) -> Option<Self> {
        let (leading, per_item) = match function {
            b"COALESCE" | b"GREATEST" | b"LEAST" | b"JSON_ARRAY" => (0, 1),
            b"FIELD" | b"ELT" | b"MAKE_SET" | b"CONCAT_WS" | b"JSON_EXTRACT" | b"JSON_REMOVE" => {
                (1, 1)
            }
            b"JSON_CONTAINS_PATH" => (2, 1),
            b"JSON_OBJECT" => (0, 2),
            b"JSON_SET" | b"JSON_INSERT" | b"JSON_REPLACE" | b"JSON_ARRAY_APPEND"
            | b"JSON_ARRAY_INSERT" => (1, 2),
            _ => return None,
        };
        Some(Self { leading, per_item })
    }
}

/// Where in the output each `OR` and `WHEN` stands, and the parenthesis after each function that
/// has [`Arguments`].
#[derive(Default)]
pub struct Candidates(SmallVec<usize, { MAX_CANDIDATES + 1 }>);

impl Candidates {
    #[inline(never)]
    pub fn add(&mut self, at: usize) {
        if self.0.len() <= MAX_CANDIDATES {
            self.0.push(at);
        }
    }

    /// False only if [`fold`] would change nothing in the pattern at `out[start..]`.
    #[inline]
    pub fn may_fold(&self, out: &[u8], start: usize) -> bool {
        self.0.len() > MAX_CANDIDATES
            || self
                .0
                .iter()
                .any(|&at| may_repeat(&out[start..], at - start))
    }
}

fn may_repeat(pattern: &[u8], at: usize) -> bool {
    match pattern.split_at_checked(at) {
        Some((_, [b'(', arguments @ ..])) => has_two_literals(arguments),
        Some((before, [b'O', b'R', b' ', item @ ..] | item)) => holds_start_of(before, item),
        None => false,
    }
}

fn has_two_literals(arguments: &[u8]) -> bool {
    let (mut depth, mut has_one) = (0usize, false);
    for byte in arguments {
        match byte {
            // A quoted name may hold anything.
            b'`' => return true,
            b'?' if has_one => return true,
            b'?' => has_one = true,
            b'(' => depth += 1,
            b')' if depth == 0 => break,
            b')' => depth -= 1,
            _ => {}
        }
    }
    false
}

/// An item that folds reaches at least to its first literal.
fn holds_start_of(text: &[u8], item: &[u8]) -> bool {
    let item = &item[item.iter().take_while(|&&byte| byte == b'(').count()..];
    let item = &item[..item.len().min(COMPARED_BYTES)];
    let start = &item[..memchr::memchr(b'?', item).map_or(item.len(), |at| at + 1)];
    start.first().is_some_and(|&first| {
        memchr::memchr_iter(first, text).any(|at| text[at..].starts_with(start))
    })
}

/// Folds the pattern at `out[start..]`.
pub fn fold(out: &mut Vec<u8>, start: usize) {
    let pattern = out.split_off(start);
    let mut folder = Folder {
        level: Level::new(Construct::Statement, start),
        outer: Vec::new(),
        too_deep: 0,
        has_folded: false,
        out,
    };
    let (mut previous, mut copied) = (&pattern[..0], 0);
    for token in Lexer::new(&pattern, Dialect::default()) {
        let (gap, word) = (&pattern[copied..token.start], &pattern[token.range()]);
        let is_called = pattern.get(token.end) == Some(&b'(');
        folder.step(previous, gap, word, is_called);
        (previous, copied) = (word, token.end);
    }
    folder.end_list();
    out.extend_from_slice(&pattern[copied..]);
}

struct Folder<'a> {
    out: &'a mut Vec<u8>,
    level: Level,
    outer: Vec<Level>,
    /// How many open parentheses have no level.
    too_deep: usize,
    has_folded: bool,
}

/// What stands in one pair of parentheses, or between `CASE` and `END`.
struct Level {
    construct: Construct,
    start: usize,
    /// The terms of the `OR` chain being read. Any expression is a chain, if only of one.
    terms: Items,
    /// Arguments, arms or rows, from where the first starts.
    list: Option<Items>,
    commas: usize,
    /// The last parentheses in the term being read.
    last_group: Option<Group>,
    /// The chain's first term, if that is all in parentheses.
    first_term: Option<Group>,
}

/// A pair of parentheses in the output.
#[derive(Clone)]
struct Group {
    whole: Range<usize>,
    /// Without these parentheses, and any more that enclose all of it.
    inside: Range<usize>,
    /// It held a chain, which folded to one term.
    is_folded_chain: bool,
}

#[derive(Clone, Copy)]
enum Construct {
    Statement,
    Parentheses,
    Call(Arguments),
    /// The writer has folded this and `VALUES` rows, but their items may have become alike since.
    InList,
    Case,
}

/// Items of which the last is being written. Each range is of the output.
#[derive(Default)]
struct Items {
    /// Where the last item's separator starts, and where the item does, but for a space.
    separator: usize,
    start: usize,
    earlier: Vec<Range<usize>>,
    has_folded: bool,
}

impl Items {
    fn starting_at(start: usize) -> Self {
        Self {
            separator: start,
            start,
            ..Self::default()
        }
    }

    fn last(&self, out: &[u8]) -> Range<usize> {
        let start = self.start + usize::from(out.get(self.start) == Some(&b' '));
        start.min(out.len())..out.len()
    }

    /// Ends the last item, which is compared by the text at `item`. Says whether it was dropped.
    fn end(&mut self, out: &mut Vec<u8>, item: Range<usize>, may_drop: bool) -> bool {
        let text = &out[item.clone()];
        let is_twin = |earlier: &Range<usize>| out.get(earlier.clone()) == Some(text);
        let is_repeat = may_drop && self.earlier.iter().any(is_twin) && text.contains(&b'?');
        if is_repeat {
            out.truncate(self.separator);
            self.has_folded = true;
        } else if self.earlier.len() < REMEMBERED_ITEMS {
            self.earlier.push(item);
        }
        is_repeat
    }

    /// The next item follows a separator of this length, which is about to be written.
    fn next(&mut self, out: &[u8], separator: usize) {
        (self.separator, self.start) = (out.len(), out.len() + separator);
    }
}

impl Level {
    fn new(construct: Construct, start: usize) -> Self {
        let is_list = matches!(
            construct,
            Construct::InList | Construct::Call(Arguments { leading: 0, .. })
        );
        Self {
            construct,
            start,
            terms: Items::starting_at(start),
            list: is_list.then(|| Items::starting_at(start)),
            commas: 0,
            last_group: None,
            first_term: None,
        }
    }
}

impl Folder<'_> {
    fn step(&mut self, previous: &[u8], gap: &[u8], word: &[u8], is_called: bool) {
        let length = gap.len() + word.len();
        if self.too_deep > 0 || (word == b"(" && self.outer.len() >= MAX_DEPTH) {
            self.too_deep = self.too_deep + usize::from(word == b"(") - usize::from(word == b")");
            return self.write(gap, word);
        }
        self.follow_rows(previous, word);
        let is_case = matches!(self.level.construct, Construct::Case);
        match word {
            _ if previous == b"." => {}
            b"(" => {
                let construct = match Arguments::of(previous) {
                    Some(arguments) if gap.is_empty() => Construct::Call(arguments),
                    _ if previous == b"IN" => Construct::InList,
                    _ => Construct::Parentheses,
                };
                self.enter(construct, length);
            }
            b")" => return self.close(gap),
            b"CASE" if previous != b"END" && self.outer.len() < MAX_DEPTH => {
                self.enter(Construct::Case, length)
            }
            b"END" if is_case => {
                self.end_list();
                self.leave();
            }
            b"WHEN" if is_case => {
                self.end_item();
                // An arm starts with its WHEN.
                self.level.list.get_or_insert_default().next(self.out, 0);
                self.begin_chain(length);
            }
            b"ELSE" if is_case => {
                self.end_list();
                self.begin_chain(length);
            }
            b"OR" => {
                self.end_term();
                self.level.terms.next(self.out, length);
            }
            b"," => {
                self.comma(length);
                self.begin_chain(length);
            }
            b";" => {
                self.end_list();
                self.outer.clear();
                self.level = Level::new(Construct::Statement, self.out.len() + length);
            }
            _ if !is_called && ends_expression(word) => {
                self.end_term();
                // `IN (SELECT a, b …)` is no list.
                if matches!(self.level.construct, Construct::InList) {
                    (self.level.construct, self.level.list) = (Construct::Parentheses, None);
                }
                self.begin_chain(length);
            }
            _ => {}
        }
        self.write(gap, word);
    }

    fn write(&mut self, gap: &[u8], word: &[u8]) {
        self.out.extend_from_slice(gap);
        self.out.extend_from_slice(word);
    }

    fn follow_rows(&mut self, previous: &[u8], word: &[u8]) {
        if !matches!(
            self.level.construct,
            Construct::Statement | Construct::Parentheses
        ) {
            return;
        }
        match (previous, word) {
            (b"VALUES" | b"VALUE", b"(" | b"ROW") => {
                self.level.list = Some(Items::starting_at(self.out.len()))
            }
            (_, b"(" | b"," | b"ROW") => {}
            _ if self.level.list.is_some() => {
                self.end_list_item();
                self.level.list = None;
            }
            _ => {}
        }
    }

    fn comma(&mut self, length: usize) {
        self.level.commas += 1;
        let arguments = match self.level.construct {
            Construct::Call(arguments) => Some(arguments),
            Construct::Case => None,
            _ => self.level.list.as_ref().map(|_| Arguments::EACH),
        };
        let starts_item = arguments.is_some_and(|Arguments { leading, per_item }| {
            let since = self.level.commas.checked_sub(leading);
            since.is_some_and(|since| since.is_multiple_of(per_item))
        });
        if starts_item {
            self.end_item();
            self.level
                .list
                .get_or_insert_default()
                .next(self.out, length);
        } else {
            self.end_term();
        }
    }

    fn enter(&mut self, construct: Construct, length: usize) {
        let inner = Level::new(construct, self.out.len() + length);
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    fn leave(&mut self) -> Option<Level> {
        let outer = self.outer.pop()?;
        Some(std::mem::replace(&mut self.level, outer))
    }

    fn close(&mut self, gap: &[u8]) {
        while matches!(self.level.construct, Construct::Case) {
            self.leave();
        }
        self.end_list();
        let Some(inner) = self.leave() else {
            self.write(gap, b")");
            return self.begin_chain(0);
        };
        let content = inner.start..self.out.len();
        let is_folded_chain = inner.terms.has_folded && inner.terms.earlier.len() == 1;
        let only_term = inner.first_term.filter(|term| term.whole == content);
        let mut inside = only_term
            .as_ref()
            .map_or(content, |term| term.inside.clone());
        let is_group = matches!(inner.construct, Construct::Parentheses);
        if is_group && is_folded_chain && only_term.is_some_and(|term| term.is_folded_chain) {
            // `((a OR a) OR a)`, as query builders nest it, comes to `(a)` at any depth.
            self.out.remove(inner.start);
            inside = inside.start - 1..inside.end - 1;
        } else {
            self.write(gap, b")");
        }
        self.level.last_group = Some(Group {
            whole: inner.start - 1..self.out.len(),
            inside,
            is_folded_chain,
        });
    }

    fn begin_chain(&mut self, after: usize) {
        let terms = &mut self.level.terms;
        terms.earlier.clear();
        (terms.start, terms.has_folded) = (self.out.len() + after, false);
    }

    fn end_term(&mut self) {
        let level = &mut self.level;
        let term = level.terms.last(self.out);
        let group = level.last_group.take().filter(|group| group.whole == term);
        let compared = group.as_ref().map_or(term, |group| group.inside.clone());
        if level.terms.earlier.is_empty() {
            level.first_term = group;
        }
        self.has_folded |= level.terms.end(self.out, compared, true);
    }

    fn end_list_item(&mut self) {
        // The writer has had the last word on other lists, unless something has folded since.
        let may_drop =
            self.has_folded || matches!(self.level.construct, Construct::Call(_) | Construct::Case);
        if let Some(list) = &mut self.level.list {
            let item = list.last(self.out);
            self.has_folded |= list.end(self.out, item, may_drop);
        }
    }

    fn end_item(&mut self) {
        self.end_term();
        self.end_list_item();
    }

    fn end_list(&mut self) {
        self.end_item();
        self.level.list = None;
    }
}

/// Whether an expression cannot go on over this word.
fn ends_expression(word: &[u8]) -> bool {
    matches!(
        word,
        b"AS"
            | b"ASC"
            | b"BY"
            | b"CROSS"
            | b"DESC"
            | b"DISTINCT"
            | b"DO"
            | b"ELSE"
            | b"ELSEIF"
            | b"EXCEPT"
            | b"FETCH"
            | b"FOR"
            | b"FROM"
            | b"GROUP"
            | b"HAVING"
            | b"IF"
            | b"INNER"
            | b"INTERSECT"
            | b"INTO"
            | b"JOIN"
            | b"LEFT"
            | b"LIMIT"
            | b"LOCK"
            | b"NATURAL"
            | b"OFFSET"
            | b"ON"
            | b"ORDER"
            | b"RETURN"
            | b"RETURNING"
            | b"RIGHT"
            | b"SELECT"
            | b"SET"
            | b"STRAIGHT_JOIN"
            | b"TABLE"
            | b"THEN"
            | b"UNION"
            | b"UNTIL"
            | b"WHERE"
            | b"WHILE"
            | b"WINDOW"
            | b"WITH"
    )
}
