//! The file, the edits of `wlm`, and what each refuses.

use super::world::{ms, pairs, spec};
use crate::groups::*;

fn load(text: &str) -> Result<Spec, String> {
    Spec::from_json(text.as_bytes(), &Context::default()).map_err(|error| error.to_string())
}

/// A file whose line 2 holds `group` and whose line 4 holds `selector`.
fn file(group: &str, selector: &str) -> String {
    format!(
        "{{\"rootGroups\": [{{\"name\": \"g\", \"maxRunning\": 5,\n{group}\n}}], \"selectors\": [{{\n{selector}\n}}]}}"
    )
}

fn build(groups: &str) -> Result<Tree, String> {
    Tree::build(&spec(groups), &Context::default()).map_err(|error| error.to_string())
}

#[test]
fn a_file_may_be_typed_in_many_ways() {
    let text = "\u{feff}{\"root_groups\": [{\"NAME\": \"g\", \"hard_concurrency_limit\": \"7\",\r\n\
        \"softMemoryLimit\": \"1.5 gb\", \"hardCpuLimit\": \"1.5H\", \"schedulingPolicy\": \"WEIGHTED_FAIR\",\r\n\
        \"maxQueued\": 0.0, \"softCpuLimit\": null, \"subGroups\": null, \"jmxExport\": true, \"hardPhysicalDataScanLimit\": null}],\r\n\
        \"selectors\": [{\"group\": \"g\", \"user\": null}], \"cpuQuotaPeriod\": \"5M\"}";
    let tree = Tree::build(&load(text).unwrap(), &Context::default()).unwrap();
    let expected = Settings {
        hard_concurrency_limit: Some(7),
        max_queued: Some(0),
        soft_memory_limit: Some(MemoryLimit::Bytes(3 << 29)),
        hard_cpu_limit: Some(ms(5_400_000)),
        cpu_quota_period: Some(ms(300_000)),
        scheduling_policy: Some(SchedulingPolicy::WeightedFair),
        ..Settings::default()
    };
    assert_eq!(tree.group("g").unwrap().settings, expected);
}

#[test]
fn a_mistake_in_a_group_is_given_with_its_line_column_and_key() {
    for (line, problem) in [
        (
            r#""maxQueue": 1"#,
            "unknown key; the nearest is 'max_queued'",
        ),
        (r#""maxQueued": -1"#, "'-1' is not an integer from 0"),
        (r#""maxQueued": 1.5"#, "'1.5' is not an integer"),
        (r#""hardConcurrencyLimit": 5"#, "given twice"),
        (r#""softConcurrencyLimit": 6"#, "may not exceed"),
        (
            r#""softMemoryLimit": "100.5%""#,
            "not a percentage from 0% to 100%",
        ),
        (r#""softMemoryLimit": "50%""#, "--backend-memory"),
        (r#""softMemoryLimit": 1024"#, "B, kB, MB"),
        (r#""softCpuLimit": "1s""#, "needs a hard_cpu_limit"),
        (r#""hardCpuLimit": "1s""#, "cpuQuotaPeriod"),
        (
            r#""schedulingPolicy": "fifo""#,
            "not one of fair, weighted_fair",
        ),
        (r#""schedulingWeight": 0"#, "integer from 1"),
        (r#""maxQueuedTime": "99999999999d""#, "longer than"),
        (r#""maxExecutionTime": "0s""#, "more than zero"),
        (r#""maxStartsPerSecond": 0"#, "not a number from"),
        (
            r#""hardPhysicalDataScanLimit": "1GB""#,
            "MySQL does not report",
        ),
        (r#""subGroups": {}"#, "must be a list"),
        (r#""longQueryGroup": "nowhere""#, "does not exist"),
        (
            r#""longQueryGroup": "g""#,
            "hands its own long statements over",
        ),
        (r#""longQueryTime": "1s""#, "needs long_query_group"),
    ] {
        let error = load(&file(&format!("  {line}"), r#""group": "g""#)).unwrap_err();
        let start = format!(
            "line 2, column 3: group 'g', key '{}': ",
            line.split('"').nth(1).unwrap()
        );
        assert!(
            error.starts_with(&start) && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn a_mistake_in_a_selector_is_given_with_its_line_column_and_key() {
    for (line, problem) in [
        (r#""user": "(?=a)a""#, "look-around"),
        (r#""user": "(a)\\1""#, "backreferences"),
        (r#""user": "(?<a>a)\\k<a>""#, "backreferences"),
        (r#""user": "a)|(b""#, "unopened group"),
        (r#""user": ["a", "b"]"#, "must be one text"),
        (r#""queryType": "UPSERT""#, "not one of SELECT"),
        (r#""sourceIp": ["10.0.0/8"]"#, "not an address"),
        (r#""clientTags": [1]"#, "not a list of texts"),
        (
            r#""selectorResourceEstimate": {"cpuTime": {"mini": "1s"}}"#,
            "the nearest is 'min'",
        ),
        (
            r#""selectorResourceEstimate": {"cpuTime": {"min": "2s", "max": "1s"}}"#,
            "exceeds its max",
        ),
    ] {
        let error = load(&file(
            r#""maxQueued": 1"#,
            &format!(r#"{line}, "group": "g""#),
        ))
        .unwrap_err();
        let start = format!(
            "line 4, column 1: selector 1, key '{}': ",
            line.split('"').nth(1).unwrap()
        );
        assert!(
            error.starts_with(&start) && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn a_selector_must_name_a_declared_leaf_whose_variables_it_can_fill() {
    let children = r#""subGroups": [{"name": "${USER}", "maxRunning": 1}, {"name": "${team}", "maxRunning": 1}]"#;
    for (group, problem) in [
        ("g", "only a leaf"),
        ("g.bob", "does not exist"),
        ("g.${team}", "nothing gives ${team} a value"),
    ] {
        let error = load(&file(children, &format!(r#""group": "{group}""#))).unwrap_err();
        assert!(
            error.starts_with("line 4, column 1: selector 1, key 'group'")
                && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn a_missing_key_or_a_twin_is_reported_at_its_group() {
    for (children, expected) in [
        (
            r#"{"name": "a"}"#,
            "column 15: group 'g.a', key 'hardConcurrencyLimit': required",
        ),
        (
            r#"{"maxRunning": 1}"#,
            "column 15: group 'g.(unnamed)', key 'name': a text is required",
        ),
        (
            r#"{"name": "a", "maxRunning": 1}, {"name": "a", "maxRunning": 1}"#,
            "column 48: group 'g.a', key 'name': a sibling",
        ),
        (
            r#"{"name": "a.b", "maxRunning": 1}"#,
            "column 16: group 'g.a.b', key 'name': must not",
        ),
    ] {
        let error = load(&file(
            &format!(r#""subGroups": [{children}]"#),
            r#""group": "g.a""#,
        ))
        .unwrap_err();
        assert!(error.starts_with(&format!("line 2, {expected}")), "{error}");
    }
}

#[test]
fn no_part_of_a_half_written_file_loads() {
    let whole = file(r#""maxQueued": 1"#, r#""group": "g""#);
    load(&whole).unwrap();
    for end in 0..whole.len() {
        assert!(load(&whole[..end]).unwrap_err().starts_with("line "));
    }
    assert!(
        load("// groups")
            .unwrap_err()
            .starts_with("line 1, column 1: not valid JSON")
    );
    assert!(
        load("{}")
            .unwrap_err()
            .contains("'rootGroups': needs at least one entry")
    );
    assert!(
        load(&"[".repeat(100_000))
            .unwrap_err()
            .contains("recursion limit")
    );
}

#[test]
fn weights_must_suit_the_parents_policy() {
    assert!(
        build("r policy=fair; r.a weight=2")
            .unwrap_err()
            .contains("no meaning under the parent's policy, fair")
    );
    assert!(
        build("r; r.a weight=2").unwrap().warnings()[0]
            .starts_with("group 'r.a': scheduling_weight has no effect")
    );
    assert!(
        build("r policy=weighted; r.a weight=2; r.b")
            .unwrap()
            .warnings()
            .is_empty()
    );
    let children = r#"[{"name": "a", "maxRunning": 1, "schedulingWeight": 2}, {"name": "b", "maxRunning": 1}]"#;
    let text = file(
        &format!(r#""schedulingPolicy": "weighted", "subGroups": {children}"#),
        r#""group": "g.a""#,
    );
    assert!(
        load(&text)
            .unwrap_err()
            .contains("group 'g.b', key 'schedulingWeight': required")
    );
}

#[test]
fn the_shape_of_the_tree_is_checked() {
    let deep: Vec<_> = (1..=17).map(|depth| vec!["a"; depth].join(".")).collect();
    build(&deep[..16].join("; ")).unwrap();
    for (groups, problem) in [
        (&*deep.join("; "), "16 levels deep"),
        (
            "r policy=query_priority; r.a; r.a.b policy=fair; r.a.b.c",
            "must be query_priority",
        ),
        ("user_default", "the tree's own root"),
        ("default.x", "only a leaf"),
        ("a${USER", "no closing"),
        (
            "${USER} adaptive_concurrency=true",
            "cannot be set on a template",
        ),
        (
            "r long_query_group=default; r.a",
            "only a leaf has statements",
        ),
    ] {
        let error = build(groups).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_percentage_is_of_the_backends_memory() {
    let context = Context {
        backend_memory: Some(1_000_000),
        ..Context::default()
    };
    let tree = Tree::build(&spec("r soft_memory_limit=10%"), &context).unwrap();
    assert_eq!(tree.group("r").unwrap().memory_limit, Some(100_000));
    assert!(!build("r soft_memory_limit=100%").unwrap().needs_memory());
}

#[test]
fn an_update_changes_only_what_it_names() {
    let mut edited = spec("r hard=1 queue=2 soft=1");
    edited
        .update_group("r", &pairs("maxQueued=5 soft=NULL"))
        .unwrap();
    assert_eq!(edited, spec("r hard=1 queue=5"));
    assert_eq!(
        edited.add_group("r", &pairs("")),
        Err(Error::Exists("r".into()))
    );
    assert_eq!(
        edited.add_group("x.y", &pairs("")),
        Err(Error::NoGroup("x".into()))
    );
    assert_eq!(
        edited.update_group("r.x", &pairs("")),
        Err(Error::NoGroup("r.x".into()))
    );
}

#[test]
fn a_group_that_is_in_use_cannot_be_deleted() {
    let mut spec = spec("r; r.a; lane; leaf long_query_group=lane");
    for (path, problem) in [
        ("default", "selector 0"),
        ("r", "its child 'r.a'"),
        ("lane", "long_query_group of 'leaf'"),
    ] {
        assert!(
            spec.delete_group(path)
                .unwrap_err()
                .to_string()
                .contains(problem)
        );
    }
    for path in ["r.a", "r", "leaf", "lane"] {
        spec.delete_group(path).unwrap();
    }
    assert_eq!(spec, Spec::default());
}

#[test]
fn selectors_keep_their_ids_and_stay_before_the_catch_all() {
    let mut spec = spec("r");
    for position in [None, None, Some(1)] {
        spec.add_selector("r", &pairs("user=a"), position).unwrap();
    }
    assert_eq!(spec.delete_selector(2).unwrap().1, 3);
    assert!(
        spec.add_selector("r", &pairs(""), Some(4)).is_err() && spec.delete_selector(0).is_err()
    );
    spec.add_selector("r", &pairs(""), None).unwrap();
    assert_eq!(
        spec.selectors()
            .iter()
            .map(|selector| selector.id)
            .collect::<Vec<_>>(),
        [3, 1, 4, 0]
    );
}

#[test]
fn stored_roots_stand_beside_those_of_the_file() {
    let file = load(&file(r#""maxQueued": 1"#, r#""group": "g""#)).unwrap();
    let tree = Tree::build(
        &file.with_roots_of(&spec("extra")).unwrap(),
        &Context::default(),
    )
    .unwrap();
    assert_eq!(
        ["g", "extra", "default"].map(|path| tree.contains(path)),
        [true, true, false]
    );
    assert!(
        file.with_roots_of(&spec("g"))
            .unwrap_err()
            .to_string()
            .contains("in the file and also")
    );
}

#[test]
fn only_a_leaf_that_needs_no_capture_is_a_target() {
    let tree = build("r; r.${USER}; r.${team}").unwrap();
    let targets = ["r.${USER}", "r", "r.${team}", "user_default", "x"];
    assert_eq!(
        targets.map(|path| tree.check_target(path).is_ok()),
        [true, false, false, false, false]
    );
}

#[test]
fn the_last_of_a_selectors_repeated_keys_counts_with_a_warning() {
    let selector = |keys: &str| {
        load(&file(
            r#""maxQueued": 1"#,
            &format!(r#"{keys}, "group": "g""#),
        ))
    };
    for (keys, meant, key) in [
        (
            r#""user": "(", "user": "a", "user": "b""#,
            r#""user": "b""#,
            "user",
        ),
        (r#""user": "a", "user": null"#, r#""user": null"#, "user"),
        (r#""group": "gone""#, r#""user": null"#, "group"),
        (
            r#""selectorResourceEstimate": {"cpuTime": {"min": "1s", "min": "2s"}}"#,
            r#""selectorResourceEstimate": {"cpuTime": {"min": "2s"}}"#,
            "min",
        ),
    ] {
        let spec = selector(keys).unwrap();
        assert_eq!(spec.selectors(), selector(meant).unwrap().selectors());
        assert_eq!(
            Tree::build(&spec, &Context::default()).unwrap().warnings(),
            [format!(
                "selector 1: '{key}' is given more than once, and the last counts"
            )]
        );
    }
    let error = selector(r#""queryText": "a", "query_text": "b""#).unwrap_err();
    assert!(error.ends_with("key 'query_text': given twice"), "{error}");
}
