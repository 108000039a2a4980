//! Literals and passwords stay out of everything that the proxy keeps or shows.

use std::fs;

use super::*;

/// Every secret below holds one of these. The accounts' own passwords hold the second.
const MARKS: [&str; 3] = ["hush", "secret", "7355608"];

#[track_caller]
fn assert_clean(place: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).to_lowercase();
    for mark in MARKS {
        let before = text.split_once(mark).map(|(before, _)| before);
        let line = before.map(|before| before.rsplit('\n').next());
        assert_eq!(line, None, "{place} shows '{mark}'");
    }
}

async fn send_secrets(db: &Db, raw: &mut Raw) {
    let user = db.unique("made");
    for sql in [
        "SELECT a FROM witness WHERE a IN ('hush', \"hush\", 7355608, 1.7355608e3, 0x73556080)",
        "INSERT INTO witness VALUES (_utf8mb4'hush'), (N'it''s \\' hush') /* hush */ -- hush",
        "SELECT /*+ hush */ 1 /*!50000 , 'hush' */ FROM witness # hush",
        "SELECT 'hush' FROM refused",
        "SELECT SLEEP(600), 'hush' AS cancelled",
        "SELECT 'unfinished hush",
        "SELECT 'unfinished' FROM hush'",
        "INSERT INTO witness VALUES ('Ann O'Hush of Hush'), ('Bo D'Hush')",
        "INSERT INTO refused VALUES ('Ann O'Hush of Hush'), ('Bo D'Hush')",
        "INSERT INTO witness VALUES ('it's from hush and that's that')",
        "SELECT a FROM witness WHERE a = hush@hush.example",
        "SELECT a FROM witness WHERE a ILIKE hush",
        "DO 1; SELECT a FROM witness WHERE a = hush hush; SELECT hush",
        "PREPARE s FROM 'SELECT 1 FROM witness WHERE a = hush hush'; EXECUTE s",
        "EXECUTE IMMEDIATE 'SELECT 1 FROM witness WHERE a = hush hush'",
        "SET @a = 'hush', @b = 7355608",
        "SET query_priority = 'hush'",
        "PREPARE s FROM 'SELECT ''hush'' FROM witness'; EXECUTE s",
        "EXECUTE IMMEDIATE 'SELECT ''hush'', ? FROM witness' USING 'hush'",
        &format!("CREATE USER {user} IDENTIFIED BY 'hush'"),
        &format!("ALTER USER {user} IDENTIFIED BY hush"),
        "SET PASSWORD FOR nobody = 'hush'",
        "wlm calc_pattern_hash SELECT 'hush'",
        "wlm explain SELECT 'hush' FROM witness",
    ] {
        raw.query(sql).await;
    }
    let id = raw.prepare("SELECT ?, 'hush' FROM witness").await;
    raw.command(&raw.execute_payload(id, false, &[Some(b"hush")]))
        .await;
    raw.command(b"\x16SELECT hush hush hush").await;
    raw.command(b"\x7fhush").await;
}

async fn no_literal_or_password_is_logged_counted_drawn_or_stored(db: Db) {
    db.run("CREATE TABLE witness (a TEXT)").await;
    let proxy = db
        .proxy()
        .http()
        .config("log_level = 'trace'")
        .start()
        .await;
    proxy
        .wlm(
            "wlm add_rule name=all action=log predicate='sql like %';
             wlm add_rule name=refuse action=kill predicate='table=refused';
             wlm add_rule name=cancel action=kill
                 predicate='pattern like %cancelled% && query_execution_time>200'",
        )
        .await;
    let plain = Login::new(&db.app).with(raw::Caps::CLIENT_MULTI_STATEMENTS);
    for login in [plain.clone(), plain.with(raw::Caps::CLIENT_SSL)] {
        let mut raw = login.at(&proxy).await;
        send_secrets(&db, &mut raw).await;
        let user = User::new(&db.app.name, "hush");
        let wrong = Login { user, ..login };
        assert!(wrong.try_at(&proxy).await.is_err());
        assert!(wrong.change_user(&mut raw, &db.name).await.is_error());
    }
    let mut gate = db.gate().await;
    let live = proxy.connect(&db.app).await;
    let live = live.start(&format!("{}, 'hush' AS living", gate.sql()));
    gate.reached_by(1).await;

    let state = eventually_some("the dashboard to show the live statement", async || {
        Some(proxy.get("/state.json").await.body).filter(|body| body.contains("living"))
    });
    assert_clean("the dashboard", state.await.as_bytes());
    for path in ["/", "/metrics", "/readyz"] {
        assert_clean(path, proxy.get(path).await.body.as_bytes());
    }
    for verb in ["list_pattern", "list_event", "status", "export"] {
        let rows = proxy.wlm(&format!("wlm {verb}")).await;
        assert_clean(verb, format!("{rows:#?}").as_bytes());
    }
    let listed = format!("{:#?}", proxy.wlm("wlm list_pattern").await);
    assert!(
        listed.contains("SELECT _ FROM _ WHERE _ = _ @_"),
        "{listed}"
    );
    gate.open().await;
    live.rows().await;

    proxy.stop().await;
    assert!(proxy.log().contains("DEBUG"));
    assert_clean("the log", proxy.log().as_bytes());
    let files = fs::read_dir(proxy.data_dir()).unwrap();
    let stored = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
    let stored = stored.collect::<Vec<_>>().concat();
    assert!(memchr::memmem::find(&stored, b"witness").is_some());
    assert_clean("the data directory", &stored);
}

on_each_server!(no_literal_or_password_is_logged_counted_drawn_or_stored);
