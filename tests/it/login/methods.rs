//! Login methods that do not go by strict turns, and logins that are left half-done.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::raw::frames;

/// Names a user and no real plugin, and returns the server's request for the right one.
async fn begin(raw: &mut Raw, user: &str) -> Packet {
    let start = [1, 0x82, 0x08, 0, 0, 0, 0, 1, 45];
    raw.send(&[&start[..], &[0; 23], user.as_bytes(), b"\0\0none\0"].concat())
        .await;
    raw.receive().await
}

async fn read(socket: &mut TcpStream) -> Option<(u8, Vec<u8>)> {
    let head = socket.read_u32_le().await.ok()?;
    let mut payload = vec![0; head as usize & 0xFF_FFFF];
    socket.read_exact(&mut payload).await.ok()?;
    Some(((head >> 24) as u8, payload))
}

/// Neither server ships a SASL or Kerberos plugin that works without a directory. This one wants
/// two packets, has a last word, and then answers every command with OK.
async fn serve_sasl(mut socket: TcpStream) -> Option<()> {
    const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
    let greeting = [
        &b"\x0a8.4.0\0\x01\0\0\0nonce123\0\x01\x82\x2d\x02\0\x08\0\x15"[..],
        &[0; 10],
        b"nonce4567890\0mysql_native_password\0",
    ];
    socket
        .write_all(&frames(0, &greeting.concat()))
        .await
        .ok()?;
    read(&mut socket).await?;
    let switch = b"\xfeauthentication_ldap_sasl_client\0SCRAM-SHA-1";
    socket.write_all(&frames(2, switch)).await.ok()?;
    for expected in [(3, b"first".to_vec()), (4, b"second".to_vec())] {
        (read(&mut socket).await? == expected).then_some(())?;
    }
    socket
        .write_all(&[frames(5, b"\x01v=signature"), frames(6, OK)].concat())
        .await
        .ok()?;
    while let (0, _) = read(&mut socket).await? {
        socket.write_all(&frames(1, OK)).await.ok()?;
    }
    None
}

#[tokio::test]
async fn a_login_need_not_go_by_turns() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("mysql://wlm:x@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve_sasl(socket));
        }
    });
    let proxy = Launch::new(&url).start().await;
    let mut raw = Raw::dial(proxy.address).await.unwrap();
    assert!(begin(&mut raw, "ann").await.contains(b"SCRAM"));
    raw.send(b"first").await;
    raw.send(b"second").await;
    assert!(raw.receive().await.contains(b"v=signature"));
    let verdict = raw.receive().await;
    assert!(verdict.is_ok() && verdict.sequence == 6, "{verdict:?}");
    assert!(raw.query("DO 1").await[0].is_ok());
}

async fn abandoned_logins_do_not_lock_an_account(flavor: Flavor) {
    let db = Db::private(
        flavor,
        &["--plugin-load-add=auth_ed25519", "--max-password-errors=2"],
    )
    .await;
    let signer = db
        .user_as("signer", "VIA ed25519 USING PASSWORD('{}')")
        .await;
    let proxy = db.proxy().start().await;
    for user in [&signer, &db.app] {
        for _ in 0..4 {
            let mut raw = Raw::dial(proxy.address).await.unwrap();
            assert_eq!(begin(&mut raw, &user.name).await.payload[0], 0xFE);
            raw.shut_down().await;
            raw.until_closed().await;
        }
        proxy.connect(user).await;
    }
}

on_mariadb!(abandoned_logins_do_not_lock_an_account);
