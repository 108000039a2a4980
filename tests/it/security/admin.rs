//! Only an admin runs `wlm`.

use super::*;

const PAUSE: &str = "wlm pause";
const STATUS: &str = "wlm status";

async fn assert_no_admin(raw: &mut Raw) {
    assert_eq!(last_error(&raw.query(PAUSE).await).code, DENIED);
    let id = raw.prepare(PAUSE).await;
    let executed = raw.command(&raw.execute_payload(id, false, &[])).await;
    assert_eq!(last_error(&executed).code, DENIED);
}

async fn assert_admin(raw: &mut Raw) {
    assert!(!raw.query(STATUS).await.last().unwrap().is_error());
}

async fn assert_nothing_changed(proxy: &Proxy) {
    let events = proxy.console().await.rows("wlm list_event").await;
    assert!(events.iter().all(|event| event.get("undo").is_none()));
}

async fn no_form_of_statement_lets_another_user_run_wlm(db: Db) {
    let proxy = db.proxy().start().await;
    let mut raw = proxy.raw(&db.app).await;
    assert_no_admin(&mut raw).await;
    for (sql, code) in [
        ("wlm help; wlm pause", DENIED),
        ("/* x */ WLM PAUSE;", DENIED),
        ("wlm export", DENIED),
        ("wlm list_query", DENIED),
        ("wlm list_session", DENIED),
        ("wlm explain user=root SELECT 1", DENIED),
        ("SELECT 1; wlm pause", 1064),
        ("wlm help; SELECT 1; wlm pause", 1064),
        ("PREPARE s FROM 'wlm pause'; EXECUTE s", 1064),
        ("EXECUTE IMMEDIATE 'wlm pause'", 1064),
    ] {
        assert_eq!(last_error(&raw.query(sql).await).code, code, "{sql}");
    }
    assert_nothing_changed(&proxy).await;
    // The check above can fail.
    proxy.wlm(PAUSE).await;
    assert!(proxy.wlm("wlm list_event").await[0].get("undo").is_some());
}

async fn a_change_of_user_takes_the_right_away_and_a_failed_one_gives_none(db: Db) {
    let proxy = db.proxy().start().await;
    let mut raw = proxy.raw(&db.admin).await;
    assert_admin(&mut raw).await;
    let kept = raw.prepare(PAUSE).await;
    assert!(
        Login::new(&db.app)
            .change_user(&mut raw, &db.name)
            .await
            .is_ok()
    );
    assert!(raw.command(&raw.execute_payload(kept, false, &[])).await[0].is_error());
    assert_no_admin(&mut raw).await;

    let guess = Login::new(&User::new(&db.admin.name, "guess"));
    assert!(guess.change_user(&mut raw, &db.name).await.is_error());
    match db.flavor {
        Flavor::MariaDb => assert_no_admin(&mut raw).await,
        Flavor::MySql => {
            let _ = raw
                .try_write(&raw::frames(0, &raw.query_payload(PAUSE)))
                .await;
            assert!(raw.until_closed().await.iter().all(Packet::is_error));
        }
    }
    assert_nothing_changed(&proxy).await;

    let mut raw = proxy.raw(&db.app).await;
    assert!(
        Login::new(&db.admin)
            .change_user(&mut raw, &db.name)
            .await
            .is_ok()
    );
    assert_admin(&mut raw).await;
}

async fn an_anonymous_account_is_no_admin_under_an_admins_name(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        let name = &db.name;
        db.run(&format!(
            "CREATE USER ''@'%'; GRANT SELECT ON {name}.* TO ''@'%'"
        ))
        .await;
        let proxy = db.proxy().args(["--admin", "boss"]).start().await;
        let boss = Login::new(&User::new("boss", ""));

        let mut raw = boss.at(&proxy).await;
        assert_eq!(raw.value("SELECT USER()").await, "boss@127.0.0.1");
        // With these the question of who it is could come back empty.
        raw.query("SET sql_select_limit = 0, character_set_results = utf16")
            .await;
        assert_no_admin(&mut raw).await;

        let mut raw = proxy.raw(&db.admin).await;
        assert_admin(&mut raw).await;
        assert!(boss.change_user(&mut raw, name).await.is_ok());
        assert_no_admin(&mut raw).await;
        assert_nothing_changed(&proxy).await;
        db.run("DROP USER ''@'%'").await;
    })
    .await;
}

on_each_server!(
    no_form_of_statement_lets_another_user_run_wlm,
    a_change_of_user_takes_the_right_away_and_a_failed_one_gives_none,
    an_anonymous_account_is_no_admin_under_an_admins_name,
);
