//! A session is kept waiting only while nobody waits for it. In each case its group is closed, so
//! only the wait of another can start it.

use super::*;

async fn rig(db: &Db) -> Proxy {
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1,0), (2,0); \
         CREATE TABLE other (a INT)",
    )
    .await;
    limited(db, "").await
}

async fn close_group(proxy: &Proxy) {
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=0")
        .await;
}

/// `holder` has a lock that `wanted`, sent around the proxy, waits for.
async fn assert_started_by(db: &Db, proxy: &Proxy, holder: Conn, wanted: &str, release: &str) {
    close_group(proxy).await;
    let first = holder.start("SELECT COUNT(*), 'first' FROM t");
    settles(proxy, 0, 1).await;
    let victim = db.root().await.start(wanted);
    let (mut holder, result) = first.finish().await;
    result.unwrap();
    holder.run("SELECT 'second', COUNT(*) FROM t").await;
    holder.run(release).await;
    victim.rows().await;
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=9")
        .await;
}

async fn a_waiter_starts_when_anything_waits_for_its_lock(Undisturbed(db): Undisturbed) {
    let proxy = rig(&db).await;
    let named = format!("GET_LOCK('{}', 600)", db.name);
    db.run(&format!("CREATE PROCEDURE take() DO {named}")).await;
    let wanted = format!("DO {named}; DO RELEASE_ALL_LOCKS()");
    for (take, wanted, release) in [
        ("BEGIN; UPDATE t SET a = 1", "UPDATE t SET a = 2", "COMMIT"),
        (
            "BEGIN; SELECT * FROM t",
            "ALTER TABLE t COMMENT 'x'",
            "COMMIT",
        ),
        ("LOCK TABLES t READ", "UPDATE t SET a = 3", "UNLOCK TABLES"),
        (
            &format!("SELECT {named}"),
            &wanted,
            "DO RELEASE_ALL_LOCKS()",
        ),
        ("CALL take()", &wanted, "DO RELEASE_ALL_LOCKS()"),
        (
            "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN; SELECT * FROM t",
            "UPDATE t SET a = 4",
            "COMMIT",
        ),
    ] {
        // Otherwise the holder's statements would be known as short, and start by themselves.
        for pattern in proxy.wlm("wlm list_pattern").await.iter() {
            proxy
                .wlm(&format!(
                    "wlm reset_pattern hash={}",
                    &pattern["pattern_hash"]
                ))
                .await;
        }
        let mut holder = proxy.connect(&db.bi).await;
        holder.run(take).await;
        assert_started_by(&db, &proxy, holder, wanted, release).await;
    }
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 12);
}

/// Neither the text nor the in-transaction flag gives these away, so they are tried where the
/// server does not name the blocker.
async fn a_hidden_metadata_lock_starts_its_holder(flavor: Flavor) {
    let db = Db::private(flavor, &["--performance-schema=OFF"]).await;
    let proxy = rig(&db).await;
    db.run("CREATE VIEW v AS SELECT * FROM t; CREATE TABLE m (a INT) ENGINE=MyISAM")
        .await;
    let mut cases = vec![
        ("SELECT * FROM v", "t"),
        ("SELECT missing FROM t", "t"),
        ("INSERT INTO t VALUES (1)", "t"),
    ];
    if flavor == Flavor::MySql {
        cases.push(("SELECT * FROM m", "m"));
    }
    for (take, table) in cases {
        let mut holder = proxy.connect(&db.bi).await;
        holder.run("SET autocommit = 0").await;
        let _ = holder.try_rows(take).await;
        let wanted = format!("ALTER TABLE {table} COMMENT 'x'");
        assert_started_by(&db, &proxy, holder, &wanted, "COMMIT").await;
    }
}

async fn only_the_reader_of_an_altered_table_starts_and_other_groups_go_on(
    Undisturbed(db): Undisturbed,
) {
    let proxy = rig(&db).await;
    let (mut bystander, mut reader) = (proxy.connect(&db.bi).await, proxy.connect(&db.bi).await);
    bystander
        .run("SET autocommit = 0; SELECT * FROM other")
        .await;
    reader.run("SET autocommit = 0; SELECT * FROM t").await;
    close_group(&proxy).await;
    let bystander = bystander.start("SELECT COUNT(*) FROM other");
    let reader = reader.start("SELECT COUNT(*) FROM t; COMMIT");
    settles(&proxy, 0, 2).await;

    let alter = proxy
        .connect(&db.app)
        .await
        .start("ALTER TABLE t ADD b INT");
    reader.rows().await;
    alter.rows().await;
    assert_eq!(
        proxy
            .connect(&db.app)
            .await
            .value("SELECT a FROM t WHERE id = 1")
            .await,
        "0"
    );
    assert!(!bystander.is_finished());
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 1);
}

async fn a_server_wide_lock_starts_its_holder_and_the_workers_of_its_user(flavor: Flavor) {
    let db = Db::private(flavor, &[]).await;
    let proxy = rig(&db).await;
    let (rights, backup, end) = match flavor {
        Flavor::MariaDb => (
            "RELOAD",
            "BACKUP STAGE START; BACKUP STAGE BLOCK_DDL",
            "BACKUP STAGE END",
        ),
        Flavor::MySql => (
            "RELOAD, BACKUP_ADMIN",
            "LOCK INSTANCE FOR BACKUP",
            "UNLOCK INSTANCE",
        ),
    };
    db.run(&format!("GRANT {rights} ON *.* TO '{}'", db.bi))
        .await;
    proxy
        .wlm(&format!("wlm add_selector group=g user={}", db.app))
        .await;
    for (take, wanted, release) in [
        (
            "FLUSH TABLES WITH READ LOCK",
            "INSERT INTO other VALUES (1)",
            "UNLOCK TABLES",
        ),
        (backup, "CREATE TABLE added (a INT)", end),
    ] {
        let mut holder = proxy.connect(&db.bi).await;
        holder.run(take).await;
        close_group(&proxy).await;
        let worker = proxy.connect(&db.bi).await.start("SELECT COUNT(*) FROM t");
        let stranger = proxy.connect(&db.app).await.start("SELECT COUNT(*) FROM t");
        settles(&proxy, 0, 2).await;

        let victim = db.root().await.start(wanted);
        assert_eq!(worker.rows().await.value(), "2");
        holder
            .run(&format!("SELECT COUNT(*) AS `{release}` FROM t"))
            .await;
        holder.run(release).await;
        victim.rows().await;
        assert!(!stranger.is_finished());
        proxy
            .wlm("wlm update_group name=g hard_concurrency_limit=9")
            .await;
        stranger.rows().await;
    }
}

/// InnoDB refreshes that view only after 100 ms without a read.
async fn a_tool_that_polls_innodb_trx_hides_no_wait(flavor: Flavor) {
    let db = Db::private(flavor, &[]).await;
    let proxy = rig(&db).await;
    let mut tool = db.root().await;
    let poll = async {
        loop {
            tool.run("SELECT * FROM information_schema.INNODB_TRX; DO SLEEP(0.02)")
                .await;
        }
    };
    let wait = async {
        let mut holder = proxy.connect(&db.bi).await;
        holder.run("BEGIN; UPDATE t SET a = 1").await;
        assert_started_by(&db, &proxy, holder, "UPDATE t SET a = 2", "COMMIT").await;
    };
    tokio::select! {
        biased;
        () = poll => {}
        () = wait => {}
    }
}

on_each_server!(
    a_waiter_starts_when_anything_waits_for_its_lock,
    a_hidden_metadata_lock_starts_its_holder,
    only_the_reader_of_an_altered_table_starts_and_other_groups_go_on,
    a_server_wide_lock_starts_its_holder_and_the_workers_of_its_user,
    a_tool_that_polls_innodb_trx_hides_no_wait,
);
