//! The literals that a regex cannot match without, so that one search can rule out many regexes.
//!
//! `regex_syntax` extracts prefixes and suffixes only, and in `select .* from orders` both are
//! poor: the telling part may be anywhere.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Lower-case ASCII literals, of which a matching text holds at least one, in some letter case.
pub type AnyOf = Vec<Vec<u8>>;

/// The only letters that Unicode folds into ASCII ones. A search that folds ASCII alone misses them.
pub const ODD_LETTERS: [char; 2] = ['\u{17f}', '\u{212a}'];

/// A longer literal is offered in pieces, which keeps the searcher small.
pub const LONGEST: usize = 32;

pub fn required(regex: &Hir) -> Vec<AnyOf> {
    let mut extractor = LiteralExtractor::default();
    extractor.visit(regex);
    extractor.end_run();
    extractor.found
}

/// The same for a text that must appear as it stands.
pub fn required_by_text(text: &str) -> Vec<AnyOf> {
    required(&Hir::literal(text.as_bytes()))
}

/// What is required if any one of several things may match.
pub fn either(branches: impl Iterator<Item = Vec<AnyOf>>) -> Option<AnyOf> {
    let best = branches.map(|branch| branch.into_iter().max_by_key(shortest));
    Some(best.collect::<Option<Vec<_>>>()?.concat())
}

pub fn shortest(literals: &AnyOf) -> usize {
    literals.iter().map(Vec::len).min().unwrap_or(0)
}

#[derive(Default)]
struct LiteralExtractor {
    run: Vec<u8>,
    found: Vec<AnyOf>,
}

impl LiteralExtractor {
    /// The parser bounds the depth.
    fn visit(&mut self, regex: &Hir) {
        match regex.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => literal.0.iter().for_each(|&byte| self.push(Some(byte))),
            HirKind::Class(class) => self.push(one_letter(class)),
            HirKind::Capture(capture) => self.visit(&capture.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.visit(part)),
            HirKind::Repetition(repetition) => {
                self.end_run();
                if repetition.min > 0 {
                    self.found.extend(required(&repetition.sub));
                }
            }
            HirKind::Alternation(branches) => {
                self.end_run();
                self.found.extend(either(branches.iter().map(required)));
            }
        }
    }

    fn push(&mut self, byte: Option<u8>) {
        // SUB also stands for bytes that are not UTF-8.
        match byte.filter(|&byte| byte.is_ascii() && byte != 0x1a) {
            Some(byte) => self.run.push(byte.to_ascii_lowercase()),
            None => self.end_run(),
        }
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        let pieces = run.rchunks(LONGEST).map(|piece| vec![piece.to_vec()]);
        self.found.extend(pieces);
    }
}

/// The ASCII letter, if the class is one letter in its cases.
fn one_letter(class: &Class) -> Option<u8> {
    let Class::Unicode(class) = class else {
        return None;
    };
    let members = class.iter().flat_map(|range| range.start()..=range.end());
    let mut members = members.filter(|c| !ODD_LETTERS.contains(c));
    let first = members.next()?;
    let is_alone = members.all(|other| other.eq_ignore_ascii_case(&first));
    u8::try_from(first).ok().filter(|_| is_alone)
}
