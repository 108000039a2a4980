//! Clients on other hosts. The servers exempt loopback from what is tested here, so the test runs
//! again in a network namespace of its own, whose only addresses are those below.

use std::net::{IpAddr, SocketAddr};
use std::{env, fs, process, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::*;

/// The server and the proxy.
const HERE: &str = "192.0.2.1";
const AFAR: &str = "192.0.2.7";
const BALANCER: &str = "192.0.2.8";
const INSIDE: &str = "WLM_TEST_IN_NAMESPACE";

/// The servers count errors only against a host whose name they could look up.
async fn rerun_in_a_namespace() {
    let test = thread::current().name().unwrap().to_owned();
    let unshare = || {
        let mut command = process::Command::new("unshare");
        command.args(["--map-root-user", "--net", "--mount"]);
        command
    };
    if !unshare()
        .arg("true")
        .output()
        .is_ok_and(|it| it.status.success())
    {
        return skip_without("user and network namespaces");
    }
    let directory = scratch();
    let hosts = directory.path().join("hosts");
    let names = format!("127.0.0.1 localhost\n{HERE} here.test\n{AFAR} afar.test\n");
    fs::write(&hosts, names).unwrap();
    let script = format!(
        r#"set -e; PATH=$PATH:/usr/sbin; mount --bind "$0" /etc/hosts; ip link set lo up
           for address in {HERE} {AFAR} {BALANCER}; do ip address add $address/32 dev lo; done
           exec "$@""#
    );
    let mut command = unshare();
    command.args(["sh", "-c", &script]).arg(hosts);
    command
        .arg(env::current_exe().unwrap())
        .args(["--exact", &test]);
    let output = run(command.env(INSIDE, "1")).await.success();
    assert!(output.contains("1 passed"), "{output}");
}

async fn socket(from: &str, port: u16) -> TcpStream {
    let at = |host: &str, port| SocketAddr::new(host.parse::<IpAddr>().unwrap(), port);
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(at(from, 0)).unwrap();
    socket.connect(at(HERE, port)).await.unwrap()
}

async fn log_in(socket: TcpStream, user: &User) -> Result<Raw, ServerError> {
    let mut raw = Raw::greeted(socket).await.map_err(|it| it.error())?;
    let last = Login::new(user)
        .exchange(&mut raw, None)
        .await
        .pop()
        .unwrap();
    if last.is_ok() {
        Ok(raw)
    } else {
        Err(last.error())
    }
}

/// Sends `bytes` after the greeting and leaves. Returns when the other end has closed too.
async fn probe(mut socket: TcpStream, bytes: &[u8]) {
    socket.write_all(bytes).await.unwrap();
    socket.shutdown().await.unwrap();
    let _ = within("a probe's end", socket.read_to_end(&mut Vec::new())).await;
}

async fn other_hosts_reach_only_their_accounts_and_cannot_get_the_proxy_blocked(flavor: Flavor) {
    if env::var_os(INSIDE).is_none() {
        return rerun_in_a_namespace().await;
    }
    let flags = [
        "--bind-address=0.0.0.0",
        "--skip-name-resolve=OFF",
        "--max-connect-errors=10",
    ];
    let db = Db::private(flavor, &flags).await;
    let backend = db.server.url(&db.server.control());
    let proxy = db
        .proxy()
        .backend(&backend.replace("127.0.0.1", HERE))
        .args(["--listen", &format!("{HERE}:0")])
        .config(&format!("trusted_proxies = ['{BALANCER}']"))
        .start()
        .await;
    accounts_keep_to_their_hosts(&db, proxy.address.port()).await;
    probes_block_nobody(&db, proxy.address.port()).await;
    if flavor == Flavor::MariaDb {
        an_unusable_control_account_blocks_nobody(&db).await;
        abandoned_ed25519_logins_block_nobody(&db, proxy.address.port()).await;
    }
}

async fn an_unusable_control_account_blocks_nobody(db: &Db) {
    db.run("INSTALL SONAME 'auth_ed25519'; CREATE USER odd IDENTIFIED VIA ed25519 USING PASSWORD('secret')").await;
    let url = db.server.url(&User::new("odd", "secret"));
    let check = db.proxy().backend(&url.replace("127.0.0.1", HERE));
    for _ in 0..12 {
        let output = check.subcommand("check").await;
        assert!(
            format!("{output:?}").contains("does not use caching_sha2_password"),
            "{output:?}"
        );
    }
}

async fn abandoned_ed25519_logins_block_nobody(db: &Db, port: u16) {
    let start = [1, 0x82, 0x08, 0, 0, 0, 0, 1, 45];
    let login = raw::frames(1, &[&start[..], &[0; 23], b"odd\0\0none\0"].concat());
    for _ in 0..20 {
        probe(socket(AFAR, port).await, &login).await;
    }
    assert_eq!(log_in(socket(AFAR, port).await, &db.app).await.err(), None);
}

async fn accounts_keep_to_their_hosts(db: &Db, port: u16) {
    // Each of these fits the proxy's own host.
    let hosts = [
        (HERE, false),
        ("here.test", false),
        ("%.test", false),
        ("192.0.2.0/255.255.255.252", false),
        ("192.0.2.0/255.255.255.0", true),
        ("192.0.2.%", true),
        ("%", true),
    ];
    for (index, (host, fits)) in hosts.into_iter().enumerate() {
        let user = User::new(&format!("user{index}"), "secret");
        db.run(&format!(
            "CREATE USER {user}@'{host}' IDENTIFIED BY 'secret'"
        ))
        .await;
        let here = log_in(socket(HERE, port).await, &user).await;
        assert_eq!(here.err(), None, "{host}");

        let mut balanced = socket(BALANCER, port).await;
        let header = b"PROXY TCP4 127.0.0.1 127.0.0.1 40000 3307\r\n";
        balanced.write_all(header).await.unwrap();
        let at_balancer = log_in(balanced, &user).await;
        assert_eq!(at_balancer.is_ok(), fits, "{host}");

        match log_in(socket(AFAR, port).await, &user).await {
            Ok(_) => assert!(fits, "{host}"),
            Err(error) => assert!(
                !fits && error.message.contains("proxied_accounts"),
                "{error}"
            ),
        }
        let mut raw = log_in(socket(AFAR, port).await, &db.app).await.unwrap();
        let changed = Login::new(&user).change_user(&mut raw, "").await;
        assert_eq!(changed.is_ok(), fits, "{host}");
        if !fits {
            assert!(raw.until_closed().await.is_empty());
        }
    }
}

async fn probes_block_nobody(db: &Db, port: u16) {
    const BLOCKED: u16 = 1129;
    let server = db.server.address.port();
    for _ in 0..20 {
        probe(socket(AFAR, server).await, b"").await;
    }
    let direct = log_in(socket(AFAR, server).await, &db.app).await;
    assert_eq!(direct.err().unwrap().code, BLOCKED);

    for _ in 0..1000 {
        probe(socket(AFAR, port).await, b"").await;
    }
    let preamble = |flags: [u8; 4]| [&flags[..], &[0, 0, 0, 1, 45], &[0; 23]].concat();
    let login = |rest: &[u8]| {
        let start = [&preamble([1, 0x82, 0x08, 0]), db.app.name.as_bytes(), &[0]].concat();
        raw::frames(1, &[&start, rest].concat())
    };
    for (what, bytes) in [
        ("nothing", Vec::new()),
        ("another protocol", b"GET / HTTP/1.0\r\n\r\n".to_vec()),
        ("half a packet", login(b"\0")[..20].to_vec()),
        ("no login", raw::frames(1, b"hello")),
        (
            "TLS, then nothing",
            raw::frames(1, &preamble([1, 0x8A, 0, 0])),
        ),
        (
            "a proof of the wrong length",
            login(b"\x03abcmysql_native_password\0"),
        ),
        (
            "a SHA-2 proof of the wrong length",
            login(b"\x03abccaching_sha2_password\0"),
        ),
        (
            "a wrong answer to a switch",
            [login(b"\0other_plugin\0"), raw::frames(3, b"abc")].concat(),
        ),
        (
            "broken attributes",
            raw::frames(
                1,
                &[&preamble([1, 0x82, 0x18, 0]), &b"u\0\0p\0\x7f"[..]].concat(),
            ),
        ),
        ("no plugin's name", login(b"\0")),
        ("no answer to a switch", login(b"\0other_plugin\0")),
    ] {
        for _ in 0..20 {
            probe(socket(AFAR, port).await, &bytes).await;
        }
        let outcome = log_in(socket(AFAR, port).await, &db.app).await;
        assert_eq!(outcome.err(), None, "after probes that send {what}");
    }
}

on_each_server!(other_hosts_reach_only_their_accounts_and_cannot_get_the_proxy_blocked);
