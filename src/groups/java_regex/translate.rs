//! The structure of a regex: groups, flags, anchors and repetition.

use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::atoms::{self, Atom};
use super::classes;
use super::input::{Flags, Input};

/// A regex that matches whole texts, and a warning for each way in which it departs from Java.
pub fn compile(text: &str) -> Result<(Regex, Vec<&'static str>), String> {
    let mut translator = Translator {
        input: Input::new(text),
        output: String::new(),
        outer_flags: Vec::new(),
        previous: Previous::Nothing,
        has_end_of_line: false,
    };
    while let Some(char) = translator.input.next() {
        translator.previous = translator.translate(char)?;
    }
    let whole = format!(r"\A(?:{})", translator.output);
    let parsed = regex_syntax::parse(&whole).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        error => error.to_string(),
    })?;
    translator.check_anchors(&parsed, Following::default());
    let regex = Regex::new(&format!(r"{whole}\z")).map_err(|error| error.to_string())?;
    Ok((regex, translator.input.warnings))
}

struct Translator {
    input: Input,
    output: String,
    /// For each open group, the flags that return when it closes.
    outer_flags: Vec<Flags>,
    previous: Previous,
    /// Whether a `$` or `\Z` was written as `\z`.
    has_end_of_line: bool,
}

/// What a quantifier would repeat.
#[derive(Clone, Copy, PartialEq)]
enum Previous {
    Nothing,
    Atom,
    Repetition,
}

/// Whether the rest of the regex may, and must, match a character after some point.
#[derive(Clone, Copy, Default)]
struct Following {
    may: bool,
    must: bool,
}

impl Translator {
    fn translate(&mut self, char: char) -> Result<Previous, String> {
        let flags = self.input.flags;
        let multiline = flags.contains(Flags::MULTILINE);
        match char {
            '(' => return self.open_group().map(|()| Previous::Nothing),
            '*' | '+' | '?' | '{' => return self.repeat(char).map(|()| Previous::Repetition),
            '|' => {
                self.output.push('|');
                return Ok(Previous::Nothing);
            }
            ')' => {
                self.input.flags = self.outer_flags.pop().ok_or("unopened group")?;
                self.output.push(')');
            }
            '^' | '$' if multiline && flags.contains(Flags::UNIX_LINES) => {
                self.output += &format!("(?m:{char})");
            }
            '^' | '$' if multiline => self.output += &format!("(?mR:{char})"),
            '^' => self.output += r"\A",
            '$' => self.end_of_line(),
            '.' => self.push(Atom::Set(classes::dot(flags))),
            '[' => {
                let set = atoms::class(&mut self.input, 0)?;
                self.push(Atom::Set(set));
            }
            '\\' => self.escape()?,
            _ => self.push(Atom::Char(char)),
        }
        Ok(Previous::Atom)
    }

    fn push(&mut self, atom: Atom) {
        let set = atom.into_set(self.input.flags);
        self.output += &Hir::class(Class::Unicode(set)).to_string();
    }

    /// In Java it also matches before a line break that ends the text, which takes a look-ahead.
    fn end_of_line(&mut self) {
        self.has_end_of_line = true;
        self.output += r"\z";
    }

    fn escape(&mut self) -> Result<(), String> {
        const SAME: [&str; 6] = [
            "b{start}",
            "b{end}",
            "b{start-half}",
            "b{end-half}",
            "A",
            "z",
        ];
        let input = &mut self.input;
        if input.eat_exact("b{g}") || input.eat_exact("X") {
            return Err("grapheme clusters are not supported".into());
        }
        if let Some(same) = SAME.iter().find(|same| input.eat_exact(same)) {
            self.output += &format!(r"\{same}");
        } else if let Some(boundary) = ["b", "B"].iter().find(|it| input.eat_exact(it)) {
            // It has followed `\w` since Java 19.
            let unicode = if input.flags.contains(Flags::UNICODE_CLASSES) {
                "u"
            } else {
                "-u"
            };
            self.output += &format!(r"(?{unicode}:\{boundary})");
        } else if input.eat_exact("G") {
            // The end of the previous match, and there is only one.
            self.output += r"\A";
        } else if input.eat_exact("R") {
            self.output += r"(?:\r\n|[\n-\r\x85\u2028\u2029])";
        } else if input.eat_exact("Z") {
            self.end_of_line();
        } else {
            let atom = atoms::escape(input)?;
            self.push(atom);
        }
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), String> {
        let input = &mut self.input;
        let outer = input.flags;
        if !input.eat('?') {
            self.output += "(?:";
        } else if ["=", "!", "<=", "<!"].iter().any(|it| input.eat_exact(it)) {
            return Err(
                "look-around, including look-ahead and look-behind, is not supported".into(),
            );
        } else if input.eat_exact(">") {
            return Err("atomic groups are not supported".into());
        } else if input.eat_exact("<") || input.eat_exact("P<") {
            self.output += &format!("(?<{}>", input.until('>')?);
        } else {
            let mut on = true;
            loop {
                match input.next().ok_or("unclosed group")? {
                    ')' => return Ok(()),
                    ':' => break,
                    '-' if on => on = false,
                    letter => input.flags.set(Flags::of_letter(letter)?, on),
                }
            }
            self.output += "(?:";
        }
        self.outer_flags.push(outer);
        Ok(())
    }

    fn repeat(&mut self, quantifier: char) -> Result<(), String> {
        match (self.previous, quantifier) {
            (Previous::Nothing, _) => return Err(format!("'{quantifier}' has nothing to repeat")),
            (Previous::Repetition, '+') => self.input.warn(
                "a possessive quantifier is read as a repeat of a repeat, and may match what Java would not",
            ),
            (Previous::Repetition, _) => self.input.warn(
                "a quantifier after another repeats it, which Java does not; put the first in (?:…)",
            ),
            (Previous::Atom, _) => {}
        }
        self.output.push(quantifier);
        if quantifier == '{' {
            let counts = self.input.until('}')?;
            if !counts.chars().all(|it| matches!(it, '0'..='9' | ',' | ' ')) {
                return Err(format!(
                    r"{{{counts}}} is not a count; write \{{ for a brace"
                ));
            }
            self.output += &format!("{counts}}}");
        }
        if self.input.eat('?') {
            self.output.push('?');
        }
        Ok(())
    }

    /// Warns of the anchors whose meaning in Java could show, given what follows them.
    fn check_anchors(&mut self, hir: &Hir, mut following: Following) {
        let may_consume = |hir: &Hir| hir.properties().maximum_len() != Some(0);
        match hir.kind() {
            HirKind::Look(Look::End) if self.has_end_of_line && following.may => self.input.warn(
                r"$ and \Z match only at the very end, and in Java also before a last line break; write \z",
            ),
            HirKind::Look(Look::StartCRLF | Look::EndCRLF) => self.input.warn(
                r"under (?m) lines end at \n and \r, and in Java also at U+0085, U+2028 and U+2029; write (?md)",
            ),
            HirKind::Look(Look::StartLF) if !following.must => self.input.warn(
                "under (?m) ^ also matches at the very end, which it does not in Java",
            ),
            HirKind::Capture(group) => self.check_anchors(&group.sub, following),
            HirKind::Repetition(repetition) => {
                following.may |= repetition.max != Some(1) && may_consume(hir);
                self.check_anchors(&repetition.sub, following);
            }
            HirKind::Alternation(branches) => {
                for branch in branches {
                    self.check_anchors(branch, following);
                }
            }
            HirKind::Concat(parts) => {
                for part in parts.iter().rev() {
                    self.check_anchors(part, following);
                    following.may |= may_consume(part);
                    following.must |= part.properties().minimum_len() != Some(0);
                }
            }
            _ => {}
        }
    }
}
