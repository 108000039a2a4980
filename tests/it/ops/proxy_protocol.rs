//! The PROXY protocol, from a load balancer and to the server.

use std::net::SocketAddr;

use ppp::v2;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

on_mariadb!(
    rules_and_the_server_see_the_address_that_a_listed_balancer_gives,
    a_header_from_elsewhere_or_a_listed_peer_without_one_gets_no_session,
);

fn version_1(client: &str) -> Vec<u8> {
    format!("PROXY TCP4 {client} 192.0.2.1 50000 3307\r\n").into()
}

fn version_2(client: &str) -> Vec<u8> {
    let ends: (SocketAddr, SocketAddr) = (
        client.parse().unwrap(),
        "[2001:db8::1]:3307".parse().unwrap(),
    );
    let command = v2::Version::Two | v2::Command::Proxy;
    v2::Builder::with_addresses(command, v2::Protocol::Stream, ends)
        .build()
        .unwrap()
}

/// Relays one connection to the proxy, after `header`.
async fn balancer(proxy: &Proxy, header: Vec<u8>) -> Endpoint {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, target) = (listener.local_addr().unwrap(), proxy.address);
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await?;
        let mut proxy = TcpStream::connect(target).await?;
        proxy.write_all(&header).await?;
        copy_bidirectional(&mut client, &mut proxy).await
    });
    Endpoint {
        address,
        database: None,
    }
}

async fn rules_and_the_server_see_the_address_that_a_listed_balancer_gives(flavor: Flavor) {
    let db = Db::private(flavor, &["--proxy-protocol-networks=127.0.0.1"]).await;
    let proxy = db
        .proxy()
        .config("trusted_proxies = ['127.0.0.1']\nsend_proxy_header = true")
        .start()
        .await;
    proxy.logged("control connection is up").await;
    let rule = "wlm add_rule name=far action=kill predicate='source_ip in 198.51.100.0/24'";
    proxy.console().await.run(rule).await;

    for (header, host) in [
        (version_1("192.0.2.7"), "192.0.2.7"),
        (version_2("[2001:db8::7]:50000"), "2001:db8::7"),
    ] {
        let mut conn = balancer(&proxy, header).await.connect(&db.app).await;
        assert_eq!(
            conn.value("SELECT USER()").await,
            format!("{}@{host}", db.app)
        );
    }
    let mut far = balancer(&proxy, version_1("198.51.100.9"))
        .await
        .connect(&db.app)
        .await;
    assert_eq!(far.error("SELECT 1").await.code, 1317);
}

async fn a_header_from_elsewhere_or_a_listed_peer_without_one_gets_no_session(db: Db) {
    let proxy = db
        .proxy()
        .config("trusted_proxies = ['192.0.2.0/24']")
        .start()
        .await;
    assert!(
        balancer(&proxy, version_1("192.0.2.7"))
            .await
            .try_connect(&db.app)
            .await
            .is_err()
    );
    proxy.connect(&db.app).await;

    let proxy = db
        .proxy()
        .config("trusted_proxies = ['127.0.0.1']")
        .start()
        .await;
    let mut stream = TcpStream::connect(proxy.address).await.unwrap();
    stream.write_all(b"this is not a header\r\n").await.unwrap();
    let mut reply = Vec::new();
    let _closed = within("the proxy to hang up", stream.read_to_end(&mut reply)).await;
    assert!(!String::from_utf8_lossy(&reply).contains("MariaDB"));
}
