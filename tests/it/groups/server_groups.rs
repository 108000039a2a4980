//! `server_resource_group`: long reads at a lower priority on MySQL. Changes to resource groups take
//! a server-wide lock, so each test has its own server.

use super::*;

const OWN: &str =
    "SELECT RESOURCE_GROUP FROM performance_schema.threads WHERE PROCESSLIST_ID = CONNECTION_ID()";

/// Whether the servers that we start may raise a thread's priority.
fn has_cap_sys_nice() -> bool {
    const CAP_SYS_NICE: u64 = 1 << 23;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    effective.is_some_and(|it| u64::from_str_radix(it.trim(), 16).unwrap() & CAP_SYS_NICE != 0)
}

/// A control account of its own, and a group `slow` on the server that the user `bi` is sent to.
struct Setup {
    db: Db,
    control: User,
    slow: String,
}

impl Setup {
    /// Without the capability, a group can still keep a thread to one CPU.
    async fn new(db: Db) -> Option<Self> {
        let has_two_cpus = std::thread::available_parallelism().unwrap().get() > 1;
        if db.flavor.is_mysql_5() || !(has_cap_sys_nice() || has_two_cpus) {
            skip_without("MySQL 8, with CAP_SYS_NICE or two CPUs");
            return None;
        }
        let setup = Self::without_group(db).await;
        let Self { db, control, slow } = &setup;
        let limit = if has_cap_sys_nice() {
            "THREAD_PRIORITY = 10"
        } else {
            "VCPU = 0"
        };
        db.run(&format!(
            "CREATE RESOURCE GROUP {slow} TYPE = USER {limit}; GRANT RESOURCE_GROUP_USER ON *.* TO {control}"
        ))
        .await;
        Some(setup)
    }

    async fn without_group(db: Db) -> Self {
        let control = db.user("control").await;
        db.run(&format!(
            "GRANT PROCESS, CONNECTION_ADMIN ON *.* TO {control};
             GRANT SELECT ON performance_schema.* TO {control}, {};
             CREATE TABLE t (a INT); INSERT INTO t VALUES (1)",
            db.bi
        ))
        .await;
        Self {
            slow: db.unique("slow"),
            db,
            control,
        }
    }

    fn launch(&self) -> Launch {
        let groups = serde_json::json!({
            "rootGroups": [
                {"name": "g", "hardConcurrencyLimit": 99, "serverResourceGroup": self.slow,
                 "subGroups": [{"name": "${USER}", "hardConcurrencyLimit": 99}]},
                {"name": "rest", "hardConcurrencyLimit": 99},
            ],
            "selectors": [{"user": self.db.bi.to_string(), "group": "g.${USER}"}, {"group": "rest"}],
        });
        self.db
            .proxy()
            .backend(&self.db.server.url(&self.control))
            .groups(groups)
    }

    async fn proxy(&self) -> Proxy {
        let proxy = self.launch().start().await;
        status_says(&proxy, "is in use").await;
        proxy
    }

    async fn group_of(&self, id: u32) -> String {
        let sql = format!(
            "SELECT RESOURCE_GROUP FROM performance_schema.threads WHERE PROCESSLIST_ID = {id}"
        );
        self.db.value(&sql).await
    }

    async fn comes_to(&self, id: u32, group: &str) {
        eventually(&format!("thread {id} to be in {group}"), async || {
            self.group_of(id).await == group
        })
        .await;
    }

    /// A read of `t` that runs until it is killed, and has been moved.
    async fn moved_sleep(&self, conn: Conn) -> (u32, Pending) {
        let id = conn.id();
        let read = conn.start("SELECT a FROM t WHERE SLEEP(200) = 0");
        self.comes_to(id, &self.slow).await;
        (id, read)
    }

    async fn interrupt(&self, id: u32, read: Pending) -> Conn {
        self.db.run(&format!("KILL QUERY {id}")).await;
        read.finish().await.0
    }

    async fn drop_control_connections(&self) {
        let sql = format!(
            "SELECT id FROM performance_schema.processlist WHERE user = '{}'",
            self.control
        );
        for id in self.db.rows(&sql).await.column("id") {
            // One may have gone by itself.
            let _ = self.db.root().await.try_rows(&format!("KILL {id}")).await;
        }
    }
}

async fn status_says(proxy: &Proxy, text: &str) {
    eventually(&format!("wlm status to say '{text}'"), async || {
        let status = proxy.wlm("wlm status").await;
        let mut values = status.iter().filter_map(|row| row.get("value"));
        values.any(|it| it.starts_with("server_resource_group") && it.contains(text))
    })
    .await;
}

async fn a_long_read_is_moved_and_is_back_before_the_next_statement(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let (db, proxy) = (&setup.db, setup.proxy().await);
    let own = db.unique("own");
    db.run(&format!(
        "CREATE RESOURCE GROUP {own} TYPE = USER; GRANT RESOURCE_GROUP_USER ON *.* TO {}",
        db.bi
    ))
    .await;
    let mut groups = vec!["USR_default"];
    // Only a priority shows that a session's own choice is the faster.
    groups.extend(has_cap_sys_nice().then_some(&*own));
    for group in groups {
        let mut client = proxy.raw(&db.bi).await;
        client.query(&format!("SET RESOURCE GROUP {group}")).await;
        for _ in 0..3 {
            // The next statement is already waiting when the read ends.
            client.send_query("SELECT SLEEP(200)").await;
            setup.comes_to(client.id(), &setup.slow).await;
            client
                .send_query(&format!(
                    "INSERT INTO t SELECT 2 FROM ({OWN}) own WHERE RESOURCE_GROUP = '{group}'"
                ))
                .await;
            db.run(&format!("KILL QUERY {}", client.id())).await;
            eventually("the insert to find its own group", async || {
                db.value("SELECT COUNT(*) FROM t").await == "2"
            })
            .await;
            db.run("DELETE FROM t WHERE a = 2").await;
        }
    }
}

async fn only_plain_reads_of_that_group_are_moved(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let (db, proxy) = (&setup.db, setup.proxy().await);
    db.run("CREATE FUNCTION nap() RETURNS INT DETERMINISTIC RETURN SLEEP(200); CREATE TABLE u (a INT); CREATE TABLE v SELECT 1 a").await;
    let mut others = Vec::new();
    for (user, sql) in [
        (&db.app, "SELECT SLEEP(200)"),
        (&db.bi, "INSERT INTO u SELECT SLEEP(200)"),
        (&db.bi, "SELECT a FROM v WHERE SLEEP(200) = 0 FOR UPDATE"),
        (&db.bi, "SELECT nap()"),
        (
            &db.bi,
            "SELECT /*+ RESOURCE_GROUP(USR_default) */ SLEEP(200)",
        ),
    ] {
        let conn = proxy.connect(user).await;
        let id = conn.id();
        others.push((id, sql, conn.start(sql)));
        eventually("its start", async || db.running(id).await.is_some()).await;
    }
    let (id, read) = setup.moved_sleep(proxy.connect(&db.bi).await).await;
    for (id, sql, pending) in others {
        assert_eq!(setup.group_of(id).await, "USR_default", "{sql}");
        setup.interrupt(id, pending).await;
    }
    proxy.wlm("wlm pause").await;
    setup.comes_to(id, "USR_default").await;
    setup.interrupt(id, read).await;
}

async fn a_read_is_put_back_when_somebody_waits_for_its_lock(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let (db, proxy) = (&setup.db, setup.proxy().await);
    for (before, waiter) in [
        ("DO 1", "ALTER TABLE t ADD b INT"),
        ("BEGIN; UPDATE t SET a = 5", "UPDATE t SET a = 6"),
    ] {
        let mut conn = proxy.connect(&db.bi).await;
        conn.run(before).await;
        let (id, read) = setup.moved_sleep(conn).await;
        let waiter = db.root().await.start(waiter);
        setup.comes_to(id, "USR_default").await;
        assert!(!read.is_finished() && !waiter.is_finished());
        setup.interrupt(id, read).await.run("COMMIT").await;
        waiter.rows().await;
    }
}

async fn a_thread_comes_back_although_the_control_connections_were_lost(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let proxy = setup.proxy().await;
    let (id, read) = setup.moved_sleep(proxy.connect(&setup.db.bi).await).await;
    setup.drop_control_connections().await;
    assert_eq!(
        setup.interrupt(id, read).await.value(OWN).await,
        "USR_default"
    );
}

async fn a_session_whose_thread_cannot_be_put_back_runs_nothing_more(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let proxy = setup
        .launch()
        .config("[limits]\ncancel_wait = \"500ms\"")
        .start()
        .await;
    status_says(&proxy, "is in use").await;
    let (id, read) = setup.moved_sleep(proxy.connect(&setup.db.bi).await).await;
    setup
        .db
        .run(&format!("ALTER USER {} ACCOUNT LOCK", setup.control))
        .await;
    setup
        .db
        .run(&format!(
            "REVOKE RESOURCE_GROUP_USER ON *.* FROM {}",
            setup.control
        ))
        .await;
    setup.drop_control_connections().await;
    let error = setup
        .interrupt(id, read)
        .await
        .error("INSERT INTO t VALUES (2)")
        .await;
    assert!(error.message.contains("server_resource_group"), "{error}");
    assert_eq!(setup.db.value("SELECT COUNT(*) FROM t").await, "1");
}

async fn a_proxy_that_dies_leaves_no_thread_behind(Private(db): Private) {
    let Some(setup) = Setup::new(db).await else {
        return;
    };
    let (db, proxy) = (&setup.db, setup.proxy().await);
    let (id, _read) = setup.moved_sleep(proxy.connect(&db.bi).await).await;
    let sql =
        format!("SELECT THREAD_OS_ID FROM performance_schema.threads WHERE PROCESSLIST_ID = {id}");
    let stat = format!("/proc/{}/stat", db.value(&sql).await);
    // `None` once the thread has ended.
    let niceness = || {
        let stat = std::fs::read_to_string(&stat).ok()?;
        Some(stat.rsplit_once(") ")?.1.split(' ').nth(16)?.to_owned())
    };
    assert!(!has_cap_sys_nice() || niceness().unwrap() == "10");
    proxy.kill();
    eventually("the server to notice", async || !db.is_connected(id).await).await;
    eventually("its priority", async || {
        !has_cap_sys_nice() || niceness().is_none_or(|it| it == "0")
    })
    .await;
    // The server refuses to drop a group that has threads.
    db.run(&format!("DROP RESOURCE GROUP {}", setup.slow)).await;
}

async fn status_and_check_say_why_a_group_is_not_in_use(Private(db): Private) {
    if db.flavor.is_mysql_5() {
        return;
    }
    let setup = Setup::without_group(db).await;
    let Setup { db, control, slow } = &setup;
    let proxy = setup.launch().start().await;
    for (reason, remedy) in [
        (
            "GRANT RESOURCE_GROUP_USER",
            format!("GRANT RESOURCE_GROUP_USER ON *.* TO {control}"),
        ),
        (
            "no such group",
            format!("CREATE RESOURCE GROUP {slow} TYPE = USER DISABLE"),
        ),
        (
            "it is disabled",
            format!("ALTER RESOURCE GROUP {slow} ENABLE"),
        ),
        ("CAP_SYS_NICE", format!("DROP RESOURCE GROUP {slow}")),
    ] {
        status_says(&proxy, reason).await;
        let report = setup.launch().subcommand("check").await.success();
        assert!(report.contains(reason), "{report}");
        db.run(&remedy).await;
    }
}

/// Root may lower a priority, and needs the capability to raise it.
async fn a_server_that_cannot_raise_a_priority_again_has_no_session_moved(flavor: Flavor) {
    if !has_cap_sys_nice() || flavor.is_mysql_5() {
        return skip_without("root with CAP_SYS_NICE, and MySQL 8");
    }
    let server = Server::start_under(&["setpriv", "--bounding-set=-sys_nice"], flavor, &[]).await;
    let Some(setup) = Setup::new(Db::on(server.into()).await).await else {
        return;
    };
    let proxy = setup.launch().start().await;
    status_says(&proxy, "not raise it again").await;
    let mut conn = proxy.connect(&setup.db.bi).await;
    conn.run("SELECT SLEEP(0.5)").await;
    assert_eq!(conn.value(OWN).await, "USR_default");
    // The one thread that was lowered is the proxy's, and it keeps it.
    let sql = format!(
        "SELECT PROCESSLIST_USER FROM performance_schema.threads WHERE RESOURCE_GROUP = '{}'",
        setup.slow
    );
    assert_eq!(setup.db.value(&sql).await, setup.control.to_string());
}

async fn enable_protection_sets_the_key_on_its_lane_and_mariadb_is_told_apart(
    Private(db): Private,
) {
    let proxy = db.proxy().start().await;
    let lane = async || {
        let groups = proxy.wlm("wlm list_group").await;
        groups
            .find("name", "default_long")
            .unwrap()
            .get("server_resource_group")
            .map(str::to_owned)
    };
    proxy
        .wlm("wlm enable_protection server_resource_group=slow")
        .await;
    status_says(&proxy, "only MySQL 8").await;
    proxy.wlm("wlm enable_protection long_query=1s").await;
    assert_eq!(lane().await.as_deref(), Some("slow"));
    let error = proxy
        .try_wlm(&format!(
            "wlm enable_protection server_resource_group={}",
            "x".repeat(65)
        ))
        .await
        .unwrap_err();
    assert!(error.message.contains("server_resource_group"), "{error}");
    proxy
        .wlm("wlm enable_protection server_resource_group=null")
        .await;
    assert_eq!(lane().await, None);
}

on_mysql!(
    a_long_read_is_moved_and_is_back_before_the_next_statement,
    only_plain_reads_of_that_group_are_moved,
    a_read_is_put_back_when_somebody_waits_for_its_lock,
    a_thread_comes_back_although_the_control_connections_were_lost,
    a_session_whose_thread_cannot_be_put_back_runs_nothing_more,
    a_proxy_that_dies_leaves_no_thread_behind,
    status_and_check_say_why_a_group_is_not_in_use,
    a_server_that_cannot_raise_a_priority_again_has_no_session_moved,
);
on_mariadb!(enable_protection_sets_the_key_on_its_lane_and_mariadb_is_told_apart);
