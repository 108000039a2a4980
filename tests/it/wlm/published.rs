//! AnalyticDB's published examples, character for character, from each kind of client.

use mysql_async::Row as DriverRow;

use crate::support::*;

const GROUPS: &str = "wlm add_group name=testResourceGroup; wlm add_group name=testgroup";

/// Each example, and the first cell of its reply.
const EXAMPLES: [(&str, &str); 8] = [
    (
        "wlm add_rule name=testRule1 type=query action=kill predicate='user=test && PATTERN_RT_P50>60000';",
        "insert rule 'testRule1' success",
    ),
    (
        r#"wlm add_rule name=testRule2 type=query action=ADD_PROPERTIES attrs='{"add_prop":{"query_priority":"low"}}'
    predicate='user=test && source_ip in 10.10.10.10,192.168.0.1,192.0.2.1';"#,
        "insert rule 'testRule2' success",
    ),
    (
        "wlm add_rule name=testRule3 type=query resource_group=testResourceGroup description='just a test' priority=5
    action=kill predicate='user=test && query_task_type=1';",
        "insert rule 'testRule3' success",
    ),
    ("wlm update_rule id=2 name=Rule;", "update rule 2"),
    (
        "wlm update_rule name=testRule1 predicate='user=test && PATTERN_RT_P50>80000';",
        "update rule 1",
    ),
    (
        r#"wlm update_rule name=testRule1 action=RESUBMIT_RESOURCE_GROUP attrs='{
    "resubmit":{ "resource_group": "testgroup" } }';"#,
        "update rule 1",
    ),
    (r"wlm list_rule id=1 name='testRule1' \G;", "1"),
    (
        "wlm calc_pattern_hash select * from t where a=1 and b=2;",
        "select * from t where a=1 and b=2",
    ),
];

async fn with_the_groups(db: &Db) -> Proxy {
    let proxy = db.proxy().start().await;
    proxy.wlm(GROUPS).await;
    proxy
}

async fn assert_the_outcome(proxy: &Proxy) {
    let rules = proxy.wlm("wlm list_rule").await;
    assert_eq!(rules.column("name"), ["testRule1", "Rule", "testRule3"]);
    assert_eq!(rules.column("version"), ["3", "2", "1"]);
    assert_eq!(
        rules.column("action"),
        ["RESUBMIT_RESOURCE_GROUP", "ADD_PROPERTIES", "KILL"]
    );
    assert_eq!(
        &rules[0]["attrs"],
        r#"{"resubmit":{"resource_group":"testgroup"}}"#
    );
    assert!(rules[0]["predicate"].contains("80000"));
    assert_eq!(rules.column("description"), ["NULL", "NULL", "just a test"]);
    assert_eq!(&rules[2]["resource_group"], "testResourceGroup");
    assert_eq!(&rules[2]["priority"], "5");
}

async fn they_run_as_text_from_a_driver(db: Db) {
    let proxy = with_the_groups(&db).await;
    for (example, reply) in EXAMPLES {
        assert_eq!(&proxy.wlm(example).await[0][0], reply, "{example}");
    }
    assert_the_outcome(&proxy).await;
}

async fn they_run_as_prepared_statements(db: Db) {
    let proxy = with_the_groups(&db).await;
    let mut admin = proxy.connect(&db.admin).await;
    for (example, reply) in EXAMPLES {
        let statement = admin.prep(example).await.unwrap();
        let row: DriverRow = admin.exec_first(&statement, ()).await.unwrap().unwrap();
        assert_eq!(statement.columns().len(), row.len(), "{example}");
        match row.get_opt::<String, _>(0).unwrap() {
            Ok(text) => assert_eq!(text, reply),
            Err(_) => assert_eq!(row.get::<i64, _>(0).unwrap().to_string(), reply),
        }
    }
    assert_the_outcome(&proxy).await;
}

async fn they_run_from_the_stock_client(db: Db) {
    let proxy = with_the_groups(&db).await;
    let mut cli = proxy.cli(db.flavor, &db.admin);
    // After `\G` the clients take `;` for an empty statement, and MySQL's reads `\G` in a script only if asked to.
    cli.args(["--force", "--loose-commands"]);
    let script = EXAMPLES.map(|(example, _)| example).join("\n");
    let output = run_with_input(&mut cli, script).await;
    assert!(!output.stderr.contains("wlm:"), "{}", output.stderr);
    let mut rest = output.stdout.as_str();
    for (example, reply) in EXAMPLES {
        rest = rest
            .split_once(reply)
            .unwrap_or_else(|| panic!("{example}: {output:?}"))
            .1;
    }
    assert!(
        output.stdout.contains("life_cycle: BEFORE_QUEUEING"),
        "{output:?}"
    );
    assert_the_outcome(&proxy).await;
}

async fn list_rule_has_the_published_columns(db: Db) {
    let proxy = with_the_groups(&db).await;
    proxy.wlm(EXAMPLES[0].0).await;
    assert_eq!(proxy.wlm(EXAMPLES[1].0).await.columns, ["result"]);
    let rules = proxy.wlm("wlm list_rule id=2").await;
    let time = &rules[0]["create_time"];
    jiff::civil::DateTime::strptime("%Y-%m-%d %H:%M:%S", time).unwrap();
    let predicate = concat!(
        r#"[{"property":"${session.user}","value":"test","operator":"equal"},"#,
        r#"{"property":"${session.source_ip}","value":"10.10.10.10,192.168.0.1,192.0.2.1","operator":"in"}]"#
    );
    let expected = [
        ("id", Some("2")),
        ("name", Some("testRule2")),
        ("description", None),
        ("type", Some("QUERY")),
        ("resource_group", Some("user_default")),
        ("enabled", Some("1")),
        ("priority", Some("0")),
        ("version", Some("1")),
        ("life_cycle", Some("BEFORE_QUEUEING")),
        ("compatible_group", Some("")),
        ("valid_begin", Some("null")),
        ("valid_end", Some("null")),
        ("creator", Some(&db.admin.name)),
        ("update_user", Some(&db.admin.name)),
        ("create_time", Some(time)),
        ("update_time", Some(time)),
        ("predicate", Some(predicate)),
        ("action", Some("ADD_PROPERTIES")),
        ("attrs", Some(r#"{"add_prop":{"query_priority":"low"}}"#)),
    ];
    let got: Vec<_> = rules
        .columns
        .iter()
        .map(|name| (name.as_str(), rules[0].get(name)))
        .collect();
    assert_eq!(got, expected);
    assert_eq!(
        proxy.wlm(EXAMPLES[7].0).await.columns,
        ["raw_sql", "pattern_hash"]
    );
}

on_each_server!(
    they_run_as_text_from_a_driver,
    they_run_as_prepared_statements,
    they_run_from_the_stock_client
);
on_mariadb!(list_rule_has_the_published_columns);
