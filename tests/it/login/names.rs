//! Rules and selectors see the user, the database and the server that are really there, whatever
//! the client types or the greeting shows.

use super::*;

const KILLED: u16 = 1317;
const INIT_DB: u8 = 0x02;

async fn kill(proxy: &Proxy, name: &str, predicate: &str) {
    proxy
        .wlm(&format!(
            "wlm add_rule name={name} action=kill predicate='{predicate}'"
        ))
        .await;
}

async fn is_killed(raw: &mut Raw, sql: impl AsRef<[u8]>) -> bool {
    let last = raw.query(sql).await.pop().unwrap();
    assert!(!last.is_error() || last.error().code == KILLED, "{last:?}");
    last.is_error()
}

/// Sends a login or a change of user for an account without a password.
async fn authenticate(raw: &mut Raw) {
    let mut packet = raw.receive().await;
    if packet.payload[0] == 0xFE {
        raw.send(&[]).await;
        packet = raw.receive().await;
    }
    assert!(packet.is_ok(), "{packet:?}");
}

async fn log_in_as(proxy: &Proxy, user: &[u8], database: &[u8], collation: u8) -> Raw {
    let mut raw = Raw::dial(proxy.address).await.unwrap();
    raw.capabilities = (Login::new(&User::new("", "")).capabilities | Caps::CLIENT_CONNECT_WITH_DB)
        - Caps::CLIENT_CONNECT_ATTRS;
    let flags = raw.capabilities.bits().to_le_bytes();
    let plugin = b"\0mysql_native_password\0";
    raw.send(
        &[
            &flags[..],
            &[0, 0, 0, 1, collation],
            &[0; 23],
            user,
            &[0, 0],
            database,
            plugin,
        ]
        .concat(),
    )
    .await;
    authenticate(&mut raw).await;
    raw
}

async fn a_name_that_the_server_cuts_is_judged_as_cut(db: Db) {
    let (user, other) = (db.unique("open"), db.unique("other"));
    db.run(&format!(
        "CREATE TABLE t (a INT); CREATE USER {user}, {other}; GRANT ALL ON {}.* TO {user}, {other}",
        db.name
    ))
    .await;
    let proxy = db.proxy().start().await;
    kill(&proxy, "by_table", &format!("table={}.t", db.name)).await;
    kill(&proxy, "by_user", &format!("user={user}")).await;
    let spoilt = |name: &str| [name.as_bytes(), b"\xffx"].concat();
    let (database, read) = (spoilt(&db.name), "SELECT * FROM t");
    let fresh = async || log_in_as(&proxy, other.as_bytes(), b"", 45).await;
    let change = async |user: &[u8], database: &[u8]| {
        let mut raw = fresh().await;
        let rest = b"\0\x2d\0mysql_native_password\0";
        raw.send_command(&[&[0x11], user, &[0, 0], database, rest].concat())
            .await;
        authenticate(&mut raw).await;
        raw
    };

    assert!(!is_killed(&mut fresh().await, "SELECT 1").await);
    assert!(
        is_killed(
            &mut log_in_as(&proxy, &spoilt(&user), b"", 45).await,
            "SELECT 1"
        )
        .await
    );
    assert!(is_killed(&mut change(&spoilt(&user), b"").await, "SELECT 1").await);
    assert!(
        is_killed(
            &mut log_in_as(&proxy, other.as_bytes(), &database, 45).await,
            read
        )
        .await
    );
    assert!(is_killed(&mut change(other.as_bytes(), &database).await, read).await);

    let using = [b"USE `", &database[..], b"`"].concat();
    let with_nul = [db.name.as_bytes(), b"\0x"].concat();
    for command in [
        [&[INIT_DB], &database[..]],
        [&[INIT_DB], &with_nul],
        [&[0x03], &using],
    ] {
        let mut raw = fresh().await;
        assert!(raw.command(&command.concat()).await[0].is_ok());
        assert!(is_killed(&mut raw, read).await, "{command:?}");
    }
    assert!(
        is_killed(
            &mut fresh().await,
            [&using[..], b"; ", read.as_bytes()].concat()
        )
        .await
    );
    let qualified = [b"SELECT * FROM `", &database[..], b"`.`t\xff`"].concat();
    assert!(is_killed(&mut fresh().await, qualified).await);
}

async fn a_name_in_another_character_set_is_judged_as_the_server_stores_it(db: Db) {
    const LATIN1: u8 = 8;
    let name = db.unique("café");
    let typed: Vec<u8> = name.chars().map(|c| c as u8).collect();
    db.run(&format!(
        "CREATE DATABASE `{name}`; CREATE USER `{name}`; GRANT ALL ON `{name}`.* TO `{name}`"
    ))
    .await;
    let proxy = db.proxy().start().await;
    kill(&proxy, "both", &format!("user={name} && database={name}")).await;
    assert!(
        is_killed(
            &mut log_in_as(&proxy, &typed, &typed, LATIN1).await,
            "SELECT 1"
        )
        .await
    );
    for command in [[&[INIT_DB], &typed[..], b""], [b"\x03USE `", &typed, b"`;"]] {
        let mut raw = log_in_as(&proxy, &typed, b"", LATIN1).await;
        assert!(!is_killed(&mut raw, "SELECT 1").await);
        assert!(raw.command(&command.concat()).await[0].is_ok());
        assert!(is_killed(&mut raw, "SELECT 1").await);
    }
}

/// With the control account, and with a wrong password for it, so that sessions must ask for themselves.
fn with_and_without_control(db: &Db) -> [Launch; 2] {
    let wrong = db.server.url(&User::new("wlm", "wrong"));
    [db.proxy(), db.proxy().backend(&wrong)]
}

async fn the_case_of_a_database_counts_only_where_the_server_minds_it(flavor: Flavor) {
    let db = Db::private(flavor, &["--lower-case-table-names=1"]).await;
    let upper = db.name.to_uppercase();
    let groups = format!(
        r#"{{"rootGroups": [{{"name": "${{DATABASE}}", "hardConcurrencyLimit": 1, "maxQueued": 0}},
                            {{"name": "rest", "hardConcurrencyLimit": 9, "maxQueued": 9}}],
            "selectors": [{{"database": "{}", "group": "${{DATABASE}}"}}, {{"group": "rest"}}]}}"#,
        db.name
    );
    for launch in with_and_without_control(&db) {
        let proxy = launch.groups(&groups).start().await;
        let mut gate = db.gate().await;
        let holder = proxy.connect(&db.bi).await.start(&gate.sql());
        gate.reached_by(1).await;
        let at = |database: Option<&str>| Endpoint {
            address: proxy.address,
            database: database.map(String::from),
        };
        let work = "SELECT SLEEP(0)";
        let is_full = async |raw: &mut Raw, sql: &str| {
            let last = raw.query(sql).await.pop().unwrap();
            last.is_error() && last.error().code == 1226
        };
        assert!(is_full(&mut at(Some(&upper)).raw(&db.app).await, work).await);
        let mut raw = at(None).raw(&db.app).await;
        assert!(!is_full(&mut raw, work).await);
        assert!(is_full(&mut raw, &format!("USE {upper}; {work}")).await);
        for command in [format!("\x02{upper}"), format!("\x03USE {upper}")] {
            let mut raw = at(None).raw(&db.app).await;
            assert!(raw.command(command.as_bytes()).await[0].is_ok());
            assert!(is_full(&mut raw, work).await);
        }
        gate.open().await;
        drop(holder);
    }
}

async fn mariadb_is_known_under_a_false_version(flavor: Flavor) {
    let db = Db::private(flavor, &["--version=8.0.36"]).await;
    db.run("CREATE TABLE t (a INT)").await;
    for launch in with_and_without_control(&db) {
        let proxy = launch.start().await;
        kill(&proxy, "no_t", "table=t").await;
        let (mut direct, mut raw) = (db.direct().raw(&db.app).await, proxy.raw(&db.app).await);
        let mut outcomes = Vec::new();
        for marker in [
            "M!", "!50600", "!80000", "!100500", "!990000", "M!80037", "M!100500", "M!990000",
        ] {
            let sql = format!("SELECT COUNT(*) /*{marker} FROM t */");
            let is_run = direct.value(&sql).await == "0";
            assert_eq!(is_killed(&mut raw, sql).await, is_run, "{marker}");
            outcomes.push(is_run);
        }
        assert!(outcomes.contains(&true) && outcomes.contains(&false));
    }

    let groups = r#"{"rootGroups": [{"name": "g", "hardConcurrencyLimit": 1, "maxQueued": 0,
        "maxExecutionTime": "100ms", "softMemoryLimit": "1GB"}], "selectors": [{"group": "g"}]}"#;
    let proxy = db.proxy().groups(groups).start().await;
    let error = proxy
        .connect(&db.app)
        .await
        .error("SELECT SLEEP(600)")
        .await;
    assert!(error.message.contains("max_execution_time"), "{error}");
}

async fn set_session_authorization_is_refused_with_the_reason(db: Db) {
    let proxy = db.proxy().start().await;
    let mut app = proxy.connect(&db.app).await;
    for sql in [
        "SET SESSION AUTHORIZATION bob@localhost",
        "DO 1; set /* as */ session authorization 'bob'",
        "SET @a = 1, SESSION AUTHORIZATION bob",
        "SET STATEMENT max_statement_time = 1 FOR SET SESSION AUTHORIZATION bob",
    ] {
        let error = app.error(sql).await;
        assert!(
            error.message.contains("send a change of user"),
            "{sql}: {error}"
        );
    }
    app.run("SET @authorization = 1").await;
    assert_eq!(app.error("SET SESSION authorization = 1").await.code, 1193);
}

on_mysql!(a_name_that_the_server_cuts_is_judged_as_cut);
on_each_server!(a_name_in_another_character_set_is_judged_as_the_server_stores_it);
on_mariadb!(
    the_case_of_a_database_counts_only_where_the_server_minds_it,
    mariadb_is_known_under_a_false_version,
    set_session_authorization_is_refused_with_the_reason,
);
