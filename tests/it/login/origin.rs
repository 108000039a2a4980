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
}

on_each_server!(
    a_remote_client_reaches_a_local_account_only_if_it_is_listed,
    a_login_by_the_proxys_own_os_identity_is_not_handed_to_a_client,
);
on_mariadb!(a_server_that_takes_the_proxy_header_sees_the_real_client);
