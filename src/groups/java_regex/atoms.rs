//! The parts of a regex that match one character: escapes, and classes in brackets.

use regex_syntax::hir::ClassUnicode;

use super::classes;
use super::input::{Flags, Input};

const DEEPEST_CLASS: usize = 250;

pub(super) enum Atom {
    Char(char),
    Set(ClassUnicode),
}

impl Atom {
    pub fn into_set(self, flags: Flags) -> ClassUnicode {
        match self {
            Self::Char(char) => classes::range(char, char, flags),
            Self::Set(set) => set,
        }
    }
}

/// What follows a backslash.
pub(super) fn escape(input: &mut Input) -> Result<Atom, String> {
    let letter = input.next_exact().ok_or("it ends in a backslash")?;
    if let Some(set) = classes::shorthand(letter, input.flags) {
        return Ok(Atom::Set(set));
    }
    let code = match letter {
        'p' | 'P' => {
            let name = match input.next() {
                Some('{') => input.until('}')?,
                letter => letter.into_iter().collect(),
            };
            let set = classes::property(&name, input.flags)?;
            return Ok(Atom::Set(classes::negate_if(letter == 'P', set)));
        }
        '1'..='9' | 'k' => return Err("backreferences are not supported".into()),
        'a' => Some(0x07),
        'e' => Some(0x1b),
        'f' => Some(0x0c),
        'n' => Some(0x0a),
        'r' => Some(0x0d),
        't' => Some(0x09),
        'c' => input.next().map(|char| char as u32 ^ 0x40),
        '0' => octal(input),
        'x' => hex(input, 2),
        'u' => utf16(input),
        'U' => hex(input, 8),
        'A'..='Z' | 'a'..='z' => return Err(format!(r"\{letter} is not supported here")),
        _ => Some(letter as u32),
    };
    let char = code.and_then(char::from_u32).map(Atom::Char);
    char.ok_or_else(|| format!(r"\{letter} is not followed by the code of a character"))
}

fn octal(input: &mut Input) -> Option<u32> {
    let mut code = input.next()?.to_digit(8)?;
    for _ in 0..2 {
        match input.peek().and_then(|digit| digit.to_digit(8)) {
            Some(digit) if code < 0o40 => code = code * 8 + digit,
            _ => break,
        }
        input.next();
    }
    Some(code)
}

fn hex(input: &mut Input, digits: usize) -> Option<u32> {
    let digits: String = if input.eat('{') {
        input.until('}').ok()?
    } else {
        (0..digits).map(|_| input.next()).collect::<Option<_>>()?
    };
    let code = u32::from_str_radix(&digits, 16).ok();
    code.filter(|_| !digits.starts_with('+'))
}

/// Java writes a character beyond U+FFFF as two escapes.
fn utf16(input: &mut Input) -> Option<u32> {
    let first = hex(input, 4)?;
    if !(0xd800..0xdc00).contains(&first) || !input.eat_exact(r"\u") {
        return Some(first);
    }
    let units = [first as u16, hex(input, 4)?.try_into().ok()?];
    char::decode_utf16(units).next()?.ok().map(u32::from)
}

/// What follows a `[`. Members side by side are a union, `&&` intersects those, and `^` negates all.
pub(super) fn class(input: &mut Input, depth: usize) -> Result<ClassUnicode, String> {
    if depth > DEEPEST_CLASS {
        return Err("its character classes are nested too deeply".into());
    }
    let negated = input.eat_exact("^");
    let mut set = members(input, depth, true)?;
    while input.eat_exact("&&") {
        set.intersect(&members(input, depth, false)?);
    }
    input.eat(']');
    Ok(classes::negate_if(negated, set))
}

/// Up to the next `&&` or the closing bracket, which at the start of a class is a member.
fn members(input: &mut Input, depth: usize, opens_class: bool) -> Result<ClassUnicode, String> {
    let mut set = None::<ClassUnicode>;
    loop {
        let next = input.peek().ok_or("unclosed character class")?;
        let closes = next == ']' && (set.is_some() || !opens_class);
        if closes || input.rest().starts_with("&&") {
            let set = set.filter(|_| !input.rest().starts_with("&&&"));
            return set
                .ok_or_else(|| r"&& needs a set on each side; write \& for the character".into());
        }
        let member = member(input, depth)?;
        set.get_or_insert_with(ClassUnicode::empty).union(&member);
    }
}

fn member(input: &mut Input, depth: usize) -> Result<ClassUnicode, String> {
    if let Some(set) = posix_bracket(input) {
        input.warn(r"[:name:] is read as a POSIX class, but Java reads it as letters; write \p{Alpha} and the like");
        return Ok(set);
    }
    if input.eat('[') {
        return class(input, depth + 1);
    }
    let starts_range = input.rest().starts_with(r"\v-");
    let first = match range_end(input, starts_range)? {
        Atom::Char(first) => first,
        Atom::Set(set) => return Ok(set),
    };
    let is_range = input.peek() == Some('-') && !input.rest()[1..].starts_with(['[', ']']);
    if !is_range {
        return Ok(classes::range(first, first, input.flags));
    }
    input.next();
    match range_end(input, true)? {
        Atom::Char(last) if first <= last => Ok(classes::range(first, last, input.flags)),
        _ => Err(format!("invalid character class range from '{first}'")),
    }
}

/// In a range, `\v` is the vertical tab and not the class.
fn range_end(input: &mut Input, in_range: bool) -> Result<Atom, String> {
    if ["--", "~~"].iter().any(|it| input.rest().starts_with(it)) {
        input.warn("-- and ~~ in a class are characters, as in Java; write &&[^…] to subtract");
    }
    match input.next().ok_or("unclosed character class")? {
        '\\' if in_range && input.eat_exact("v") => Ok(Atom::Char('\u{b}')),
        '\\' => escape(input),
        char => Ok(Atom::Char(char)),
    }
}

/// `[:alpha:]` inside a class, by which nobody means the five characters that Java sees.
fn posix_bracket(input: &mut Input) -> Option<ClassUnicode> {
    let name = input.rest().strip_prefix("[:")?;
    let length = name.find(|char: char| !char.is_ascii_lowercase() && char != '^')?;
    let name = name[length..]
        .starts_with(":]")
        .then_some(&name[..length])?;
    let (negated, bare) = (
        name.starts_with('^'),
        name.strip_prefix('^').unwrap_or(name),
    );
    regex_syntax::ast::ClassAsciiKind::from_name(bare)?;
    let mut set = ClassUnicode::empty();
    for range in classes::parse(&format!("[[:{bare}:]]"))?.ranges() {
        set.union(&classes::range(range.start(), range.end(), input.flags));
    }
    input.eat_exact(&format!("[:{name}:]"));
    Some(classes::negate_if(negated, set))
}
