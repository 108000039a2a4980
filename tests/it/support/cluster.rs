//! A private primary with real GTID replicas.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use wlm_proxy::backend::{ReplicaDialers, Replicas};
use wlm_proxy::config::Settings;

use super::each::Fixture;
use super::{Db, Endpoint, Flavor, Launch, Rows, Server, Sql, eventually};

/// It derefs to the primary's [`Db`], whose database and users reach the replicas by replication.
/// As the argument of a test it has one replica.
pub struct Cluster {
    pub db: Db,
    /// Named `r1`, `r2` and so on.
    pub replicas: Vec<ReplicaServer>,
}

/// Read-only, and replicating again after a restart. It derefs to its [`Server`].
pub struct ReplicaServer {
    pub name: String,
    pub server: Server,
    database: String,
}

impl Fixture for Cluster {
    async fn on(flavor: Flavor) -> Self {
        Self::start(flavor, 1).await
    }
}

impl Cluster {
    pub async fn start(flavor: Flavor, replicas: usize) -> Self {
        Self::start_with(flavor, replicas, &[], &[]).await
    }

    /// With more flags for the primary, and for each replica.
    pub async fn start_with(
        flavor: Flavor,
        replicas: usize,
        of_primary: &[&str],
        of_replicas: &[&str],
    ) -> Self {
        let start = async |index: usize| {
            let id = format!("--server-id={}", index + 1);
            let mut flags = vec![
                &*id,
                "--log-bin=binlog",
                "--relay-log=relay",
                "--sync-binlog=0",
            ];
            flags.extend(["--log-slave-updates", "--log-bin-trust-function-creators=1"]);
            if flavor == Flavor::MySql {
                flags.extend(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
            }
            flags.extend((index > 0).then_some("--read-only"));
            flags.extend(if index == 0 { of_primary } else { of_replicas });
            Server::start(flavor, &flags).await
        };
        let mut servers = join_all((0..=replicas).map(start)).await;
        let db = Db::on(Arc::new(servers.remove(0))).await;
        let replicas = servers
            .into_iter()
            .zip(1..)
            .map(|(server, number)| ReplicaServer {
                name: format!("r{number}"),
                server,
                database: db.name.clone(),
            });
        let replicas: Vec<_> = replicas.collect();
        join_all(replicas.iter().map(|it| it.follow(&db.server))).await;
        let cluster = Self { db, replicas };
        cluster.caught_up().await;
        cluster
    }

    /// The first.
    pub fn replica(&self) -> &ReplicaServer {
        &self.replicas[0]
    }

    /// A proxy for the primary, with a `--replica` for each replica.
    pub fn launch(&self) -> Launch {
        let flags = self.replicas.iter();
        let flags = flags.map(|it| format!("--replica={}={}", it.name, it.url()));
        self.db.proxy().args(flags)
    }

    /// The proxy's clock for these servers, run in this process.
    pub fn clock(&self) -> Arc<Replicas> {
        let backend = self.server.url(&self.server.control());
        let mut text = format!("backend = '{backend}'\ndata_dir = '/unused'\n[replicas]\n");
        text.extend(
            self.replicas
                .iter()
                .map(|it| format!("{} = '{}'\n", it.name, it.url())),
        );
        let settings = Settings::from_toml(&text).unwrap();
        Replicas::start(ReplicaDialers::new(&settings).unwrap(), Arc::default())
    }

    /// Waits until every replica has all that the primary has now.
    pub async fn caught_up(&self) {
        for replica in &self.replicas {
            replica.caught_up_with(&self.db.server).await;
        }
    }
}

impl ReplicaServer {
    /// Without an account, so that the backend's is used.
    pub fn url(&self) -> String {
        format!("mysql://{}", self.address)
    }

    /// The replica without a proxy.
    pub fn direct(&self) -> Endpoint {
        Endpoint {
            address: self.address,
            database: Some(self.database.clone()),
        }
    }

    /// Runs statements as root, in no database, and outside the replica's binary log.
    pub async fn run(&self, sql: &str) -> Rows {
        let mut root = self.root().await;
        root.run("SET sql_log_bin = 0").await;
        root.rows(sql).await
    }

    /// Runs statements that are written with MySQL's present words, in those that this server knows.
    pub async fn administer(&self, sql: &str) -> Rows {
        if self.flavor == Flavor::MySql && !self.flavor.is_mysql_5() {
            return self.run(sql).await;
        }
        let sql = sql
            .replace("REPLICATION SOURCE", "MASTER")
            .replace("SOURCE_", "MASTER_");
        let sql = sql
            .replace("REPLICA ", "SLAVE ")
            .replace("REPLICA;", "SLAVE;");
        self.run(&sql).await
    }

    /// Replicates from `source` from now on.
    pub async fn follow(&self, source: &Server) {
        let (port, dba) = (source.address.port(), source.dba());
        let by_gtid = match self.flavor {
            Flavor::MariaDb => "MASTER_USE_GTID = slave_pos",
            Flavor::MySql if self.flavor.is_mysql_5() => "SOURCE_AUTO_POSITION = 1",
            // The SHA-2 login needs TLS.
            Flavor::MySql => "SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
        };
        self.administer(&format!(
            "STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', \
             SOURCE_PORT = {port}, SOURCE_USER = '{dba}', SOURCE_PASSWORD = '{}', \
             SOURCE_CONNECT_RETRY = 1, {by_gtid}; START REPLICA;",
            dba.password
        ))
        .await;
    }

    pub async fn stop_replication(&self) {
        self.administer("STOP REPLICA;").await;
    }

    pub async fn start_replication(&self) {
        self.administer("START REPLICA;").await;
    }

    /// Applies each transaction this long after the primary did; 0 ends the delay.
    pub async fn delay(&self, seconds: u32) {
        let change = format!("CHANGE REPLICATION SOURCE TO SOURCE_DELAY = {seconds}");
        self.administer(&format!("STOP REPLICA; {change}; START REPLICA;"))
            .await;
    }

    pub async fn caught_up_with(&self, source: &Server) {
        let (position, wait) = match self.flavor {
            Flavor::MariaDb => ("gtid_binlog_pos", "MASTER_GTID_WAIT"),
            Flavor::MySql => ("gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET"),
        };
        let position = format!("SELECT @@global.{position}");
        let position = source.root().await.value(&position).await;
        let (mut root, wait) = (self.root().await, format!("SELECT {wait}('{position}', 1)"));
        let what = format!("{} to reach {position}", self.name);
        eventually(&what, async || root.value(&wait).await == "0").await;
    }
}

impl Deref for Cluster {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Deref for ReplicaServer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
