//! The ways to the server that are compared.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use futures_util::{StreamExt, stream};
use tempfile::TempDir;

use crate::Options;
use crate::policy::Policy;
use crate::support::*;

pub const HAPROXY: &str = "HAProxy";
pub const PROXYSQL: &str = "ProxySQL";
pub const OURS: &str = "wlm-proxy";

/// What the relays that understand the protocol are set up with.
#[derive(Clone, Copy)]
pub struct Setup {
    pub policy: Policy,
    pub threads: u32,
    pub tls: bool,
    /// ProxySQL does not relay the file of a LOAD DATA LOCAL, and is then left out.
    pub uploads: bool,
    /// How many connections to the server their clients share.
    pub server_connections: Option<u32>,
}

impl Setup {
    pub const PLAIN: Self = Self {
        policy: Policy::Everyday,
        threads: 1,
        tls: false,
        uploads: false,
        server_connections: None,
    };
}

pub struct Contender {
    pub name: &'static str,
    pub endpoint: Endpoint,
    relay: Relay,
}

enum Relay {
    None,
    Ours(Box<Proxy>),
    Other(Process, Option<TempDir>),
}

impl Contender {
    pub fn direct(db: &Db) -> Self {
        Self {
            name: "direct",
            endpoint: db.direct(),
            relay: Relay::None,
        }
    }

    /// HAProxy, ProxySQL if there is one, and last the proxy.
    pub async fn relays(db: &Db, options: &Options, setup: Setup) -> Vec<Self> {
        let HaProxy { address, process } = HaProxy::start(db.server.address).await;
        let endpoint = Endpoint {
            address,
            ..db.direct()
        };
        let mut relays = vec![Self {
            name: HAPROXY,
            endpoint,
            relay: Relay::Other(process, None),
        }];
        if let Some(binary) = options.proxysql.as_ref().filter(|_| !setup.uploads) {
            relays.push(Self::proxysql(db, binary, setup).await);
        }
        let proxy = match setup.server_connections {
            Some(most) => {
                let flags = [
                    "--share-connections".into(),
                    format!("--server-connections={most}"),
                ];
                setup
                    .policy
                    .launch(db, setup.threads)
                    .args(flags)
                    .start()
                    .await
            }
            None => setup.policy.start(db, setup.threads).await,
        };
        relays.push(Self::ours(OURS, proxy));
        relays
    }

    pub fn ours(name: &'static str, proxy: Proxy) -> Self {
        Self {
            name,
            endpoint: Endpoint::clone(&proxy),
            relay: Relay::Ours(proxy.into()),
        }
    }

    async fn proxysql(db: &Db, binary: &Path, setup: Setup) -> Self {
        let (dir, address) = (
            scratch(),
            SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())),
        );
        let rules = setup.policy.regexes().enumerate().map(|(n, regex)| {
            format!(
                r#"{{ rule_id={}, active=1, match_pattern="{regex}", error_msg="refused" }}"#,
                n + 1
            )
        });
        let config = format!(
            r#"admin_variables={{ mysql_ifaces="127.0.0.1:{admin}" }}
               mysql_variables={{ threads={threads}, interfaces="{address}", max_connections=12000, monitor_enabled=false }}
               mysql_servers=({{ address="127.0.0.1", port={port}, hostgroup=0, max_connections={connections}, use_ssl={tls} }})
               mysql_users=({{ username="{user}", password="{password}", default_hostgroup=0, max_connections=12000 }})
               mysql_query_rules=({rules})"#,
            threads = setup.threads,
            connections = setup.server_connections.unwrap_or(1_000),
            tls = u8::from(setup.tls),
            admin = free_port(),
            port = db.server.address.port(),
            user = db.app,
            password = db.app.password,
            rules = rules.collect::<Vec<_>>().join(",\n"),
        );
        let file = dir.path().join("proxysql.cnf");
        fs::write(&file, config).unwrap();
        let Certificates { ca, cert, key, .. } = &db.server.certificates;
        for (from, name) in [(ca, "ca"), (cert, "cert"), (key, "key")] {
            fs::copy(from, dir.path().join(format!("proxysql-{name}.pem"))).unwrap();
        }
        let mut command = Command::new(binary);
        command
            .args(["--foreground", "--no-version-check", "--config"])
            .arg(file);
        let process = Process::spawn(command.arg("--datadir").arg(dir.path()));

        let endpoint = Endpoint {
            address,
            ..db.direct()
        };
        eventually("ProxySQL to listen", async || {
            assert!(process.status().is_none(), "{}", process.log());
            endpoint.try_connect(&db.app).await.is_ok()
        })
        .await;
        Self {
            name: PROXYSQL,
            endpoint,
            relay: Relay::Other(process, Some(dir)),
        }
    }

    pub fn process(&self) -> Option<&Process> {
        match &self.relay {
            Relay::None => None,
            Relay::Ours(proxy) => Some(proxy.process()),
            Relay::Other(process, _dir) => Some(process),
        }
    }
}

/// Sessions that have each run a statement, as those of a pool have.
pub async fn idle_sessions(db: &Db, endpoint: &Endpoint, count: usize) -> Vec<Raw> {
    let open = async |_| {
        let mut raw = endpoint.raw(&db.app).await;
        raw.value("SELECT c FROM sbtest1 WHERE id = 1").await;
        raw
    };
    stream::iter(0..count)
        .map(open)
        .buffer_unordered(8)
        .collect()
        .await
}

pub async fn close_all(db: &Db, sessions: Vec<Raw>) {
    drop(sessions);
    let sql = format!(
        "SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{}'",
        db.app
    );
    // A relay that pools its server connections keeps a few.
    eventually("the server to close them", async || {
        db.value(&sql).await.parse::<u32>().unwrap() <= 100
    })
    .await;
}
