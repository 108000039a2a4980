//! Selectors' regexes against `java.util.regex` itself.

use std::process::Command;

use regex::Regex;
use wlm_proxy::groups::java_regex;

use crate::support::*;

const ORACLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/clients/regex/Matches.java"
);

const FLAGS: [&str; 10] = [
    "", "", "(?i)", "(?iu)", "(?U)", "(?iU)", "(?x)", "(?-s)", "(?d-s)", "(?md)",
];
const CLASSES: &str = "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space \
    L Lu Ll Lt LC LD L1 N Nd P Sc Z C all IsL IsLu IsC IsLatin IsGreek sc=Greek gc=Lu IsAlphabetic IsAlpha \
    IsLetter IsLowercase IsUppercase IsTitlecase IsLower IsPunctuation IsPunct IsControl IsWhite_Space \
    IsWhiteSpace IsDigit IsHex_Digit IsHexDigit IsXDigit IsAlnum IsBlank IsGraph IsPrint IsWord IsAssigned \
    javaLowerCase javaUpperCase javaTitleCase javaAlphabetic javaDigit javaLetter javaLetterOrDigit \
    javaSpaceChar javaWhitespace";
const PIECES: &str = r"a a b A k i S é 1 _ - - & && ~ : # , < } . . ^ $ | ( ( ) ) (?: (?i) (?-i) (?i: (?x) (?<n> [ [ [ [^ ] ] ]
    * + ? *? {2} {1,} {0,1} a-z \d \D \w \W \s \S \h \H \v \V \R \b \B \A \G \z \Z \< \> \- \] \\ \. \n \r \t \e \cJ
    \012 \x41 \x{e9} \u00C9 \Q \E \Qa.\E \pL \p{Lower} \P{Upper} [:alpha:] [a-c] [^a] [\w&&[^b]]";
const LETTERS: &str = "abAB1_-&~:#<.] \n\réÉ";
const RARE_LETTERS: &str = "iIsSkKzfG9$^\\,}>\t\u{b}\u{c}\u{1b}\u{1c}\u{7f}\u{85}\u{a0}ªÿİıſßẞµ¿ǅλΣ٣Ａⅷ€中\u{1680}\u{180e}\
    \u{2007}\u{200d}\u{2028}\u{212a}\u{378}\u{e000}🪁";

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn texts() -> Vec<String> {
    let singles = LETTERS
        .chars()
        .chain(RARE_LETTERS.chars())
        .map(String::from);
    let pairs = LETTERS
        .chars()
        .flat_map(|a| LETTERS.chars().map(move |b| format!("{a}{b}")));
    let longer = ["", "aaa", "aaaa", "a.a", "a b", "a\nb", "a\r\n"].map(String::from);
    singles.chain(pairs).chain(longer).collect()
}

fn regexes() -> Vec<String> {
    let mut all = Vec::new();
    for flags in &FLAGS[1..6] {
        all.extend(
            CLASSES
                .split(' ')
                .map(|name| format!(r"{flags}\p{{{name}}}")),
        );
    }
    let mut random = fastrand::Rng::with_seed(1);
    let pieces: Vec<_> = PIECES.split_whitespace().chain([" ", "\n"]).collect();
    for number in 0..30_000 {
        let flags = random.choice(FLAGS).unwrap();
        let body: String = (0..random.usize(1..6))
            .map(|_| *random.choice(&pieces).unwrap())
            .collect();
        all.push(if number % 3 == 0 {
            format!("{flags}[{body}]")
        } else {
            format!("{flags}{body}")
        });
    }
    // Java does not backtrack into a repeated \R, though its manual says so.
    let repeated_break = Regex::new(r"\\R\s*[*+?{]").unwrap();
    all.retain(|regex| !repeated_break.is_match(regex));
    all
}

#[tokio::test]
#[ignore = "run by `make compat`"]
async fn a_regex_that_loads_without_a_warning_matches_what_it_does_in_java() {
    let (texts, regexes) = (texts(), regexes());
    let mut input = texts
        .iter()
        .map(|text| hex(text))
        .collect::<Vec<_>>()
        .join(",")
        + "\n";
    input.extend(regexes.iter().map(|regex| hex(regex) + "\n"));
    let answers = run_with_input(Command::new("java").arg(ORACLE), &input)
        .await
        .success();
    let (version, answers) = answers.split_once('\n').unwrap();
    assert_eq!(answers.lines().count(), regexes.len());
    // Before Java 19, \b took all letters for word characters although \w did not.
    let is_old = version.parse::<u32>().unwrap() < 19;
    let has_changed = |regex: &str, text: &str| {
        is_old && !text.is_ascii() && regex.to_lowercase().contains(r"\b")
    };

    let (mut compared, mut warned, mut refused, mut differences) = (0, 0, 0, Vec::new());
    for (regex, answer) in regexes.iter().zip(answers.lines()) {
        match java_regex::compile(regex) {
            _ if answer == "error" => {}
            Err(_) => refused += 1,
            Ok((_, warnings)) if !warnings.is_empty() => warned += 1,
            Ok((ours, _)) => {
                compared += 1;
                let mut verdicts = texts
                    .iter()
                    .zip(answer.chars())
                    .filter(|(text, _)| !has_changed(regex, text));
                let wrong = verdicts.find(|(text, java)| ours.is_match(text) != (*java == '1'));
                differences.extend(
                    wrong.map(|(text, java)| format!("{regex:?} on {text:?}: Java says {java}")),
                );
            }
        }
    }
    println!(
        "of the regexes that Java {version} takes, {compared} were compared, {warned} warn and {refused} are refused"
    );
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(compared > 10 * (warned + refused));
}
