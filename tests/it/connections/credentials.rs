//! The secrets that sharing learns are tried once, and go nowhere.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use futures_util::future::join_all;

use super::*;

async fn failed_logins(db: &Db) -> i64 {
    db.rows("SHOW GLOBAL STATUS LIKE 'Aborted_connects'").await[0].number("Value")
}

async fn a_password_change_under_parked_sessions_causes_one_failed_login(flavor: Flavor) {
    on_server_of(MAX_CONNECTIONS, flavor, async |db| {
        let proxy = always_parking(db).start().await;
        let mut observer = Observer::of(&proxy).await;
        let mut sessions = Vec::new();
        for _ in 0..60 {
            sessions.push(proxy.connect(&db.app).await);
        }
        let mut writer = proxy.connect(&db.app).await;
        writer.run("BEGIN; INSERT INTO t VALUES (8)").await;
        observer.sees("parked_sessions", 60).await;
        // The connections that they have left would need no login.
        let writers = observer
            .cell("list_session", writer.id(), "server_thread")
            .await;
        for thread in threads_of(db, &db.app).await {
            if Some(&thread) != writers.as_ref() {
                let _ = db.root().await.try_rows(&format!("KILL {thread}")).await;
            }
        }
        eventually("them to close", async || {
            threads_of(db, &db.app).await.len() == 1
        })
        .await;
        // For a second after a login has been accepted, the proxy dials for several sessions at once.
        await_rest(db, &db.app).await;
        db.run(&format!("ALTER USER '{}' IDENTIFIED BY 'another'", db.app))
            .await;
        let before = failed_logins(db).await;

        let mut pinging = sessions.pop().unwrap();
        for error in join_all(sessions.iter_mut().map(|it| it.error(READ))).await {
            assert_error(&error, 1152, "the server no longer accepts");
        }
        assert!(pinging.ping().await.is_err());
        eventually("the failure to be counted", async || {
            failed_logins(db).await > before
        })
        .await;
        assert_eq!(failed_logins(db).await, before + 1);

        // A session that has its connection goes on, as it would without the proxy.
        writer.run("COMMIT").await;
        assert_eq!(writer.value("SELECT COUNT(*) FROM t").await, "2");
        let mut newcomer = proxy.connect(&User::new(&db.app.name, "another")).await;
        observer.sees_parked(newcomer.id()).await;
        assert_eq!(newcomer.value("SELECT COUNT(*) FROM t").await, "2");
    })
    .await;
}

async fn a_wrong_password_neither_gets_in_nor_spoils_the_learnt_one(db: Db) {
    create_table(&db).await;
    let proxy = sharing_at_most(&db, 1).start().await;
    let mut sessions = numbered_sessions(&proxy, &db.app, 2).await;
    let wrong = User::new(&db.app.name, "wrong");
    for opts in [proxy.opts(&wrong), proxy.tls_opts(&wrong)] {
        assert_eq!(server_error(Conn::new(opts).await.unwrap_err()).code, 1045);
    }
    assert_numbered(&mut sessions).await;
}

async fn secrets_reach_no_log_file_or_core_dump(db: Db) {
    create_table(&db).await;
    let launch = always_parking(&db).args(["--log-level", "trace"]);
    let proxy = launch.under(["prlimit", "--core=1000000:"]).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut shown = String::new();
    for opts in [proxy.opts(&db.app), proxy.tls_opts(&db.bi)] {
        let mut session = Conn::new(opts).await.unwrap();
        observer.sees_parked(session.id()).await;
        assert_eq!(session.value(READ).await, "7");
        observer.sees_parked(session.id()).await;
        for verb in ["list_session", "list_event", "status"] {
            shown += &format!("{:?}", observer.0.rows(&format!("wlm {verb}")).await);
        }
    }
    let limits = fs::read_to_string(format!("/proc/{}/limits", proxy.pid())).unwrap();
    let core = limits.split_once("Max core file size").unwrap().1;
    assert_eq!(Vec::from_iter(core.split_whitespace().take(2)), ["0", "0"]);
    proxy.signal("ABRT");
    assert!(!proxy.exited().await.status.core_dumped());

    let files = fs::read_dir(proxy.data_dir())
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut places = Vec::from_iter(
        files
            .filter(|it| it.is_file())
            .map(|it| fs::read(it).unwrap()),
    );
    assert!(!places.is_empty());
    places.extend([proxy.log().into_bytes(), shown.into_bytes()]);
    for user in [&db.app, &db.bi] {
        let password = user.password.as_bytes();
        let sha1 = |it: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, it).as_ref().to_vec();
        for secret in [password.to_vec(), sha1(password), sha1(&sha1(password))] {
            let debug = format!("{secret:?}").trim_matches(['[', ']']).to_owned();
            let spelt = [hex::encode(&secret), hex::encode_upper(&secret), debug];
            for form in spelt.map(String::into_bytes).into_iter().chain([secret]) {
                let holds = |place: &Vec<u8>| place.windows(form.len()).any(|it| it == form);
                assert!(!places.iter().any(holds), "{}", form.escape_ascii());
            }
        }
    }
}

async fn a_reload_turns_sharing_on_for_new_sessions(db: Db) {
    create_table(&db).await;
    let proxy = db.proxy().config("").start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut older = numbered_sessions(&proxy, &db.bi, 1).await;
    proxy.write_config("share_connections = true\nserver_connections = 3");
    observer.0.run("wlm reload").await;

    let mut newer = numbered_sessions(&proxy, &db.app, 8).await;
    assert_numbered(&mut newer).await;
    assert_numbered(&mut older).await;
    assert!(observer.status("own_server_connections").await <= 3);
    let reason = observer.cell("list_session", older[0].id(), "pinned").await;
    assert_eq!(
        reason.unwrap(),
        "it logged in while connections were not shared"
    );
    let mut killer = proxy.connect(&db.bi).await;
    killer.run(&format!("KILL {}", older[0].id())).await;
    assert!(is_closed(&mut older[0]).await);
}

async fn a_session_that_has_moved_can_change_its_user(db: Db) {
    let proxy = always_parking(&db).start().await;
    let mut observer = Observer::of(&proxy).await;
    // On MySQL this driver keeps the key that it got at its login.
    let mut conn = proxy.connect(&db.app).await;
    observer.sees_parked(conn.id()).await;
    let to_bi = mysql_async::ChangeUserOpts::new()
        .with_user(Some(db.bi.name.clone()))
        .with_pass(Some(db.bi.password.clone()));
    conn.change_user(to_bi).await.unwrap();

    let mut raw = proxy.raw(&db.app).await;
    let wrong = User::new(&db.bi.name, "wrong");
    for (user, is_let_in) in [(&db.app, true), (&db.bi, true), (&wrong, false)] {
        observer.sees_parked(raw.id()).await;
        let mut login = raw::Login::new(user);
        login.keeps_nonce = true;
        let verdict = login.change_user(&mut raw, &db.name).await;
        assert_eq!(verdict.is_ok(), is_let_in, "{verdict:?}");
    }
}

on_each_server!(
    a_session_that_has_moved_can_change_its_user,
    a_password_change_under_parked_sessions_causes_one_failed_login,
    a_wrong_password_neither_gets_in_nor_spoils_the_learnt_one,
    secrets_reach_no_log_file_or_core_dump,
    a_reload_turns_sharing_on_for_new_sessions,
);
