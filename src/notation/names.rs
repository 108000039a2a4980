//! Finding the name that was meant, and quoting what was typed.

/// Names ignore letter case, and so that `maxQueued` is `max_queued`, underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let letters = name.bytes().filter(|&byte| byte != b'_');
        letters.map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

/// The likeliest of `names`, however unlike it is.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> &'a str {
    best(typed, names).map_or("", |(_, name)| name)
}

/// `; did you mean NAME?`, or nothing if no name is near.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    match best(typed, names) {
        Some((likeness, name)) if likeness >= 0.5 => format!("; did you mean {name}?"),
        _ => String::new(),
    }
}

fn best<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<(f64, &'a str)> {
    let fold = |name: &str| -> String {
        name.chars()
            .filter(|&c| c != '_')
            .take(64)
            .collect::<String>()
            .to_lowercase()
    };
    let typed = fold(typed);
    let likeness = |name: &str| {
        let name = fold(name);
        let edits = strsim::normalized_damerau_levenshtein(&typed, &name);
        let is_part = typed.len() >= 3 && (name.contains(&typed) || typed.contains(&name));
        if is_part { 0.5 + edits / 2.0 } else { edits }
    };
    let scored = names.into_iter().map(|name| (likeness(name), name));
    scored.min_by(|a, b| b.0.total_cmp(&a.0))
}

/// The start of a user's text, in quotes. Clients cut a message at 512 bytes, and advice comes last.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown = text.chars().take(SHOWN);
    let shown: String = shown
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    let more = text.chars().nth(SHOWN).map_or("", |_| "...");
    format!("'{shown}{more}'")
}

/// A replica's name stands in lists, labels and messages as it is. The error does not quote it.
pub fn check_replica_name(name: &str) -> Result<(), &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err("a replica's name is 1 to 64 letters, digits, _ and -");
    }
    if ["primary", "none", "null"]
        .iter()
        .any(|it| name.eq_ignore_ascii_case(it))
    {
        return Err("a replica cannot be named primary, none or null");
    }
    Ok(())
}
