//! The properties that are known before a statement queues, under every operator.

use super::*;

async fn each_condition_kills_one_statement_and_spares_another(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    let hash = rig
        .wlm("wlm calc_pattern_hash select a from t where a = 99")
        .await;
    let hash = &hash[0]["pattern_hash"];
    let qualified = format!("SELECT * FROM {}.t", rig.db.name);
    let hinted = |priority| format!("/*+ query_priority={priority} */ {READ}");
    let (high, low, other) = (&*hinted("high"), &*hinted("low"), "SELECT * FROM u");
    let cases = [
        (
            "table=t",
            "SELECT * FROM u JOIN t USING (a)",
            "SELECT 't' FROM u",
        ),
        ("table=t", &qualified, other),
        ("table={db}.t", READ, other),
        (
            "table=t",
            "SELECT * FROM t LOCK IN SHARE MODE",
            "SELECT * FROM u LOCK IN SHARE MODE",
        ),
        ("table!=t", other, "SELECT * FROM u, t"),
        ("table in x,u", other, READ),
        ("table not in x,u", READ, "SELECT * FROM u, t"),
        ("table like {db}.T%", READ, other),
        ("table not like t%", other, "SELECT * FROM u, t"),
        ("table regexp ^[s-t]$", READ, other),
        ("sql=SELECT * FROM t", READ, "SELECT  * FROM t"),
        (
            "sql like select%a = 7",
            "SELECT *\nFROM t WHERE a = 7",
            "SELECT * FROM t WHERE a = 70",
        ),
        ("sql not like %limit%", READ, "SELECT * FROM t LIMIT 1"),
        (
            r"sql regexp a = \d{3}\b",
            "SELECT * FROM t WHERE A = 100",
            "SELECT * FROM t WHERE a = 10",
        ),
        (
            "pattern like %where a = ?",
            "SELECT * FROM t WHERE/**/a=-7",
            "SELECT * FROM t WHERE a>7",
        ),
        (
            "pattern=select * from t where a=1",
            "SELECT * FROM t WHERE a = 2",
            READ,
        ),
        (
            "pattern regexp join",
            "SELECT * FROM t JOIN u",
            "SELECT 'join' FROM t",
        ),
        (
            &format!("pattern_hash={hash}"),
            "SELECT a FROM t WHERE a=1",
            "SELECT a FROM u WHERE a=1",
        ),
        (
            &format!("pattern_hash not in 1,{hash}"),
            READ,
            "SELECT a FROM t WHERE a=1",
        ),
        (
            "client_tags=app=bi",
            "SELECT * FROM t /* app='bi' */",
            "SELECT * FROM t /* app='web' */",
        ),
        ("query_priority=high", high, READ),
        ("query_priority!=normal", low, READ),
        ("query_priority>normal", high, READ),
        ("query_priority>=25", READ, low),
        ("query_priority<25", low, READ),
        ("query_priority<=normal", READ, high),
        ("query_task_type=1", READ, "SHOW TABLES"),
        ("query_task_type=2", "REPLACE INTO u VALUES (1)", READ),
        (
            "query_task_type=update",
            "UPDATE u SET a = 1",
            "SELECT * FROM u FOR UPDATE",
        ),
        ("query_task_type=4", "DELETE FROM u", "TRUNCATE u"),
        ("query_task_type=ddl", "DROP TABLE u", "DELETE FROM u"),
        ("query_task_type=call", "CALL p()", READ),
        (
            "query_task_type=load",
            "LOAD DATA INFILE 'x' INTO TABLE u",
            "INSERT INTO u VALUES (1)",
        ),
        ("query_task_type=8", "EXPLAIN SELECT * FROM t", READ),
        ("query_task_type=0", "DO 1", READ),
        ("table=u && query_task_type in 3,4", "DELETE FROM u", other),
        ("user={app}", "SELECT 1", "COMMIT"),
    ];
    for (predicate, killed, spared) in cases {
        rig.add("r", "action=kill", predicate).await;
        assert!(
            is_killed(&mut app, killed).await,
            "{predicate} spared {killed}"
        );
        assert!(
            !is_killed(&mut app, spared).await,
            "{predicate} killed {spared}"
        );
        rig.delete("r").await;
    }
}

async fn each_condition_on_the_session_kills_one_client_and_spares_another(db: Db) {
    let rig = Rig::new(db).await;
    let mut login = Login::new(&rig.db.bi);
    let attributes = [
        ("program_name", "Nightly Report"),
        ("client_tags", "etl,slow"),
    ];
    login.attributes = attributes
        .map(|(key, value)| (key.into(), value.into()))
        .into();
    let mut clients = [login.at(&rig).await, rig.raw(&rig.db.app).await];
    assert!(clients[1].query("USE information_schema").await[0].is_ok());
    let (bi, app, both, neither) = ([true, false], [false, true], [true; 2], [false; 2]);
    for (predicate, expected) in [
        ("user={bi}", bi),
        ("user!={bi}", app),
        ("user in nobody,{app}", app),
        ("user not in {bi},{app}", neither),
        ("user like BI%", bi),
        ("user not like bi%", app),
        (r"user regexp ^app\d+$", app),
        ("database={db}", bi),
        ("database like information%", app),
        ("source=Nightly Report", bi),
        ("source not like nightly%", app),
        ("client_tags=slow", bi),
        ("client_tags not in etl,web", app),
        ("source_ip=127.0.0.1", both),
        ("source_ip!=127.0.0.1", neither),
        ("source_ip in 2001:db8::/32,127.0.0.0/8", both),
        ("source_ip in 10.10.10.10,192.168.0.1,::1", neither),
        ("source_ip not in 10.0.0.0/8", both),
    ] {
        rig.add("r", "action=kill", predicate).await;
        for (client, is_killed) in clients.iter_mut().zip(expected) {
            let reply = client.query("SELECT 1").await;
            let code = reply[0].is_error().then(|| reply[0].error().code);
            assert_eq!(code, is_killed.then_some(KILLED), "{predicate}");
        }
        rig.delete("r").await;
    }
}

async fn rules_follow_a_session_through_use_and_a_change_of_user(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "user={bi} && database={db}")
        .await;
    let mut client = rig.raw(&rig.db.app).await;
    assert_eq!(client.value("SELECT 1").await, "1");
    assert!(
        Login::new(&rig.db.bi)
            .change_user(&mut client, &rig.db.name)
            .await
            .is_ok()
    );
    assert_killed(client.query("SELECT 1").await[0].error(), "r");
    client.query("USE information_schema").await;
    assert_eq!(client.value("SELECT 1").await, "1");
}

async fn a_prepared_statement_is_judged_at_each_execute(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    let statement = app.prep("SELECT a FROM t WHERE a = ?").await.unwrap();
    assert_eq!(app.exec_first(&statement, (2,)).await.unwrap(), Some(2));
    rig.add("r", "action=kill", "table=t && sql like %a = ?")
        .await;
    assert_killed(
        server_error(app.exec_drop(&statement, (2,)).await.unwrap_err()),
        "r",
    );
    rig.wlm("wlm disable_rule name=r").await;
    assert_eq!(app.exec_first(&statement, (3,)).await.unwrap(), Some(3));
}

async fn a_binary_literal_hides_nothing_from_a_text_rule(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "sql like select%from t").await;
    let mut app = rig.raw(&rig.db.app).await;
    assert_killed(
        app.query(b"SELECT _binary'\xff\xfe' FROM t").await[0].error(),
        "r",
    );
    assert!(!app.query(b"SELECT _binary'\xff\xfe' FROM u").await[0].is_error());
}

on_each_server!(
    each_condition_kills_one_statement_and_spares_another,
    each_condition_on_the_session_kills_one_client_and_spares_another,
    rules_follow_a_session_through_use_and_a_change_of_user,
    a_prepared_statement_is_judged_at_each_execute,
    a_binary_literal_hides_nothing_from_a_text_rule,
);
