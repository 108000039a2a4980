//! Selectors and templates.

use std::time::Instant;

use serde_json::{Value, json};

use super::world::{Sent, ms, spec};
use crate::groups::*;
use crate::workload::Run;

/// A file with these selectors, and the groups that they name.
fn tree(selectors: Value) -> Tree {
    let mut roots = Vec::new();
    for selector in selectors.as_array().unwrap() {
        let mut siblings = &mut roots;
        for name in selector["group"].as_str().unwrap().split('.') {
            if !siblings.iter().any(|group: &Value| group["name"] == name) {
                siblings.push(json!({"name": name, "hardConcurrencyLimit": 1, "subGroups": []}));
            }
            let group = siblings
                .iter_mut()
                .find(|group| group["name"] == name)
                .unwrap();
            siblings = group["subGroups"].as_array_mut().unwrap();
        }
    }
    let file = json!({"rootGroups": roots, "selectors": selectors}).to_string();
    Tree::build(
        &Spec::from_json(file.as_bytes(), &Context::default()).unwrap(),
        &Context::default(),
    )
    .unwrap()
}

fn route_with(tree: &Tree, sent: &Sent, memo: &mut RouteMemo) -> String {
    tree.select(&sent.facts(), memo)
        .map_or("-".into(), |route| route.name().to_string())
}

fn route(tree: &Tree, sent: Sent) -> String {
    route_with(tree, &sent, &mut RouteMemo::default())
}

#[test]
fn with_no_configuration_everything_goes_to_default() {
    assert_eq!(route(&Tree::default(), Sent::by("ann")), "default");
}

#[test]
fn the_first_selector_whose_conditions_all_hold_wins() {
    let tree = tree(json!([
        {"user": "dee", "group": "ops"},
        {"userGroup": "on-call|dba", "group": "ops"},
        {"source": ".*loader.*", "queryType": "data_definition", "group": "etl.ddl"},
        {"source": ".*loader.*", "group": "etl.job_${USER}"},
        {"source": "odbc/(?<tool>.*)", "clientTags": ["urgent"], "group": "bi.via-${tool}.${USER}"},
        {"group": "bi.other.${USER}"},
    ]));
    let tagged = |sent: Sent| sent.with(|client| client.tags = vec!["urgent".into(), "x".into()]);
    assert_eq!(
        route(&tree, tagged(Sent::by("Ann").source("odbc/sheet"))),
        "bi.via-sheet.Ann"
    );
    assert_eq!(
        route(&tree, Sent::by("Ann").source("odbc/sheet")),
        "bi.other.Ann"
    );
    assert_eq!(route(&tree, Sent::by("dee").source("loader")), "ops");
    assert_eq!(route(&tree, Sent::by("deedee")), "bi.other.deedee");
    assert_eq!(
        route(
            &tree,
            Sent::by("cy").with(|client| client.user_groups = vec!["x".into(), "dba".into()])
        ),
        "ops"
    );
    assert_eq!(
        route(
            &tree,
            Sent::by("cy")
                .source("a-loader-1")
                .pattern("", 2, "DROP TABLE t")
        ),
        "etl.ddl"
    );
    assert_eq!(
        route(&tree, Sent::by("cy").source("a-loader-1")),
        "etl.job_cy"
    );
}

#[test]
fn captures_of_several_regexes_fill_one_name() {
    let tree = tree(json!([
        {"source": "team-(?<team>.*)", "group": "g.${team}"},
        {"source": r"cron\.(?<site>(.*))\.(?<rack>[0-9]*)", "user": ".*@(?<org>.*).example", "group": "g.${org}:${site}:${rack}"},
    ]));
    assert_eq!(
        route(
            &tree,
            Sent::by("ann@acme.example").source("cron.north_1.42")
        ),
        "g.acme:north_1:42"
    );
    assert_eq!(route(&tree, Sent::by("ann").source("team-blue")), "g.blue");
    for source in ["cron.north_1.42", "xteam-a", "team-"] {
        assert_eq!(
            route(&tree, Sent::by("ann").source(source)),
            "-",
            "{source}"
        );
    }
    let dotted = tree
        .select(
            &Sent::by("ann").source("team-a.b").facts(),
            &mut RouteMemo::default(),
        )
        .unwrap();
    assert_eq!(
        (&**dotted.name(), &**dotted.parent().unwrap().name()),
        ("g.a.b", "g")
    );
}

#[test]
fn a_regex_matches_the_whole_text_whatever_it_is_made_of() {
    let tree =
        tree(json!([{"user": "a|ab", "group": "x"}, {"user": "(?x) c # a comment", "group": "y"}]));
    assert_eq!(
        ["a", "ab", "abc", "c", "cd", "a\n"].map(|user| route(&tree, Sent::by(user))),
        ["x", "x", "-", "y", "-", "-"]
    );
}

#[test]
fn query_text_is_matched_across_lines_and_binary_literals() {
    let tree = tree(json!([{"queryText": "(?i).*from orders.*", "group": "orders"}]));
    assert_eq!(
        route(
            &tree,
            Sent::by("ann").sql(b"SELECT '\xff'\r\nFROM orders\n")
        ),
        "orders"
    );
    assert_eq!(
        route(&tree, Sent::by("ann").sql("SELECT 1 FROM items")),
        "-"
    );
}

#[test]
fn tags_may_come_from_the_connection_and_from_a_comment() {
    let tree = tree(json!([{"clientTags": ["night", "app=bi"], "group": "g"}]));
    let at_night = || Sent::by("ann").with(|client| client.tags = vec!["night".into()]);
    assert_eq!(
        route(&tree, at_night().sql("SELECT a FROM t /* app='bi' */")),
        "g"
    );
    assert_eq!(route(&tree, at_night()), "-");
}

#[test]
fn the_user_before_a_change_of_user_can_be_told_from_the_present_one() {
    let tree = tree(json!([{"originalUser": "pool", "authenticatedUser": "ann", "group": "g"}]));
    assert_eq!(
        route(
            &tree,
            Sent::by("ann").with(|client| client.original_user = "pool".into())
        ),
        "g"
    );
    assert_eq!(
        [
            route(&tree, Sent::by("ann")),
            route(&tree, Sent::by("pool"))
        ],
        ["-", "-"]
    );
}

#[test]
fn source_ip_takes_addresses_and_ranges_of_both_families() {
    let tree = tree(json!([{"sourceIp": ["10.1.0.0/16", "2001:db8::1"], "group": "g"}]));
    let from = |address: &str| {
        route(
            &tree,
            Sent::by("ann").with(|client| client.address = address.parse().unwrap()),
        )
    };
    assert_eq!(
        ["10.1.2.3", "::ffff:10.1.2.3", "2001:db8::1", "10.2.0.1"].map(from),
        ["g", "g", "g", "-"]
    );
}

#[test]
fn an_estimate_is_the_patterns_median_and_needs_history() {
    let estimate =
        json!({"executionTime": {"min": "1s"}, "peakMemory": {"max": "1MB", "min": null}});
    let tree = tree(json!([{"selectorResourceEstimate": estimate, "group": "slow"}]));
    let after = |runs: &[(u64, u64)]| {
        let sent = Sent::by("ann");
        for &(millis, memory) in runs {
            let run = Run {
                executed: ms(millis),
                peak_memory: Some(memory),
                ..Run::default()
            };
            sent.pattern.record(Instant::now(), &sent.client, run);
        }
        route(&tree, sent)
    };
    assert_eq!(after(&[]), "-");
    assert_eq!(after(&[(10, 9), (2000, 9), (3000, 9)]), "slow");
    assert_eq!(after(&[(10, 9), (20, 9), (9000, 9)]), "-");
    assert_eq!(after(&[(2000, 2 << 20)]), "-");
    assert!(tree.needs_memory());
}

#[test]
fn a_session_without_a_database_falls_through_to_the_next_selector() {
    let tree = tree(json!([{"group": "t.${DATABASE}"}, {"group": "rest"}]));
    assert_eq!(
        route(&tree, Sent::by("ann").pattern("shop", 1, "x")),
        "t.shop"
    );
    assert_eq!(route(&tree, Sent::by("ann")), "rest");
    assert_eq!(
        &**tree
            .target("t.${DATABASE}", &Sent::by("ann").facts())
            .unwrap()
            .name(),
        "t.(none)"
    );
}

#[test]
fn a_clients_value_is_cut_and_cannot_forge_a_line_or_a_level() {
    let tree = tree(json!([{"group": "g.${SOURCE}"}]));
    assert_eq!(
        route(&tree, Sent::by("ann").source("a\nb\0c")),
        "g.a\u{fffd}b\u{fffd}c"
    );
    assert_eq!(
        route(&tree, Sent::by("ann").source(&"€".repeat(500))).len(),
        2 + 255
    );
}

#[test]
fn a_memo_follows_the_statement_the_database_the_client_and_the_tree() {
    let first = tree(json!([
        {"queryText": r"-- id: (?<id>\d+)\n.*", "group": "ids.${id}"},
        {"database": "hot", "group": "patterns.${PATTERN_HASH}"},
        {"group": "users.${USER}"},
    ]));
    let (mut memo, mut sent) = (RouteMemo::default(), Sent::by("ann"));
    for id in (0..40).chain(0..40) {
        sent = sent.sql(format!("-- id: {id}\nSELECT 1"));
        assert_eq!(route_with(&first, &sent, &mut memo), format!("ids.{id}"));
    }
    sent = sent.sql("SELECT 1");
    assert_eq!(route_with(&first, &sent, &mut memo), "users.ann");
    sent = sent.with(|client| client.user = "bob".into());
    assert_eq!(route_with(&first, &sent, &mut memo), "users.bob");
    for hash in [-5, 6, -5] {
        sent = sent.pattern("hot", hash, "x");
        assert_eq!(
            route_with(&first, &sent, &mut memo),
            format!("patterns.{hash}")
        );
    }
    assert_eq!(route_with(&Tree::default(), &sent, &mut memo), "default");
}

#[test]
fn a_route_knows_the_groups_above_it_and_their_tightest_limits() {
    let spec = spec("bi hard=4 max_execution_time=1m; bi.${USER} hard=9 max_execution_time=1h");
    let tree = Tree::build(&spec, &Context::default()).unwrap();
    let route = tree.target("bi.${USER}", &Sent::by("ann").facts()).unwrap();
    let within =
        ["user_default", "bi", "bi.${USER}", "b", "bi.ann"].map(|path| route.is_within(path));
    assert_eq!(within, [true, true, true, false, false]);
    assert_eq!(route.max_execution_time(), Some((ms(60_000), &"bi".into())));
    assert_eq!(route.tightness(), 4);
    assert!(tree.needs_cancel() && !tree.needs_memory());
}
