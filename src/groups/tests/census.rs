//! Which groups a session counts in.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::groups::*;
use crate::workload::Client;

/// `t` holds 3 sessions, and each of its instances 2.
fn tree(selectors: Value) -> Arc<Tree> {
    let leaf = |name| json!({"name": name, "hardConcurrencyLimit": 1, "maxConnections": 2});
    let mut top = leaf("t");
    top["maxConnections"] = json!(3);
    top["subGroups"] = json!([leaf("${DATABASE}"), leaf("u${id}"), leaf("${PATTERN_HASH}")]);
    let file = json!({"rootGroups": [top, leaf("other")], "selectors": selectors}).to_string();
    let spec = Spec::from_json(file.as_bytes(), &Context::default()).unwrap();
    Arc::new(Tree::build(&spec, &Context::default()).unwrap())
}

fn login(user: &str, database: &str) -> SessionLogin {
    let mut client = Client::new(user, [10, 0, 0, 1].into());
    client.tags = vec!["own".into()];
    SessionLogin {
        client: Arc::new(client),
        database: database.into(),
    }
}

fn counts(census: &Census, tree: &Arc<Tree>) -> String {
    let counts = census.clone().into_counts(tree);
    let counts = counts.iter().map(|(it, n)| format!("{}={n}", it.name()));
    let mut counts: Vec<_> = counts.collect();
    counts.sort();
    counts.join(" ")
}

#[test]
fn only_selectors_that_need_no_statement_match_at_login() {
    let by_database = |key: &str, value: Value| json!({"group": "t.${DATABASE}", key: value});
    let estimate = json!({"executionTime": {"min": "0s"}});
    for (selector, expected) in [
        (by_database("queryText", json!(".*")), "other=1"),
        (by_database("queryType", json!("SELECT")), "other=1"),
        (by_database("selectorResourceEstimate", estimate), "other=1"),
        (json!({"group": "t.${PATTERN_HASH}"}), "other=1"),
        (by_database("clientTags", json!(["own", "b"])), "other=1"),
        (by_database("sourceIp", json!(["11.0.0.0/8"])), "other=1"),
        (by_database("clientTags", json!(["own"])), "t.shop=1 t=1"),
        (
            by_database("sourceIp", json!(["10.0.0.0/8"])),
            "t.shop=1 t=1",
        ),
        (
            json!({"group": "t.u${id}", "user": "app(?<id>.)"}),
            "t.u7=1 t=1",
        ),
    ] {
        let tree = tree(json!([selector, {"group": "other"}]));
        let mut census = Census::default();
        census.reconfigure(&tree);
        census.add(login("app7", "shop"));
        assert_eq!(counts(&census, &tree), expected, "{selector}");
    }
}

#[test]
fn a_cap_that_no_login_can_meet_gets_a_warning() {
    let tree = tree(json!([{"group": "other", "queryType": "SELECT"}, {"group": "t.${DATABASE}"}]));
    let is_named = |group| tree.warnings().iter().any(|it| it.contains(group));
    assert!(
        is_named("'other'") && !is_named("'t'"),
        "{:?}",
        tree.warnings()
    );
}

#[test]
fn counts_follow_sessions_and_trees_and_come_back_to_nothing() {
    let by_database = tree(json!([{"group": "t.${DATABASE}"}]));
    let mut census = Census::default();
    let places = ["a", "a", "b", ""].map(|database| census.add(login("ann", database)));
    assert!(Arc::ptr_eq(&places[0], &places[1]));
    assert!(census.check(&login("bob", "a"), None).is_ok());

    census.reconfigure(&by_database);
    assert_eq!(counts(&census, &by_database), "t.a=2 t.b=1 t=3");
    let full = |database, before| {
        let full = census.check(&login("bob", database), before).err();
        full.map_or(String::new(), |it| it.group.name().to_string())
    };
    assert_eq!(
        [full("a", None), full("b", None), full("", None)],
        ["t.a", "t", ""]
    );
    let (in_b, nowhere) = (Some(&*places[2]), Some(&*places[3]));
    assert_eq!(
        [full("a", in_b), full("c", in_b), full("c", nowhere)],
        ["t.a", "", "t"]
    );

    let together = tree(json!([{"group": "other"}]));
    census.reconfigure(&together);
    census.remove(&places[0]);
    assert_eq!(counts(&census, &together), "other=3");
    places[1..].iter().for_each(|place| census.remove(place));
    assert_eq!(counts(&census, &together), "");
    assert!(places[2..].iter().all(|it| Arc::strong_count(it) == 1));
}
