//! Each password plugin, with each leg plain or secure.

use std::path::Path;

use super::*;

/// Longer than the 20-byte nonce that masks it on its way through RSA.
const LONG_PASSWORD: &str = "a-password-that-is-longer-than-the-nonce";

/// A proxy for each kind of server leg: plain, TLS and a Unix socket.
async fn proxies(db: &Db) -> [Proxy; 3] {
    let socket = format!("socket={}", db.server.socket().display());
    let start = |options| db.proxy().backend_options(options).start();
    tokio::join!(
        start("ssl-mode=disabled"),
        start("ssl-mode=required"),
        start(&socket)
    )
    .into()
}

/// Setting a password also takes the account out of the server's SHA-2 cache.
async fn cold_user(db: &Db, plugin: &str) -> User {
    let user = User::new(&db.app.name, LONG_PASSWORD);
    db.run(&format!(
        "ALTER USER {user} IDENTIFIED WITH {plugin} BY '{LONG_PASSWORD}'"
    ))
    .await;
    user
}

/// Logs in, and says whether the server asked for the whole password.
async fn needs_full_login(login: &Login, endpoint: &Endpoint) -> bool {
    let mut raw = Raw::dial(endpoint.address).await.unwrap();
    let received = login.exchange(&mut raw, None).await;
    assert!(received.last().unwrap().is_ok(), "{login:?}: {received:?}");
    assert_eq!(current_user(&mut raw).await, login.user.name);
    received.iter().any(|packet| packet.payload == [1, 4])
}

async fn a_native_password_works_on_any_legs(db: Db) {
    let user = db.app.clone();
    let wrong = User::new(&user.name, "wrong");
    for proxy in proxies(&db).await {
        for tls in [false, true] {
            // One of the two first answers is of the wrong plugin, so the server switches.
            for plugin in ["mysql_native_password", "caching_sha2_password"].map(Some) {
                let mut raw = Login {
                    plugin,
                    ..login(&user, tls)
                }
                .at(&proxy)
                .await;
                assert_eq!(current_user(&mut raw).await, user.name);
            }
            assert_eq!(
                refusal(&login(&wrong, tls), &proxy).await.code,
                ACCESS_DENIED
            );
        }
    }
}

async fn an_empty_password_works_on_any_legs(db: Db) {
    let user = User::new(&db.unique("open"), "");
    db.create_user(&user).await;
    for proxy in proxies(&db).await {
        for tls in [false, true] {
            assert_eq!(
                current_user(&mut login(&user, tls).at(&proxy).await).await,
                user.name
            );
        }
    }
}

async fn caching_sha2_works_cold_and_warm_on_any_legs(db: Db) {
    for proxy in proxies(&db).await {
        for tls in [false, true] {
            // After a switch of plugin, the password is masked with the switch's nonce.
            for plugin in [None, Some("mysql_native_password")] {
                let login = Login {
                    plugin,
                    ..login(&cold_user(&db, "caching_sha2_password").await, tls)
                };
                assert!(needs_full_login(&login, &proxy).await);
                assert!(!needs_full_login(&login, &proxy).await);
            }
            let wrong = login(&User::new(&db.app.name, "wrong"), tls);
            assert_eq!(refusal(&wrong, &proxy).await.code, ACCESS_DENIED);
        }
    }
}

async fn sha256_password_works_on_any_legs(db: Db) {
    let user = cold_user(&db, "sha256_password").await;
    for proxy in proxies(&db).await {
        for tls in [false, true] {
            for plugin in [None, Some("sha256_password")] {
                let mut raw = Login {
                    plugin,
                    ..login(&user, tls)
                }
                .at(&proxy)
                .await;
                assert_eq!(current_user(&mut raw).await, user.name);
            }
        }
    }
}

async fn a_cold_change_of_user_works_on_any_legs(db: Db) {
    for proxy in proxies(&db).await {
        for tls in [false, true] {
            let user = cold_user(&db, "caching_sha2_password").await;
            let mut raw = login(&db.bi, tls).at(&proxy).await;
            let last = login(&user, tls).change_user(&mut raw, &db.name).await;
            assert!(last.is_ok(), "{last:?}");
            assert_eq!(current_user(&mut raw).await, user.name);
        }
    }
}

async fn the_mysql_cli_logs_in_cold_on_any_legs(db: Db) {
    for proxy in proxies(&db).await {
        for mode in ["--ssl-mode=DISABLED", "--ssl-mode=REQUIRED"] {
            let user = cold_user(&db, "caching_sha2_password").await;
            let args = [mode, "--get-server-public-key", "-N", "-e", "SELECT 7"];
            assert_eq!(
                run(proxy.cli(db.flavor, &user).args(args)).await.success(),
                "7\n"
            );
        }
    }
}

async fn a_password_sent_inside_tls_never_crosses_a_plain_server_leg(db: Db) {
    let tap = Tap::before(&db.server).await;
    let key = db.server.data_dir().join("public_key.pem");
    let pinned = format!("ssl-mode=disabled&server-public-key-path={}", key.display());
    for (options, fetches_key) in [("ssl-mode=disabled", true), (&pinned, false)] {
        let proxy = db
            .proxy()
            .backend(&tap.url)
            .backend_options(options)
            .start()
            .await;
        for plugin in ["caching_sha2_password", "sha256_password"] {
            let raw = login(&cold_user(&db, plugin).await, true).at(&proxy).await;
            let traffic = tap.traffic(raw.id());
            assert!(traffic.sent(db.app.name.as_bytes()), "the leg is not plain");
            assert!(!traffic.sent(LONG_PASSWORD.as_bytes()));
            let key = memchr::memmem::find(&traffic.from_server, b"PUBLIC KEY");
            assert_eq!(key.is_some(), fetches_key, "{plugin}, {options}");
        }
    }
}

async fn ed25519_works_on_any_legs(db: Db) {
    let plugin = Path::new(&db.value("SELECT @@plugin_dir").await).join("auth_ed25519.so");
    if !plugin.exists() {
        return skip_without("MariaDB's auth_ed25519 plugin");
    }
    let user = db.user_as("ed", "VIA ed25519 USING PASSWORD('{}')").await;
    for proxy in proxies(&db).await {
        for opts in [proxy.opts(&user), proxy.tls_opts(&user)] {
            let mut conn = Conn::new(opts.clone()).await.unwrap();
            assert_eq!(
                conn.value("SELECT CURRENT_USER()").await,
                format!("{user}@%")
            );
            let wrong = Conn::new(opts.pass(Some("wrong"))).await.unwrap_err();
            assert_eq!(server_error(wrong).code, ACCESS_DENIED);
        }
    }
}

on_each_server!(an_empty_password_works_on_any_legs);
// MySQL 9 has no native passwords.
on_mariadb!(
    a_native_password_works_on_any_legs,
    ed25519_works_on_any_legs
);
on_mysql!(
    caching_sha2_works_cold_and_warm_on_any_legs,
    sha256_password_works_on_any_legs,
    a_cold_change_of_user_works_on_any_legs,
    the_mysql_cli_logs_in_cold_on_any_legs,
    a_password_sent_inside_tls_never_crosses_a_plain_server_leg,
);
