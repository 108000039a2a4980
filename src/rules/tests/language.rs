//! Predicates, actions and validity as people type them.

use proptest::prelude::*;

use super::*;

fn matches(predicate: &str, sql: impl AsRef<[u8]>) -> bool {
    Live::new(sql)
        .arrive(&[rule(1, predicate, "kill")])
        .refusal
        .is_some()
}

#[test]
fn the_published_predicate_is_listed_as_published() {
    let predicate =
        Predicate::parse("user=test && source_ip in 10.10.10.10,192.168.0.1,192.0.2.1").unwrap();
    assert_eq!(
        predicate.to_json(),
        r#"[{"property":"${session.user}","value":"test","operator":"equal"},{"property":"${session.source_ip}","value":"10.10.10.10,192.168.0.1,192.0.2.1","operator":"in"}]"#
    );
}

#[test]
fn case_spacing_and_quotes_do_not_change_a_predicate() {
    for text in [
        "USER = ann&&Table IN a , T",
        "\r\n user=\"ann\"\r\n&&\ttable in \"a,b\", 't' ",
        "user NOT\n LIKE b% && table=`shop`.`t`",
        "source_ip=::ffff:10.0.0.0/120 && database=SHOP && source=\"\"",
        r#"sql like "%a && b = ""x""%""#,
    ] {
        assert!(matches(text, r#"select a && b = "x" from t"#), "{text}");
        let predicate = Predicate::parse(text).unwrap();
        assert_eq!(
            predicate
                .to_string()
                .parse::<Predicate>()
                .unwrap()
                .to_json(),
            predicate.to_json()
        );
    }
}

#[test]
fn a_bad_predicate_is_refused_with_the_offending_text() {
    let syntax = [
        ("", "at its end: expected a property"),
        ("user=a &&", "at its end: expected a property"),
        ("user==a", "at '==a': expected an operator"),
        ("user<>a", "at '<>a': expected an operator"),
        ("user=", "expected a value for user"),
        ("user in a,,b", "at ',b': expected a value"),
        ("user in (a,b)", "no brackets"),
        ("table=shop.*", "a wildcard takes like"),
        ("user=a@localhost", "without a host"),
        ("user=a,b", "a list takes in"),
        ("user=a || user=b", "joined by && only"),
        ("sql like %x% AND\nuser = b", "joined by && only"),
        ("user=a & table=t", "joined by && only"),
        ("user=\"a", "at '\"a': expected a closing quote"),
        ("user=\"a\" b", "at 'b': expected && or the end"),
    ];
    let value = [
        ("usr=a", "unknown property 'usr'; the nearest is user"),
        ("pattern_rt_p51>1", "the nearest is pattern_rt_p50"),
        ("user>a", "'user>a': user does not take >"),
        ("source_ip like 10.%", "it takes =, !=, in, not in"),
        ("query_execution_time=5", "it takes >, >=, <, <="),
        ("source_ip=10.0.0.256", "'10.0.0.256' is not an address"),
        ("query_task_type=9", "'9' is not 0 to 8"),
        ("pattern_hash=0x1f", "'0x1f' is not a signed"),
        ("query_priority=urgent", "'urgent' is not a priority"),
        ("query_execution_time>5MB", "'5MB' is not a time"),
        ("query_peak_memory>5s", "'5s' is not a size"),
        ("pattern_count>-1", "'-1' is not a whole number"),
        ("pattern_count<0", "never hold"),
        ("sql regexp (a", "unclosed group"),
        ("sql regexp a(?!b)", "look-around"),
    ];
    for (cases, is_syntax) in [(&syntax[..], true), (&value[..], false)] {
        for (text, expected) in cases {
            let error = Predicate::parse(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{text}: {error}");
            assert_eq!(matches!(error, Error::Syntax(_)), is_syntax, "{text}");
        }
    }
}

#[test]
fn a_binary_literal_or_padding_hides_nothing() {
    let binary = b"select '\xff\xfe' from\nsecret";
    assert!(matches("sql like select%secret", binary));
    assert!(matches("sql regexp '''[^x]+'' from.secret'", binary));
    let padded = format!("select {}b from secret", "a, ".repeat(3000));
    assert!(matches(
        "pattern like %from secret && table=secret",
        &padded
    ));
    assert!(!matches("pattern like %from other", &padded));
}

#[test]
fn a_table_pattern_sees_the_database_only_if_it_has_a_dot() {
    assert!(matches("table like sh%.t", "select * from t"));
    assert!(matches(r"table regexp ^blog\.", "select * from blog.t"));
    assert!(!matches("table like sh%", "select * from t"));
    assert!(matches("table not like sh%", "select * from shop.t"));
}

#[test]
fn attrs_are_printed_as_they_can_be_read() {
    for action in &ACTIONS {
        let parsed = Action::parse(&action.name.to_lowercase(), Some(action.attrs)).unwrap();
        assert_eq!(
            (parsed.name(), &*parsed.attrs().unwrap_or_default()),
            (action.name, action.attrs)
        );
    }
    let typed =
        r#" { "Add_Prop": {"queue_timeout": 0.5, "QUERY_TIMEOUT": "2s", "query_priority": 7} } "#;
    let action = Action::parse("add_properties", Some(typed)).unwrap();
    let printed = r#"{"add_prop":{"query_priority":"7","query_timeout":2000,"queue_timeout":0.5}}"#;
    assert_eq!(action.attrs().unwrap(), printed);
    assert_eq!(Action::parse("add_properties", Some(printed)), Ok(action));
}

#[test]
fn a_bad_action_is_refused_with_the_cause() {
    for (name, attrs, expected) in [
        ("kil", "", "the nearest is KILL"),
        ("resubmit", "", "the nearest is RESUBMIT_RESOURCE_GROUP"),
        ("kill", r#"{"block":{"prob":1}}"#, "KILL takes no attrs"),
        ("block_with_prob", "", r#"needs attrs such as '{"block""#),
        ("block_with_prob", r#"{"block":{}}"#, "needs attrs"),
        (
            "block_with_prob",
            r#"{"block":{"prob":30}}"#,
            "'30' is not a number from 0 to 1",
        ),
        (
            "block_with_prob",
            r#"{"block":{"prob":"nan"}}"#,
            "'nan' is not",
        ),
        ("block_with_prob", r#"{"block":"#, "not valid JSON"),
        (
            "add_properties",
            r#"{"add_props":{}}"#,
            "the nearest is add_prop",
        ),
        (
            "add_properties",
            r#"{"add_prop":{"priority":1}}"#,
            "the nearest is query_priority",
        ),
        (
            "add_properties",
            r#"{"add_prop":{"query_timeout":0}}"#,
            "above 0",
        ),
        (
            "resubmit_resource_group",
            r#"{"resubmit":{"resource_group":null}}"#,
            "not a group's name",
        ),
    ] {
        let error = Action::parse(name, Some(attrs)).unwrap_err().to_string();
        assert!(error.contains(expected), "{name} {attrs}: {error}");
    }
    let late = rule(1, "user=a && query_queued_time>1", "exempt").check();
    assert!(late.unwrap_err().to_string().contains("query_queued_time"));
}

#[test]
fn validity_is_read_in_the_configured_zone() {
    let zone = TimeZone::fixed(jiff::tz::offset(8));
    let parse = |begin, end| Validity::parse(Some(begin), Some(end), noon(), &zone);
    for (begin, end, holds) in [
        ("null", "", true),
        ("2027-01-31 20:00:00", "", true),
        ("2027-01-31 20:01", "", false),
        ("", "2027-01-31 20:00:00", false),
        ("", "+30m", true),
        ("09:00", "18:00", false),
        ("19:00", "6:00", true),
        ("21:00", "20:00", false),
        ("21:00", "20:00:01", true),
    ] {
        let validity = parse(begin, end).unwrap();
        assert_eq!(validity.holds(noon(), &zone), holds, "{begin} to {end}");
        let [begin, end] = validity.texts(&zone);
        assert_eq!(
            Validity::parse(begin.as_deref(), end.as_deref(), Timestamp::MIN, &zone),
            Ok(validity)
        );
    }
    assert_eq!(
        parse("", "+30m").unwrap().texts(&zone),
        [None, Some("2027-01-31 20:30:00".into())]
    );
    for (begin, end, expected) in [
        ("09:00", "", "needs both"),
        ("09:00", "+1h", "needs both"),
        ("09:00", "09:00", "the same"),
        ("+1h", "+30m", "not after"),
        (
            "",
            "2027-02-30 00:00:00",
            "valid_end='2027-02-30 00:00:00' is not a time",
        ),
        ("", "2027-01-31 18:00:00+02:00", "is not a time"),
        ("25:00", "26:00", "valid_begin='25:00' is not a time"),
    ] {
        let error = parse(begin, end).unwrap_err().to_string();
        assert!(error.contains(expected), "{begin} to {end}: {error}");
    }
}

proptest! {
    #[test]
    fn any_text_is_refused_or_reads_back_the_same(
        text in r#"((user|sql|table|pattern_count|source_ip) ?(=|>| in | not like | regexp )[a1é%_"',&|\\( ]{0,6}(&&)?){1,3}"#
    ) {
        if let Ok(predicate) = Predicate::parse(&text) {
            prop_assert_eq!(Predicate::parse(&predicate.to_string())?.to_json(), predicate.to_json());
        }
    }
}
