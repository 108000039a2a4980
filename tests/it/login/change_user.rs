//! COM_CHANGE_USER and COM_RESET_CONNECTION, which pools send between borrowers.

use mysql_async::ChangeUserOpts;

use super::*;

const KILLED: u16 = 1317;

async fn refusing_bi(db: &Db) -> Proxy {
    let proxy = db.proxy().start().await;
    let predicate = format!("user={} && sql like DO%", db.bi);
    proxy
        .wlm(&format!(
            "wlm add_rule name=no_bi action=kill predicate='{predicate}'"
        ))
        .await;
    proxy
}

async fn rules_follow_a_change_of_user(db: Db) {
    let proxy = refusing_bi(&db).await;
    for tls in [false, true] {
        let mut raw = login(&db.app, tls).at(&proxy).await;
        assert!(raw.query("DO 1").await[0].is_ok());

        assert!(
            login(&db.bi, tls)
                .change_user(&mut raw, &db.name)
                .await
                .is_ok()
        );
        assert_eq!(current_user(&mut raw).await, db.bi.name);
        assert_eq!(raw.query("DO 1").await[0].error().code, KILLED);

        assert!(
            login(&db.app, tls)
                .change_user(&mut raw, &db.name)
                .await
                .is_ok()
        );
        assert!(raw.query("DO 1").await[0].is_ok());
    }
}

async fn a_failed_change_of_user_changes_nobody(db: Db) {
    let proxy = refusing_bi(&db).await;
    let mut raw = proxy.raw(&db.bi).await;
    let wrong = Login::new(&User::new(&db.app.name, "wrong"));
    assert_eq!(
        wrong.change_user(&mut raw, &db.name).await.error().code,
        ACCESS_DENIED
    );
    match db.flavor {
        Flavor::MySql => assert_eq!(raw.until_closed().await, []),
        Flavor::MariaDb => {
            assert_eq!(current_user(&mut raw).await, db.bi.name);
            assert_eq!(raw.query("DO 1").await[0].error().code, KILLED);
        }
    }
}

async fn a_reset_and_a_change_of_user_forget_the_session(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().start().await;
    proxy
        .wlm(
            "wlm add_rule name=no_high action=kill predicate='query_priority=high && sql like DO%'",
        )
        .await;
    for change_user in [false, true] {
        let mut app = proxy.connect(&db.app).await;
        app.run("SET @kept = 1; PREPARE named FROM 'DO 1'; BEGIN; INSERT INTO t VALUES (1)")
            .await;
        app.run("SET SESSION query_priority = high").await;
        assert_eq!(app.error("EXECUTE named").await.code, KILLED);

        if change_user {
            app.change_user(ChangeUserOpts::new()).await.unwrap();
        } else {
            assert!(app.reset().await.unwrap());
        }
        assert_eq!(app.value("SELECT @kept").await, "NULL");
        assert_eq!(app.value("SELECT COUNT(*) FROM t").await, "0");
        assert_eq!(app.error("EXECUTE named").await.code, 1243);
        app.run("DO SLEEP(0)").await;
    }
}

on_each_server!(
    rules_follow_a_change_of_user,
    a_failed_change_of_user_changes_nobody,
    a_reset_and_a_change_of_user_forget_the_session,
);
