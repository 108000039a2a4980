//! Which reads go to a replica, and what their sessions find there.

use super::place::*;
use super::switch::Switch;
use crate::support::*;

const ANY_LAG: &str = "replicas=* read_your_writes=none max_replica_lag=1h";

async fn only_safe_reads_go_to_a_replica_and_the_others_say_why(cluster: Cluster) {
    let proxy = proxy_with(&cluster, ANY_LAG).await;
    cluster
        .run(
            "CREATE VIEW seen AS SELECT name FROM place; CREATE TABLE t (a INT); \
             CREATE FUNCTION unit() RETURNS INT RETURN 1",
        )
        .await;
    cluster.caught_up().await;
    let system = "SELECT name FROM place, information_schema.ENGINES";
    for (setup, sql, reason) in [
        (
            "DO 0",
            "INSERT INTO t SELECT 1 FROM place",
            "no plain SELECT",
        ),
        ("DO 0", "SELECT name FROM place FOR UPDATE", "locks"),
        ("DO 0", "SELECT name FROM place LOCK IN SHARE MODE", "locks"),
        ("DO 0", "SELECT unit() FROM place", "stored function"),
        ("DO 0", "SELECT name INTO @a FROM place", "variable"),
        ("DO 0", "SELECT @@hostname FROM place", "variable"),
        ("DO 0", "SELECT LAST_INSERT_ID() FROM place", "variable"),
        ("DO 0", "SELECT ROW_COUNT() + 1 FROM place", "variable"),
        (
            "DO 0",
            "SELECT GET_LOCK('a', 0) FROM place",
            "depends on its session",
        ),
        ("DO 0", system, "system schema"),
        ("DO 0", "SELECT name FROM seen", "view"),
        ("DO 0", "SELECT name FROM place; SELECT 2", "packet"),
        ("SET autocommit = 0", WHERE, "autocommit is off"),
        ("BEGIN", WHERE, "transaction open"),
        ("DO GET_LOCK('b', 0)", WHERE, "holds a lock"),
        ("CREATE TEMPORARY TABLE own (a INT)", WHERE, "temporary"),
    ] {
        let mut bi = proxy.connect(&cluster.bi).await;
        bi.run(setup).await;
        let lock = lock_place(&cluster).await;
        let statement = bi.start(sql);
        let row = listed(&proxy, &statement, "server").await;
        assert_eq!(&row["server"], "primary", "{sql}");
        let why = row.get("not_on_replica").unwrap();
        // The session is asked only once there is a replica to go to.
        let is_unasked = reason == "temporary" && why.contains("fresh");
        assert!(why.contains(reason) || is_unasked, "{sql}: {why}");
        drop(lock);
        statement.rows().await;
    }

    let mut bi = proxy.connect(&cluster.bi).await;
    for sql in [
        WHERE,
        "(SELECT name FROM place) UNION (SELECT name FROM place)",
        "SELECT MAX(LOWER(name)) FROM place LEFT JOIN t ON a = 7 WHERE NOW() > 0",
        "/* tag */ select (select name from place)",
    ] {
        gives(&mut bi, sql, "r1").await;
    }
    assert_eq!(
        proxy.connect(&cluster.app).await.value(WHERE).await,
        "primary"
    );

    a_rule_sends_a_pattern_to_a_replica(&cluster, &proxy).await;
    prepared_statements_follow_their_session(&cluster, &proxy).await;
    a_session_has_its_state_on_either_server(&cluster, &proxy).await;
    a_temporary_table_is_never_answered_from_the_real_one(&cluster, &proxy).await;
}

async fn a_rule_sends_a_pattern_to_a_replica(cluster: &Cluster, proxy: &Proxy) {
    proxy
        .wlm(
            r#"wlm add_rule name=away action=resubmit_resource_group predicate='table=t'
               attrs='{"resubmit":{"resource_group":"bi"}}'"#,
        )
        .await;
    let mut app = proxy.connect(&cluster.app).await;
    gives(
        &mut app,
        "SELECT name FROM place LEFT JOIN t ON a = 7",
        "r1",
    )
    .await;
    assert_eq!(app.value(WHERE).await, "primary");
    app.run("DELETE FROM t").await;
}

async fn prepared_statements_follow_their_session(cluster: &Cluster, proxy: &Proxy) {
    let mut bi = proxy.connect(&cluster.bi).await;
    let read = bi.prep("SELECT CONCAT(name, ?) FROM place").await.unwrap();
    let write = bi.prep("INSERT INTO t VALUES (?)").await.unwrap();
    for round in 0..3 {
        eventually("an execute on the replica", async || {
            let name: Option<String> = bi.exec_first(&read, (round,)).await.unwrap();
            name.unwrap() == format!("r1{round}")
        })
        .await;
        bi.exec_drop(&write, (round,)).await.unwrap();
        reaches(&mut bi, "r1").await;
        let late = format!("SELECT name FROM place WHERE {round} = ?");
        let late = bi.prep(late).await.unwrap();
        bi.run("BEGIN").await;
        let name: Option<String> = bi.exec_first(&late, (round,)).await.unwrap();
        assert_eq!(name.unwrap(), "primary");
        bi.run("COMMIT").await;
    }
    assert_eq!(cluster.value("SELECT SUM(a) FROM t").await, "3");
}

async fn a_session_has_its_state_on_either_server(cluster: &Cluster, proxy: &Proxy) {
    cluster
        .run("CREATE TABLE ids (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 41")
        .await;
    let mut bi = proxy.connect(&cluster.bi).await;
    bi.run("SET time_zone = '+03:00', sql_mode = 'PIPES_AS_CONCAT', div_precision_increment = 2")
        .await;
    bi.run("SET NAMES latin1 COLLATE latin1_bin").await;
    bi.run("SET @kept = 'mine'").await;
    bi.run("INSERT INTO ids VALUES (NULL)").await;
    let state = "SELECT CONCAT_WS(' ', name || '!', FROM_UNIXTIME(0), 1 / 3, COLLATION('a'), \
                 DATABASE(), CURRENT_USER()) FROM place";
    let (database, user) = (&cluster.name, &cluster.bi);
    let wanted = format!("r1! 1970-01-01 03:00:00 0.33 latin1_bin {database} {user}@%");
    gives(&mut bi, state, &wanted).await;
    assert_eq!(
        bi.value("SELECT CONCAT(@kept, LAST_INSERT_ID())").await,
        "mine41"
    );

    let counted =
        "SELECT SQL_CALC_FOUND_ROWS name FROM place, (SELECT 1 UNION SELECT 2) two LIMIT 1";
    gives(&mut bi, counted, "r1").await;
    assert_eq!(bi.value("SELECT FOUND_ROWS()").await, "2");
    gives(&mut bi, "SELECT name FROM place WHERE '1x' + 0", "r1").await;
    assert_eq!(&bi.rows("SHOW WARNINGS").await[0]["Code"], "1292");

    // Neither of these leaves it read-only.
    reaches(&mut bi, "r1").await;
    bi.run("COMMIT AND CHAIN").await;
    bi.run("INSERT INTO ids VALUES (NULL)").await;
    bi.run("ROLLBACK").await;
    assert_eq!(cluster.value("SELECT COUNT(*) FROM ids").await, "1");
    reaches(&mut bi, "r1").await;
    bi.reset().await.unwrap();
    bi.run("INSERT INTO ids VALUES (NULL)").await;
    assert_eq!(bi.value("SELECT @kept").await, "NULL");

    bi.run("SET SESSION TRANSACTION READ ONLY").await;
    reaches(&mut bi, "r1").await;
    assert_eq!(bi.error("DELETE FROM ids").await.code, 1792);
}

async fn a_temporary_table_is_never_answered_from_the_real_one(cluster: &Cluster, proxy: &Proxy) {
    let shadow = "CREATE TEMPORARY TABLE place AS SELECT 'own' AS name";
    cluster
        .run(&format!("CREATE PROCEDURE shadow() {shadow}"))
        .await;
    for sql in [shadow, "CALL shadow()"] {
        let mut bi = proxy.connect(&cluster.bi).await;
        reaches(&mut bi, "r1").await;
        bi.run(sql).await;
        cluster.run("FLUSH LOCAL STATUS").await;
        for _ in 0..3 {
            assert_eq!(bi.value(WHERE).await, "own");
        }
    }
}

async fn reads_go_to_the_least_loaded_replica_that_their_group_names(flavor: Flavor) {
    let cluster = Cluster::start(flavor, 2).await;
    let proxy = proxy_with(&cluster, ANY_LAG).await;
    proxy
        .wlm("wlm add_group name=one replicas=r1 replica_only=true")
        .await;
    let selector = format!("wlm add_selector group=one user={}", cluster.app);
    proxy.wlm(&selector).await;

    proxy.wlm("wlm update_group name=bi replicas=r1").await;
    let mut busy = proxy.connect(&cluster.bi).await;
    reaches(&mut busy, "r1").await;
    let mut load = Vec::new();
    for _ in 0..3 {
        let app = proxy.connect(&cluster.app).await;
        let sleeper = app.start("SELECT SLEEP(600) FROM place");
        assert_eq!(&listed(&proxy, &sleeper, "server").await["server"], "r1");
        load.push(sleeper);
    }
    assert_ne!(busy.value(WHERE).await, "r2");

    proxy.wlm("wlm update_group name=bi replicas=r1,r2").await;
    // It never pauses, so r2 is never known beforehand to have all that it has seen.
    within("a busy session to change its replica", async {
        while busy.value(WHERE).await != "r2" {}
    })
    .await;
    for _ in 0..8 {
        let mut new = proxy.connect(&cluster.bi).await;
        reaches(&mut new, "r2").await;
    }

    // A session's time never runs backwards.
    cluster.replica().stop_replication().await;
    cluster.run("CREATE TABLE t AS SELECT 1 AS a").await;
    cluster.replicas[1].caught_up_with(&cluster.server).await;
    reaches(&mut busy, "r2").await;
    proxy.wlm("wlm update_group name=bi replicas=r1").await;
    assert_eq!(busy.value(WHERE).await, "primary");
    cluster.replica().start_replication().await;
    reaches(&mut busy, "r1").await;
}

async fn a_replica_that_would_answer_wrongly_gets_no_read(flavor: Flavor) {
    let cluster = Cluster::start(flavor, 2).await;
    let [first, second] = &cluster.replicas[..] else {
        unreachable!()
    };
    let name = Switch::to(first.address).await;
    let launch = cluster
        .proxy()
        .args([format!("--replica=r=mysql://{}", name.address)]);
    let proxy = start(
        &cluster,
        launch,
        "replicas=* read_your_writes=none max_replica_lag=1s",
    )
    .await;
    let mut bi = proxy.connect(&cluster.bi).await;

    // A link that is silent, while the server says that it is not behind.
    let link = Switch::to(cluster.server.address).await;
    let port = link.address.port();
    let by_link = format!("CHANGE REPLICATION SOURCE TO SOURCE_PORT = {port}");
    first
        .administer(&format!("STOP REPLICA; {by_link}; START REPLICA;"))
        .await;
    cluster.run("CREATE TABLE t (a INT)").await;
    cluster.caught_up().await;
    reaches(&mut bi, "r1").await;
    link.silence();
    cluster.run("INSERT INTO t VALUES (1)").await;
    reaches(&mut bi, "primary").await;
    link.cut(|_| true);
    first.follow(&cluster.server).await;
    reaches(&mut bi, "r1").await;

    let table = format!("{}.t", cluster.name);
    for table in [&*table, ""] {
        let filter = match flavor {
            Flavor::MariaDb => format!("SET GLOBAL replicate_ignore_table = '{table}'"),
            Flavor::MySql => {
                format!("CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = ({table})")
            }
        };
        first.stop_replication().await;
        first.run(&filter).await;
        first.start_replication().await;
        if !table.is_empty() {
            left_out(&proxy, "r").await;
            assert_eq!(bi.value(WHERE).await, "primary");
        }
    }
    reaches(&mut bi, "r1").await;

    // New connections go to another server, while the clock still reads the first.
    name.lead_to(second.address);
    select(&proxy, &cluster.app).await;
    let mut app = proxy.connect(&cluster.app).await;
    for _ in 0..20 {
        all_in_use(&proxy).await;
        assert_ne!(app.value(WHERE).await, "r2");
    }
    // Now the clock reads the second, while a session is still connected to the first.
    name.lead_to(first.address);
    reaches(&mut bi, "r1").await;
    name.lead_to(second.address);
    let sessions = format!(
        "SELECT SUBSTRING_INDEX(host, ':', -1) AS port FROM {} WHERE user = '{}'",
        flavor.processlist(),
        cluster.bi
    );
    let sessions = first.run(&sessions).await;
    name.cut(|port| sessions.find("port", &port.to_string()).is_none());
    reaches(&mut app, "r2").await;
    assert_ne!(bi.value(WHERE).await, "r1");
    reaches(&mut bi, "r2").await;
}

on_each_server!(
    only_safe_reads_go_to_a_replica_and_the_others_say_why,
    reads_go_to_the_least_loaded_replica_that_their_group_names,
    a_replica_that_would_answer_wrongly_gets_no_read,
);
