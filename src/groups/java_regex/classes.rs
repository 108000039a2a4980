//! The sets of characters that Java knows by name.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::input::Flags;

/// Each POSIX class, in ASCII and under `(?U)`.
const POSIX: [(&str, &str, &str); 13] = [
    ("Lower", "[a-z]", r"\p{Lowercase}"),
    ("Upper", "[A-Z]", r"\p{Uppercase}"),
    ("ASCII", "[[:ascii:]]", "[[:ascii:]]"),
    ("Alpha", "[[:alpha:]]", r"\p{Alphabetic}"),
    ("Digit", "[0-9]", r"\d"),
    ("Alnum", "[[:alnum:]]", r"[\p{Alphabetic}\d]"),
    ("Punct", "[[:punct:]]", r"\pP"),
    ("Graph", "[[:graph:]]", r"[^\s\p{Cc}\p{Cn}]"),
    ("Print", "[[:print:]]", r"[^\p{Cc}\p{Cn}\p{Zl}\p{Zp}]"),
    ("Blank", "[[:blank:]]", r"[\t\p{Zs}]"),
    ("Cntrl", "[[:cntrl:]]", r"\p{Cc}"),
    ("XDigit", "[[:xdigit:]]", r"[\d\p{Hex_Digit}]"),
    ("Space", "[[:space:]]", r"\s"),
];

/// The names that the crate lacks, or knows as something else.
const JAVA_ONLY: [(&str, &str); 16] = [
    ("all", r"\p{Any}"),
    ("L1", r"[\x00-\xff]"),
    ("LD", r"[\pL\d]"),
    ("IsWord", r"\w"),
    ("IsHexDigit", r"[\d\p{Hex_Digit}]"),
    ("IsHex_Digit", r"[\d\p{Hex_Digit}]"),
    ("IsTitlecase", r"\p{Lt}"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaTitleCase", r"\p{Lt}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaDigit", r"\d"),
    ("javaLetter", r"\pL"),
    ("javaLetterOrDigit", r"[\pL\d]"),
    ("javaSpaceChar", r"\pZ"),
    ("javaWhitespace", r"[\t-\r\x1c-\x1f\pZ--[\xa0\u2007\u202f]]"),
];

/// `\d`, `\s`, `\w`, `\h`, `\v` and their capitals.
pub(super) fn shorthand(letter: char, flags: Flags) -> Option<ClassUnicode> {
    let unicode = flags.contains(Flags::UNICODE_CLASSES);
    let set = parse(match letter.to_ascii_lowercase() {
        'd' if unicode => r"\d",
        's' if unicode => r"\s",
        'w' if unicode => r"\w",
        'd' => "[0-9]",
        's' => "[[:space:]]",
        'w' => "[[:word:]]",
        'h' => r"[\t\p{Zs}\u180e]",
        'v' => r"[\n-\r\x85\u2028\u2029]",
        _ => return None,
    })?;
    Some(negate_if(letter.is_ascii_uppercase(), set))
}

/// `\p{name}`.
pub(super) fn property(name: &str, flags: Flags) -> Result<ClassUnicode, String> {
    let bare = name.strip_prefix("Is").unwrap_or(name);
    let unicode = bare != name || flags.contains(Flags::UNICODE_CLASSES);
    let posix = POSIX
        .iter()
        .find(|(posix, ..)| *posix == bare || (unicode && posix.eq_ignore_ascii_case(bare)))
        .map(|(_, ascii, wide)| if unicode { wide } else { ascii });
    let java_only = JAVA_ONLY
        .iter()
        .find(|(own, _)| own.eq_ignore_ascii_case(name) || *own == bare);
    let set = match posix.or(java_only.map(|(_, set)| set)) {
        Some(set) => parse(set),
        None => parse(&format!(r"\p{{{bare}}}")),
    };
    let set = set.ok_or_else(|| {
        if name.starts_with("In") || name.starts_with("blk=") || name.starts_with("block=") {
            r"Unicode blocks are not supported; name a script, as in \p{IsGreek}".into()
        } else {
            format!(r"the class \p{{{name}}} is not supported")
        }
    })?;
    let widened = flags
        .contains(Flags::IGNORE_CASE)
        .then(|| in_any_case(name, &set));
    Ok(widened.flatten().unwrap_or(set))
}

/// Where case is ignored, Java widens the classes that are about case, and no others.
fn in_any_case(name: &str, set: &ClassUnicode) -> Option<ClassUnicode> {
    let is = |members: &[&str]| members.iter().any(|it| parse(it).as_ref() == Some(set));
    if is(&["[a-z]", "[A-Z]"]) {
        parse("[a-zA-Z]")
    } else if is(&[r"\p{Lowercase}", r"\p{Uppercase}"])
        || name.to_lowercase().ends_with("titlecase")
    {
        parse(r"\p{Cased}")
    } else if is(&[r"\p{Ll}", r"\p{Lu}", r"\p{Lt}"]) {
        parse(r"\p{LC}")
    } else {
        None
    }
}

/// The characters from `first` to `last`. `(?i)` adds the other case in ASCII, and `(?iu)` in all.
pub(super) fn range(first: char, last: char, flags: Flags) -> ClassUnicode {
    let mut set = ClassUnicode::new([ClassUnicodeRange::new(first, last)]);
    if flags.contains(Flags::IGNORE_CASE | Flags::UNICODE_CASE) {
        let mut others = set.clone();
        others.case_fold_simple();
        others.push(ClassUnicodeRange::new('İ', 'ı'));
        others.difference(&set);
        let others = others.iter().flat_map(|range| range.start()..=range.end());
        for other in others.filter(|other| folds_into(*other, first, last)) {
            set.push(ClassUnicodeRange::new(other, other));
        }
    } else if flags.contains(Flags::IGNORE_CASE) {
        for letter in (first..=last.min('z')).filter(char::is_ascii_alphabetic) {
            let other = char::from(letter as u8 ^ 0x20);
            set.push(ClassUnicodeRange::new(other, other));
        }
    }
    set
}

/// Java compares by way of the capital, which is not quite Unicode's folding.
fn folds_into(char: char, first: char, last: char) -> bool {
    let upper = |char: char| {
        let mut capitals = char.to_uppercase();
        capitals
            .next()
            .filter(|_| capitals.len() == 0)
            .unwrap_or(char)
    };
    let folded = |char| upper(char).to_lowercase().next().unwrap_or(char);
    if first == last {
        folded(char) == folded(first)
    } else {
        [upper(char), folded(char)]
            .iter()
            .any(|it| (first..=last).contains(it))
    }
}

pub(super) fn dot(flags: Flags) -> ClassUnicode {
    let breaks = flags.line_breaks().iter();
    let excluded = breaks.filter(|_| !flags.contains(Flags::DOT_ALL));
    let excluded = excluded.map(|char| ClassUnicodeRange::new(*char, *char));
    negate_if(true, ClassUnicode::new(excluded))
}

pub(super) fn negate_if(negated: bool, mut set: ClassUnicode) -> ClassUnicode {
    if negated {
        set.negate();
    }
    set
}

/// A set in the crate's own syntax.
pub(super) fn parse(text: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(text).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        HirKind::Literal(only) => {
            let only = str::from_utf8(&only.0).ok()?.parse().ok()?;
            Some(ClassUnicode::new([ClassUnicodeRange::new(only, only)]))
        }
        _ => None,
    }
}
