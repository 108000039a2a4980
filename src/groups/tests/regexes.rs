//! A selector's regex means what it means in Java. `make compat` asks Java itself.

use super::world::Sent;
use crate::groups::*;

fn tree(regex: &str) -> Result<Tree, String> {
    let mut spec = Spec::default();
    spec.selectors[0].conditions = Values::from([("user".into(), regex.into())]);
    Tree::build(&spec, &Context::default()).map_err(|error| error.to_string())
}

fn matches(tree: &Tree, user: &str) -> bool {
    let route = tree.select(&Sent::by(user).facts(), &mut RouteMemo::default());
    route.is_some()
}

fn assert_each(cases: &[(&str, &str, &str)]) {
    for (regex, hit, miss) in cases {
        let tree = tree(regex).unwrap();
        assert!(matches(&tree, hit), "{regex} misses {hit:?}");
        assert!(!matches(&tree, miss), "{regex} matches {miss:?}");
        assert!(tree.warnings().is_empty(), "{regex}: {:?}", tree.warnings());
    }
}

#[test]
fn what_only_java_knows_is_translated() {
    assert_each(&[
        (r"\Qa.b*\E+", "a.b**", "axb*"),
        (r"\Q(a\", r"(a\", "a"),
        (r"\\Qa", r"\Qa", "a"),
        (r"[\Qa-c\E]", "-", "b"),
        (r"\p{Alnum}+", "aZ9", "é"),
        (r"\P{XDigit}", "g", "F"),
        (r"\p{javaWhitespace}", "\u{1c}", "\u{a0}"),
        (r"a\hb", "a\u{a0}b", "a\nb"),
        (r"a\Rb", "a\r\nb", "a b"),
        (r"\Ga\Z", "a", "a\n"),
        (r"\e\cA\0101\0400", "\u{1b}\u{1}A 0", ""),
        (r"\uD83E\uDE81", "🪁", "a"),
        (r"[\w-.]+", "a-b.c", "a,b"),
        (r"(?d-s).", "\r", "\n"),
    ]);
}

#[test]
fn what_the_two_read_differently_is_read_as_in_java() {
    assert_each(&[
        (r"\<a\>", "<a>", "a"),
        (r"\w\d\s", "a1 ", "é1 "),
        (r".*\ba", "éa", "ba"),
        (r"(?U).*\ba", " a", "éa"),
        (r"\D", "٣", "3"),
        (r"(?U)\w\d", "é٣", "--"),
        (r"\p{Alpha}", "a", "é"),
        (r"\p{IsAlpha}", "é", "1"),
        (r"\p{Punct}", "$", "¿"),
        (r"\v", "\n", " "),
        (r"(?i)ék", "éK", "ÉK"),
        (r"(?i)k", "K", "\u{212a}"),
        (r"(?iu)é", "É", "e"),
        (r"(?i)[^a]", "b", "A"),
        (r"(?i)\p{Lower}", "A", "1"),
        (r"(a(?i)b)c", "aBc", "aBC"),
        (r"(?-s).", "a", "\r"),
        ("(?x)a\u{a0}b", "a\u{a0}b", "ab"),
        (r"[^a-c&&[^b]]", "b", "a"),
        (r"^(a$|b)$", "a", "a\n"),
    ]);
}

#[test]
fn the_crates_own_spellings_still_load() {
    assert_each(&[
        (r"(?P<a_name>a)", "a", "b"),
        (r"\p{Greek}\u{e9}\U000000e9", "λéé", "aéé"),
        (r".*\b{start}a\b{end}", "b a", "ba"),
    ]);
}

#[test]
fn what_can_only_be_approximated_loads_with_a_warning() {
    for (regex, hit, cause) in [
        (r"\d++", "12", "possessive"),
        (r"a{2}{2}", "aaaa", "a quantifier after another"),
        (r"[[:alpha:]]", "z", "POSIX class"),
        (r"[\w--a]", "a", "-- and ~~"),
        (r"a(,|$).*", "a", "a last line break"),
        (r"(?m)a$\s^b", "a\rb", "U+0085"),
        (r"(?md)a\n^", "a\n", "at the very end"),
    ] {
        let tree = tree(&format!("{regex}|never")).unwrap();
        assert!(matches(&tree, hit), "{regex}");
        let [warning] = tree.warnings() else {
            panic!("{regex}: {:?}", tree.warnings());
        };
        assert!(
            warning.starts_with("selector 0: ") && warning.contains(cause),
            "{warning}"
        );
    }
}

#[test]
fn the_rest_is_refused_with_its_cause() {
    for (regex, cause) in [
        (r"(?<!a)b", "look-around"),
        (r"(?>a)", "atomic groups"),
        (r"\X", "grapheme"),
        (r"\p{InGreek}", "Unicode blocks"),
        (r"\p{javaMirrored}", r"\p{javaMirrored} is not supported"),
        (r"\N{DIGIT ONE}", r"\N is not supported"),
        (r"(?c)a", "the flag 'c'"),
        (r"[a&&]", "a set on each side"),
        (r"[b-a]", "range"),
        (r"\uD83E", "the code of a character"),
        (r"a{b}", "not a count"),
        (r"(?i)*", "nothing to repeat"),
        (r"(a", "unclosed group"),
        (r"[a", "unclosed character class"),
        (&"[".repeat(100_000), "nested too deeply"),
    ] {
        let error = tree(regex).unwrap_err();
        assert!(error.contains(cause), "{error:.200}");
    }
}
