//! The greeting, and the capabilities that both ends agree on.

use super::*;
use crate::support::raw::Greeting;

const COMPRESSION: Caps = Caps::CLIENT_COMPRESS.union(Caps::CLIENT_ZSTD_COMPRESSION_ALGORITHM);
const UNOFFERED: Caps = COMPRESSION.union(Caps::CLIENT_OPTIONAL_RESULTSET_METADATA);

async fn the_greeting_is_the_servers_own_less_what_the_proxy_cannot_follow(db: Db) {
    let tap = Tap::before(&db.server).await;
    let proxy = db.proxy().backend(&tap.url).start().await;
    let mut raw = proxy.raw(&db.app).await;

    let payload = tap.traffic(raw.id()).from_server[4..].to_vec();
    let server = Greeting::parse(&Packet {
        sequence: 0,
        payload,
    });
    assert_eq!(
        raw.greeting,
        Greeting {
            offered: raw.greeting.offered,
            ..server.clone()
        }
    );
    assert_eq!(
        raw.value("SELECT CONNECTION_ID()").await,
        server.id.to_string()
    );

    let offers = raw.greeting.offers();
    assert!(server.offers().contains(offers));
    assert!(!offers.intersects(UNOFFERED), "{offers:?}");
    let wanted = Login::new(&db.app).capabilities
        | Caps::CLIENT_DEPRECATE_EOF
        | Caps::CLIENT_SESSION_TRACK
        | Caps::CLIENT_QUERY_ATTRIBUTES
        | Caps::CLIENT_FOUND_ROWS
        | Caps::CLIENT_SSL;
    assert_eq!(offers & wanted, server.offers() & wanted);
}

async fn capabilities_that_were_not_offered_do_not_reach_the_server(db: Db) {
    let proxy = db.proxy().start().await;
    let offers = proxy.raw(&db.app).await.greeting.offers();
    let unoffered = (UNOFFERED | Caps::CLIENT_QUERY_ATTRIBUTES) - offers - Caps::CLIENT_COMPRESS;
    for tls in [false, true] {
        let mut raw = Login {
            unoffered,
            ..login(&db.app, tls)
        }
        .at(&proxy)
        .await;
        assert_eq!(raw.value("SELECT 'readable'").await, "readable");
    }
}

async fn clients_that_want_compression_go_without(db: Db) {
    let proxy = db.proxy().start().await;
    let sql = "SELECT REPEAT('a', 100000)";
    let opts = proxy
        .opts(&db.app)
        .compression(mysql_async::Compression::default());
    assert_eq!(
        Conn::new(opts).await.unwrap().value(sql).await.len(),
        100_000
    );
    for flavor in Flavor::installed() {
        let flag = match flavor {
            Flavor::MariaDb => "--compress",
            Flavor::MySql => "--compression-algorithms=zstd,zlib,uncompressed",
        };
        let output = run(proxy.cli(flavor, &db.app).args([flag, "-N", "-e", sql])).await;
        assert_eq!(output.success().trim().len(), 100_000);
    }
}

/// As the pure Python Connector/Python does, which then compresses whatever was agreed.
async fn a_client_that_insists_on_compression_is_told_why_it_cannot_log_in(db: Db) {
    let proxy = db.proxy().start().await;
    for tls in [false, true] {
        let login = Login {
            unoffered: Caps::CLIENT_COMPRESS,
            ..login(&db.app, tls)
        };
        let error = refusal(&login, &proxy).await;
        assert!(error.message.contains("compress option"), "{error}");
    }
}

async fn behaviour_flags_reach_the_server(db: Db) {
    db.run("CREATE TABLE t AS SELECT 1 AS a").await;
    let proxy = db.proxy().start().await;

    for (flag, rows) in [(Caps::empty(), 0), (Caps::CLIENT_FOUND_ROWS, 1)] {
        let mut raw = Login::new(&db.app).with(flag).at(&proxy).await;
        assert_eq!(
            raw.query("UPDATE t SET a = 1").await[0].affected_rows(),
            rows
        );
    }
    let mut raw = Login::new(&db.app)
        .with(Caps::CLIENT_IGNORE_SPACE)
        .at(&proxy)
        .await;
    assert!(
        raw.value("SELECT @@sql_mode")
            .await
            .contains("IGNORE_SPACE")
    );

    let single = Login::new(&db.app).without(Caps::CLIENT_MULTI_STATEMENTS);
    assert_eq!(
        single.at(&proxy).await.query("DO 1; DO 2").await[0]
            .error()
            .code,
        1064
    );

    let mut raw = Login {
        collation: 8,
        ..Login::new(&db.app)
    }
    .at(&proxy)
    .await;
    assert_eq!(raw.value("SELECT @@character_set_client").await, "latin1");
}

async fn connection_attributes_reach_the_server(db: Db) {
    let proxy = db.proxy().start().await;
    let value = "v".repeat(300);
    let attributes = vec![
        ("program_name".into(), "reports".into()),
        ("long".into(), value.clone()),
    ];
    let raw = Login {
        attributes,
        ..Login::new(&db.app)
    }
    .at(&proxy)
    .await;

    let sql = "SELECT * FROM performance_schema.session_connect_attrs WHERE processlist_id =";
    let rows = db
        .rows(&format!("{sql} {} ORDER BY ordinal_position", raw.id()))
        .await;
    assert_eq!(rows.column("attr_value"), ["reports", &value]);
}

async fn a_client_from_before_login_plugins_logs_in(db: Db) {
    let proxy = db.proxy().start().await;
    let old = Login::new(&db.app).without(Caps::CLIENT_PLUGIN_AUTH | Caps::CLIENT_CONNECT_ATTRS);
    assert_eq!(current_user(&mut old.at(&proxy).await).await, db.app.name);
}

/// The server counts broken-off handshakes against the host, and in the end blocks it.
async fn a_handshake_that_the_client_abandons_is_finished_with_the_server(db: Db) {
    let tap = Tap::before(&db.server).await;
    let proxy = db.proxy().backend(&tap.url).start().await;
    let probe = Raw::dial(proxy.address).await.unwrap();
    let (id, greeting) = (probe.id(), tap.traffic(probe.id()).from_server.len());
    drop(probe);

    eventually("the server to drop the connection", async || {
        let traffic = tap.traffic(id);
        traffic.from_server.len() > greeting && !db.is_connected(id).await
    })
    .await;
    let verdict = &tap.traffic(id).from_server[greeting..];
    assert!(
        memchr::memmem::find(verdict, b"Access denied").is_some(),
        "{}",
        verdict.escape_ascii()
    );
}

async fn a_refusal_at_login_is_the_servers_own(db: Db) {
    let proxy = db.proxy().start().await;
    let locked = db.user_as("locked", "BY '{}' ACCOUNT LOCK").await;
    let cases = [
        (&User::new(&db.app.name, "wrong"), &*db.name),
        (&db.app, "mysql"),
        (&locked, &db.name),
    ];
    for (user, database) in cases {
        let at = |address| Endpoint {
            address,
            database: Some(database.into()),
        };
        let direct = refusal(&Login::new(user), &at(db.server.address)).await;
        assert_eq!(refusal(&Login::new(user), &at(proxy.address)).await, direct);
    }
}

async fn a_user_whose_password_has_expired_can_set_a_new_one(db: Db) {
    let proxy = db.proxy().start().await;
    let user = db.user_as("expired", "BY '{}' PASSWORD EXPIRE").await;
    let login = Login::new(&user).with(Caps::CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS);
    let mut raw = login.at(&proxy).await;
    assert_eq!(raw.query("DO 1").await[0].error().code, 1820);
    let renew = match db.flavor {
        Flavor::MariaDb => "SET PASSWORD = PASSWORD('renewed')",
        Flavor::MySql => "SET PASSWORD = 'renewed'",
    };
    assert!(raw.query(renew).await[0].is_ok());
    proxy.connect(&User::new(&user.name, "renewed")).await;
}

on_each_server!(
    the_greeting_is_the_servers_own_less_what_the_proxy_cannot_follow,
    capabilities_that_were_not_offered_do_not_reach_the_server,
    clients_that_want_compression_go_without,
    a_client_that_insists_on_compression_is_told_why_it_cannot_log_in,
    behaviour_flags_reach_the_server,
    a_handshake_that_the_client_abandons_is_finished_with_the_server,
    a_refusal_at_login_is_the_servers_own,
    a_user_whose_password_has_expired_can_set_a_new_one,
);
on_mariadb!(a_client_from_before_login_plugins_logs_in);
on_mysql!(connection_attributes_reach_the_server);
