//! The characters of a regex, with quoting resolved, and the flags that govern them.

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u8 {
        const IGNORE_CASE = 1;
        const UNIX_LINES = 1 << 1;
        const MULTILINE = 1 << 2;
        const DOT_ALL = 1 << 3;
        const UNICODE_CASE = 1 << 4;
        const COMMENTS = 1 << 5;
        const UNICODE_CLASSES = 1 << 6;
    }
}

impl Flags {
    pub fn of_letter(letter: char) -> Result<Self, String> {
        Ok(match letter {
            'i' => Self::IGNORE_CASE,
            'd' => Self::UNIX_LINES,
            'm' => Self::MULTILINE,
            's' => Self::DOT_ALL,
            'u' => Self::UNICODE_CASE,
            'x' => Self::COMMENTS,
            'U' => Self::UNICODE_CLASSES | Self::UNICODE_CASE,
            // The crate's flag for \r\n, which Java heeds without being asked.
            'R' => Self::empty(),
            _ => return Err(format!("the flag '{letter}' is not supported")),
        })
    }

    pub fn line_breaks(self) -> &'static [char] {
        if self.contains(Self::UNIX_LINES) {
            &['\n']
        } else {
            &['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']
        }
    }
}

pub(super) struct Input {
    text: String,
    at: usize,
    pub flags: Flags,
    pub warnings: Vec<&'static str>,
}

impl Input {
    /// `.` crosses lines from the start, as statements do.
    pub fn new(text: &str) -> Self {
        Self {
            text: unquote(text),
            at: 0,
            flags: Flags::DOT_ALL,
            warnings: Vec::new(),
        }
    }

    /// What is left, from the very next character.
    pub fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    /// The very next character, even if `(?x)` would pass over it.
    pub fn next_exact(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }

    pub fn eat_exact(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    pub fn peek(&mut self) -> Option<char> {
        while self.flags.contains(Flags::COMMENTS) {
            let rest = self.rest();
            self.at += match rest.chars().next()? {
                ' ' | '\t'..='\r' => 1,
                '#' => rest.find(self.flags.line_breaks()).unwrap_or(rest.len()),
                _ => break,
            };
        }
        self.rest().chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek()?;
        self.next_exact()
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        self.peek() == Some(wanted) && self.next_exact().is_some()
    }

    /// The characters before `end`, which is consumed too.
    pub fn until(&mut self, end: char) -> Result<String, String> {
        let mut text = String::new();
        while !self.eat(end) {
            text.push(self.next().ok_or_else(|| format!("a '{end}' is missing"))?);
        }
        Ok(text)
    }

    pub fn warn(&mut self, warning: &'static str) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// Writes each character of a `\Q…\E` as an escape. Java too does this before all else.
fn unquote(text: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        if char == '\\'
            && let Some(rest) = chars.as_str().strip_prefix('Q')
        {
            let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            plain.extend(
                quoted
                    .chars()
                    .map(|char| format!(r"\x{{{:x}}}", char as u32)),
            );
            chars = rest.chars();
        } else {
            plain.push(char);
            if char == '\\' {
                plain.extend(chars.next());
            }
        }
    }
    plain
}
