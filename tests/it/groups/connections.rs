//! The group key `max_connections`.

use serde_json::json;

use super::*;

const FULL: u16 = 1226;

async fn refusal(proxy: &Proxy, user: &User) -> String {
    let error = server_error(proxy.try_connect(user).await.unwrap_err());
    assert_eq!(error.code, FULL, "{error}");
    error.message
}

async fn has_sessions(proxy: &Proxy, group: &str, count: i64) {
    eventually(&format!("{count} sessions in {group}"), async || {
        figure(proxy, group, "sessions").await == count
    })
    .await;
}

async fn a_template_caps_each_user_and_its_parent_all_of_them(db: Db) {
    let proxy = db.proxy().http().start().await;
    proxy
        .wlm(&format!(
            "wlm add_group name=t max_connections=3;
             wlm add_group name='t.${{USER}}' max_connections=2;
             wlm add_selector group='t.${{USER}}' user='{}|{}'",
            db.app, db.bi
        ))
        .await;
    let own = format!("t.{}", db.bi);
    let held = [proxy.connect(&db.bi).await, proxy.connect(&db.bi).await];
    assert_eq!(
        refusal(&proxy, &db.bi).await,
        format!("wlm: too many connections: group '{own}' has 2 (max_connections=2)")
    );
    let _app = proxy.connect(&db.app).await;
    assert!(refusal(&proxy, &db.app).await.contains("group 't' has 3"));
    assert_eq!(figure(&proxy, &own, "sessions").await, 2);
    assert_eq!(figure(&proxy, &own, "max_connections").await, 2);

    // Only who knows the password learns of the cap.
    let guess = proxy.try_connect(&User::new(&db.bi.name, "guess")).await;
    assert_eq!(server_error(guess.unwrap_err()).code, 1045);

    let events = proxy.wlm("wlm list_event").await;
    let event = events.find("user", &db.bi.name).unwrap();
    assert!(event["detail"].contains("max_connections=2"));
    let metrics = proxy.get("/metrics").await.body;
    for group in ["t", "t.${USER}"] {
        let line = format!(r#"wlm_refusals_total{{group="{group}",reason="max_connections"}} 1"#);
        assert!(metrics.contains(&line), "{metrics}");
    }

    drop(held);
    has_sessions(&proxy, "t", 1).await;
    proxy.connect(&db.bi).await.run("DO 1").await;
}

async fn of_logins_at_once_exactly_the_cap_get_in(db: Db) {
    let proxy = Arc::new(limited(&db, "max_connections=5").await);
    let mut logins = JoinSet::new();
    for _ in 0..16 {
        let (proxy, user) = (Arc::clone(&proxy), db.bi.clone());
        logins.spawn(async move { proxy.try_connect(&user).await.map_err(server_error) });
    }
    let logins = logins.join_all().await;
    let refused = logins.iter().filter_map(|it| it.as_ref().err());
    assert_eq!(Vec::from_iter(refused.map(|it| it.code)), [FULL; 11]);
}

async fn changes_count_the_sessions_that_are_there_and_close_none(db: Db) {
    let mut proxy = limited(&db, "").await;
    let mut held = vec![proxy.connect(&db.bi).await, proxy.connect(&db.bi).await];
    assert_eq!(figure(&proxy, "g", "sessions").await, 2);
    proxy.wlm("wlm update_group name=g max_connections=1").await;
    assert!(refusal(&proxy, &db.bi).await.contains("has 2"));

    proxy.wlm("wlm pause").await;
    held.push(proxy.connect(&db.bi).await);
    proxy.wlm("wlm resume").await;
    assert!(refusal(&proxy, &db.bi).await.contains("has 3"));

    // They count by the database of their login.
    held[0].run("USE information_schema").await;
    proxy
        .wlm(&format!(
            "wlm add_group name=h max_connections=3;
             wlm add_selector group=h position=1 user={} database={}",
            db.bi, db.name
        ))
        .await;
    assert!(refusal(&proxy, &db.bi).await.contains("group 'h' has 3"));
    assert_eq!(figure(&proxy, "g", "sessions").await, 0);
    for mut conn in held {
        conn.run("DO 1").await;
    }
    has_sessions(&proxy, "h", 0).await;

    proxy.wlm("wlm update_group name=h max_connections=0").await;
    proxy.restart().await;
    assert!(refusal(&proxy, &db.bi).await.contains("max_connections=0"));
}

async fn a_reload_of_the_groups_file_keeps_the_count(db: Db) {
    let file = |name: &str, most: u32| {
        json!({
            "rootGroups": [{"name": name, "hardConcurrencyLimit": 9, "maxConnections": most}],
            "selectors": [{"group": name, "user": db.bi.name}],
        })
    };
    let proxy = db.proxy().groups(file("old", 1)).start().await;
    let _first = proxy.connect(&db.bi).await;
    refusal(&proxy, &db.bi).await;
    proxy.write_groups(file("new", 2));
    proxy.wlm("wlm reload").await;
    let _second = proxy.connect(&db.bi).await;
    assert!(refusal(&proxy, &db.bi).await.contains("group 'new' has 2"));
}

async fn a_change_of_user_moves_the_session(db: Db) {
    let proxy = limited(&db, "max_connections=1").await;
    let change = async |raw: &mut Raw, user| Login::new(user).change_user(raw, &db.name).await;
    let mut first = proxy.raw(&db.app).await;
    assert!(change(&mut first, &db.bi).await.is_ok());
    refusal(&proxy, &db.bi).await;

    let mut second = proxy.raw(&db.app).await;
    assert_eq!(change(&mut second, &db.bi).await.error().code, FULL);
    assert_eq!(second.until_closed().await, []);

    // As a pool does between borrowers.
    proxy.wlm("wlm update_group name=g max_connections=0").await;
    assert!(change(&mut first, &db.bi).await.is_ok());
    assert_eq!(figure(&proxy, "g", "sessions").await, 1);
    assert!(change(&mut first, &db.app).await.is_ok());
    assert_eq!(figure(&proxy, "g", "sessions").await, 0);
}

async fn every_way_out_gives_the_place_back(db: Db) {
    let proxy = limited(&db, "max_connections=1").await;
    let gate = db.gate().await;
    for way in 0..5 {
        let mut raw = proxy.raw(&db.bi).await;
        assert_eq!(figure(&proxy, "g", "sessions").await, 1);
        match way {
            0 => raw.send_command(&[1]).await,
            1 => raw.shut_down().await,
            2 => db.run(&format!("KILL {}", raw.id())).await,
            3 => {
                raw.send_query(gate.sql()).await;
                settles(&proxy, 1, 0).await;
                raw.shut_down().await;
            }
            _ => {
                let guess = Login::new(&User::new(&db.app.name, "guess"));
                assert!(guess.change_user(&mut raw, &db.name).await.is_error());
                raw.shut_down().await;
            }
        }
        has_sessions(&proxy, "g", 0).await;
    }
}

async fn only_an_admins_account_is_exempt_and_the_server_counts_no_failure(flavor: Flavor) {
    let db = Db::private(flavor, &[]).await;
    let name = &db.name;
    db.run(&format!(
        "CREATE USER ''@'%'; GRANT SELECT ON {name}.* TO ''@'%'"
    ))
    .await;
    let proxy = db.proxy().args(["--admin", "boss"]).start().await;
    let mut admin = proxy.connect(&db.admin).await;
    admin
        .run("wlm update_group name=default max_connections=0")
        .await;
    let failures = async || {
        let status = db.rows("SHOW GLOBAL STATUS LIKE 'Aborted_c%'").await;
        status.column("Value").join(" ")
    };
    let before = failures().await;

    refusal(&proxy, &User::new("boss", "")).await;
    refusal(&proxy, &db.app).await;
    let _another = proxy.connect(&db.admin).await;
    let groups = admin.rows("wlm list_group").await;
    assert_eq!(groups[0].number("sessions"), 2);

    let left = format!(
        "SELECT COUNT(*) FROM information_schema.processlist WHERE user IN ('boss', '{}')",
        db.app
    );
    eventually("the refused to leave", async || {
        db.value(&left).await == "0"
    })
    .await;
    assert_eq!(failures().await, before);
}

on_each_server!(
    a_template_caps_each_user_and_its_parent_all_of_them,
    of_logins_at_once_exactly_the_cap_get_in,
    changes_count_the_sessions_that_are_there_and_close_none,
    a_reload_of_the_groups_file_keeps_the_count,
    a_change_of_user_moves_the_session,
    every_way_out_gives_the_place_back,
    only_an_admins_account_is_exempt_and_the_server_counts_no_failure,
);
