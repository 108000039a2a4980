use proptest::prelude::*;

use super::arguments::Arguments;
use super::cursor::format_statement;
use super::syntax::parse;
use super::{Error, verbs};
use crate::sql::Dialect;

fn read(text: &str) -> Result<Vec<Arguments>, Error> {
    let statements = parse(text.as_bytes(), Dialect::default())?;
    Ok(statements.into_iter().map(|(_, it)| it).collect())
}

#[track_caller]
fn one(text: &str) -> Arguments {
    let mut statements = read(text).unwrap();
    assert_eq!(statements.len(), 1, "{text}");
    statements.remove(0)
}

fn description(text: &str) -> String {
    one(text).required("description").to_owned()
}

#[test]
fn case_spacing_comments_and_endings_do_not_matter() {
    for text in [
        "wlm list_rule id=1 name=a",
        "WLM List_Rule NAME = 'a' Id= 1;",
        "\u{feff}/* why */ -- and\r\n# how\r\nwlm\r\n  list_rule\r\n\tid =1\r\n\tname=\"a\"\r\n",
        "wlm list_rule id=1 /* the first */ name=a\\G",
        "wlm list_rule id=1\u{a0}name=`a` \\G;",
        "wlm list_rule id=1 name=a;;   -- done",
    ] {
        let statement = one(text);
        let got = (statement.verb, statement.get("id"), statement.get("name"));
        assert_eq!(got, ("list_rule", Some("1"), Some("a")), "{text}");
    }
}

#[test]
fn quotes_take_the_usual_escapes_and_keep_other_backslashes() {
    let text = r#"wlm update_rule description='a''b\'c\"d\\e\nf\rg\th;\d+\G -- "#;
    assert_eq!(
        description(&format!("{text}'")),
        "a'b'c\"d\\e\nf\rg\th;\\d+\\G -- "
    );
}

#[test]
fn sql_ends_where_the_sql_lexer_says() {
    let long = format!("select '{}'", ";".repeat(1000));
    let text = format!(
        "wlm explain user=a /*+ query_priority=high */ {long} ; wlm calc_pattern_hash do 1 \\G;"
    );
    let statements = read(&text).unwrap();
    let tails: Vec<_> = statements
        .iter()
        .map(|it| str::from_utf8(&it.tail).unwrap())
        .collect();
    assert_eq!(
        tails,
        [&format!("/*+ query_priority=high */ {long}"), "do 1"]
    );
    assert_eq!(
        one("wlm calc_pattern_hash 'select ''a'''").tail,
        b"select 'a'"
    );
}

#[test]
fn a_mistake_is_named_and_pointed_at() {
    for (text, expected) in [
        ("wlm", "expected a verb"),
        (
            "wlm list_rules",
            "unknown verb 'list_rules'; did you mean list_rule?",
        ),
        ("wlm list groups", "did you mean list_group?"),
        ("wlm add-rule name=a", "did you mean add_rule?"),
        (
            "wlm add_rule predicat='a'",
            "unknown key 'predicat' for add_rule; did you mean predicate?",
        ),
        (
            "wlm add_rule name=a action=kill",
            "add_rule needs predicate=",
        ),
        ("wlm list_rule id=1 ID=2", "id= is given twice"),
        ("wlm list_rule name= id=1", "name= has no value"),
        ("wlm list_rule name=", "expected a value"),
        (
            "wlm list_rule name='a",
            "near ''a': the quote is never closed",
        ),
        ("wlm list_rule name=‘a’", "straight quotes"),
        ("wlm list_rule name=a, id=1", "not commas"),
        ("wlm list_rule name=a b", "near 'b': expected key=value"),
        ("wlm list_rule /* open", "near '/* open'"),
        ("wlm explain", "expected an SQL statement"),
        ("wlm status; select 1", "near 'select 1': expected wlm"),
        ("select 1; wlm status", "SQL cannot be mixed"),
        ("wlm explain select 1; select 2", "SQL cannot be mixed"),
    ] {
        let error = read(text).err().unwrap();
        assert!(error.to_string().contains(expected), "{text}: {error}");
        assert_eq!(error.code() as u16, 1064, "{text}");
    }
}

#[test]
fn no_two_verbs_or_keys_can_be_taken_for_each_other() {
    let distinct = |names: Vec<&str>| {
        let alike = |a: &&str| {
            names
                .iter()
                .filter(|b| crate::notation::same_name(a, b))
                .count()
        };
        names.iter().all(|name| alike(name) == 1)
    };
    assert!(distinct(verbs().map(|verb| verb.name).collect()));
    assert!(verbs().all(|verb| distinct(verb.keys().iter().map(|key| key.name).collect())));
}

proptest! {
    #[test]
    fn any_value_reads_back_as_it_was_written(value in "[\\\\'\"`nrtGd;,#/*= \r\n\té-]{0,12}|.{0,12}") {
        prop_assert_eq!(description(&format_statement("update_rule", [("description", &value)])), value);
    }

    #[test]
    fn no_bytes_panic_the_parser(
        start in "wlm (explain|help|add_group|list_rule) ([a-z]{1,4}|name|id|[ ='\"\\\\;/*#G-]){0,20}",
        end in any::<Vec<u8>>(),
    ) {
        let _ = parse(&[start.as_bytes(), &end].concat(), Dialect::default());
    }
}
