//! The server sees the proxy's address and identity, which must not become the client's.

use std::process::Command;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;

const TRUSTING: &str = "trusted_proxies = ['127.0.0.1']\n";

/// Logs in as a load balancer would for a client at 192.0.2.7.
async fn from_afar(proxy: &Proxy, user: &User) -> (Raw, Packet) {
    let mut socket = TcpStream::connect(proxy.address).await.unwrap();
    socket
        .write_all(b"PROXY TCP4 192.0.2.7 127.0.0.1 40000 3307\r\n")
        .await
        .unwrap();
    let mut raw = Raw::greeted(socket).await.unwrap();
    let last = Login::new(user)
        .with(Caps::CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS)
        .exchange(&mut raw, None)
        .await
        .pop()
        .unwrap();
    (raw, last)
}

async fn account(db: &Db, stem: &str, host: &str) -> User {
    let user = User::new(&db.unique(stem), "secret");
    db.run(&format!(
        "CREATE USER {user}@'{host}' IDENTIFIED BY 'secret'"
    ))
    .await;
    user
}

async fn a_remote_client_reaches_a_local_account_only_if_it_is_listed(db: Db) {
    let local = account(&db, "local", "127.0.0.1").await;
    let listed = account(&db, "listed", "127.0.0.1").await;
    let config = format!("{TRUSTING}proxied_accounts = ['{listed}@127.0.0.1']");
    let proxy = db.proxy().config(&config).start().await;

    let error = from_afar(&proxy, &local).await.1.error();
    assert!(error.message.contains("proxied_accounts"), "{error}");
    for user in [&listed, &db.app] {
        let (mut raw, last) = from_afar(&proxy, user).await;
        assert!(last.is_ok(), "{last:?}");
        assert_eq!(current_user(&mut raw).await, user.name);
    }
}

async fn a_server_that_takes_the_proxy_header_sees_the_real_client(flavor: Flavor) {
    let db = Db::private(flavor, &["--proxy-protocol-networks=127.0.0.1"]).await;
    let remote = account(&db, "remote", "192.0.2.7").await;
    let local = account(&db, "local", "127.0.0.1").await;
    let proxy = db
        .proxy()
        .config(&format!("{TRUSTING}send_proxy_header = true"))
        .start()
        .await;

    let (mut raw, _) = from_afar(&proxy, &remote).await;
    assert_eq!(
        raw.value("SELECT USER()").await,
        format!("{remote}@192.0.2.7")
    );
    assert!(from_afar(&proxy, &local).await.1.is_error());
}

async fn a_login_by_the_proxys_own_os_identity_is_not_handed_to_a_client(flavor: Flavor) {
    let os_user = run(Command::new("id").arg("-un"))
        .await
        .success()
        .trim()
        .to_owned();
    let db = match flavor {
        Flavor::MariaDb => Db::private(flavor, &[]).await,
        Flavor::MySql => Db::private(flavor, &["--plugin-load-add=auth_socket.so"]).await,
    };
    let plugin = if flavor == Flavor::MariaDb {
        "unix_socket"
    } else {
        "auth_socket"
    };
    let account = format!("'{os_user}'@localhost");
    db.run(&format!(
        "CREATE USER IF NOT EXISTS {account}; ALTER USER {account} IDENTIFIED WITH {plugin}; \
         GRANT ALL ON {}.* TO {account}",
        db.name
    ))
    .await;
    let socket = db.server.socket();
    let proxy = db
        .proxy()
        .backend_options(&format!("socket={}", socket.display()))
        .start()
        .await;

    for password in ["", "anything"] {
        let user = User::new(&os_user, password);
        Conn::new(db.direct().opts(&user).socket(socket.to_str()))
            .await
            .unwrap();
        refusal(&Login::new(&user), &proxy).await;

        let mut raw = proxy.raw(&db.app).await;
        assert!(
            Login::new(&user)
                .change_user(&mut raw, &db.name)
                .await
                .is_error()
        );
    }

    // MySQL cannot expire such an account.
    if flavor == Flavor::MariaDb {
        let either = "unix_socket OR mysql_native_password USING PASSWORD('old')";
        db.run(&format!(
            "ALTER USER {account} IDENTIFIED VIA {either} PASSWORD EXPIRE"
        ))
        .await;
        let login =
            Login::new(&User::new(&os_user, "")).with(Caps::CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS);
        let error = refusal(&login, &proxy).await;
        assert!(error.message.contains("OS identity"), "{error}");
    }
}

fn renewal(db: &Db) -> &'static str {
    match db.flavor {
        Flavor::MariaDb => "SET PASSWORD = PASSWORD('re,newed')",
        Flavor::MySql => "ALTER USER USER() IDENTIFIED BY 're,newed'",
    }
}

async fn an_expired_password_can_be_changed_from_afar_and_over_the_socket(db: Db) {
    let socket = format!("socket={}", db.server.socket().display());
    for (stem, options) in [("tcp", ""), ("socket", &socket)] {
        let proxy = db
            .proxy()
            .config(TRUSTING)
            .backend_options(options)
            .start()
            .await;
        for changes_user in [false, true] {
            let user = db
                .user_as(&format!("{stem}{changes_user}"), "BY '{}' PASSWORD EXPIRE")
                .await;
            let (mut raw, mut last) =
                from_afar(&proxy, if changes_user { &db.app } else { &user }).await;
            if changes_user {
                last = Login::new(&user).change_user(&mut raw, "").await;
            }
            assert!(last.is_ok(), "{stem}: {last:?}");
            assert_eq!(raw.query("SELECT 1").await[0].error().code, 1820);
            assert!(raw.command(&[0x0E]).await[0].is_ok());
            let renewed = raw.query(renewal(&db)).await;
            assert!(renewed[0].is_ok(), "{renewed:?}");
            assert_eq!(current_user(&mut raw).await, user.name);
            assert!(
                from_afar(&proxy, &User::new(&user.name, "re,newed"))
                    .await
                    .1
                    .is_ok()
            );
        }
    }
    let proxy = db.proxy().backend_options(&socket).start().await;
    let user = db.user_as("near", "BY '{}' PASSWORD EXPIRE").await;
    let login = Login::new(&user).with(Caps::CLIENT_CAN_HANDLE_EXPIRED_PASSWORDS);
    assert!(login.at(&proxy).await.query(renewal(&db)).await[0].is_ok());
}

async fn an_expired_password_is_no_way_into_a_local_account(db: Db) {
    let local = account(&db, "local", "127.0.0.1").await;
    let name = format!("{local}@'127.0.0.1'");
    db.run(&format!(
        "ALTER USER {name} PASSWORD EXPIRE; GRANT ALL ON {}.* TO {name}",
        db.name
    ))
    .await;
    let proxy = db.proxy().config(TRUSTING).start().await;
    let (mut raw, mut last) = from_afar(&proxy, &local).await;
    if last.is_ok() {
        assert_eq!(db.flavor, Flavor::MySql);
        let renew = renewal(&db);
        for sql in [
            format!("{renew}; CREATE TABLE {}.t (a INT)", db.name),
            format!("{renew}, {} IDENTIFIED BY 'taken'", db.app),
        ] {
            assert_eq!(raw.query(sql).await[0].error().code, 1820);
        }
        last = raw.query(renew).await.remove(0);
    }
    assert!(
        last.error().message.contains("proxied_accounts"),
        "{last:?}"
    );
    assert!(raw.until_closed().await.is_empty());
    assert!(db.rows("SHOW TABLES").await.is_empty());
}

async fn a_proxy_user_is_one_user_from_every_host_and_keeps_to_its_own_hosts(flavor: Flavor) {
    let db = Db::private(
        flavor,
        &["--check-proxy-users", "--sha256-password-proxy-users"],
    )
    .await;
    db.run(&format!(
        "CREATE USER anywhere IDENTIFIED WITH sha256_password, near@'127.0.0.1' IDENTIFIED WITH sha256_password;
         GRANT PROXY ON {} TO anywhere, near@'127.0.0.1'",
        db.app
    ))
    .await;
    let (anywhere, near) = (User::new("anywhere", ""), User::new("near", ""));
    let direct = db.proxy().start().await;
    let rule = format!(
        "wlm add_rule name=r action=kill predicate='user={}'",
        db.app
    );
    direct.wlm(&rule).await;
    assert_eq!(
        direct.raw(&anywhere).await.query("SELECT 1").await[0]
            .error()
            .code,
        1317
    );

    let balanced = db.proxy().config(TRUSTING).start().await;
    assert!(
        from_afar(&balanced, &db.admin)
            .await
            .0
            .query(&rule)
            .await
            .iter()
            .all(|it| !it.is_error())
    );
    let (mut raw, _) = from_afar(&balanced, &anywhere).await;
    assert_eq!(raw.query("SELECT 1").await[0].error().code, 1317);
    let error = from_afar(&balanced, &near).await.1.error();
    assert!(error.message.contains("'near@127.0.0.1'"), "{error}");
}

async fn a_proxy_header_may_be_split_anywhere(db: Db) {
    let proxy = db.proxy().config(TRUSTING).start().await;
    for header in [
        "PROXY TCP4 192.0.2.7 127.0.0.1 40000 3307\r\n",
        "PROXY TCP6 2001:db8::7 ::1 40000 3307\r\n",
    ] {
        let mut socket = TcpStream::connect(proxy.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        for byte in header.bytes() {
            // Nothing shows when the proxy has read a byte; a pause that is too short only joins two.
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            socket.write_all(&[byte]).await.unwrap();
        }
        Raw::greeted(socket).await.unwrap();
    }
}

on_mysql!(a_proxy_user_is_one_user_from_every_host_and_keeps_to_its_own_hosts);
on_each_server!(
    an_expired_password_can_be_changed_from_afar_and_over_the_socket,
    an_expired_password_is_no_way_into_a_local_account,
    a_proxy_header_may_be_split_anywhere,
    a_remote_client_reaches_a_local_account_only_if_it_is_listed,
    a_login_by_the_proxys_own_os_identity_is_not_handed_to_a_client,
);
on_mariadb!(a_server_that_takes_the_proxy_header_sees_the_real_client);
