//! A real MariaDB or MySQL, run by `tests/sandbox/server.sh`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use mysql_async::{Conn, OptsBuilder};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Certificates, Process, User, free_port, scratch, skip_without};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/server.sh");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

impl Flavor {
    pub const ALL: [Self; 2] = [Self::MariaDb, Self::MySql];

    pub fn name(self) -> &'static str {
        match self {
            Self::MariaDb => "mariadb",
            Self::MySql => "mysql",
        }
    }

    /// The flavors whose programs are here; for running a test from both CLIs. A test that has to
    /// leave one out counts as skipped.
    pub fn installed() -> impl Iterator<Item = Self> {
        Self::ALL
            .into_iter()
            .filter(|flavor| flavor.is_installed_or_skip())
    }

    /// The table of connections. MySQL fails every query of the one in `information_schema` while any
    /// session runs a statement with a four-byte character.
    pub fn processlist(self) -> &'static str {
        match self {
            Self::MariaDb => "information_schema.processlist",
            Self::MySql if self.is_mysql_5() => "information_schema.processlist",
            Self::MySql => "performance_schema.processlist",
        }
    }

    pub fn is_installed(self) -> bool {
        self.directory().is_some()
    }

    pub fn is_installed_or_skip(self) -> bool {
        if !self.is_installed() {
            let variable = format!("WLM_TEST_{}", self.name().to_uppercase());
            skip_without(&format!("{}, on PATH or in ${variable}", self.name()));
        }
        self.is_installed()
    }

    /// Whether this is MySQL 5.7, which has no roles, no CTEs and no `caching_sha2_password`.
    pub fn is_mysql_5(self) -> bool {
        static IS_5: OnceLock<bool> = OnceLock::new();
        let ask = || {
            let server = self.directory().unwrap().join("mysqld");
            let output = Command::new(server).arg("--version").output().unwrap();
            String::from_utf8_lossy(&output.stdout).contains("Ver 5.")
        };
        self == Self::MySql && *IS_5.get_or_init(ask)
    }

    /// The CLI for `""`, and otherwise a tool such as `dump` or `admin`.
    pub fn tool(self, tool: &str) -> PathBuf {
        match (self, tool) {
            (Self::MariaDb, "") => "mariadb".into(),
            (Self::MariaDb, _) => format!("mariadb-{tool}").into(),
            (Self::MySql, _) => {
                // MariaDB's tools answer to these names too, so PATH is not asked. Packages put the
                // server in sbin and the tools in bin.
                let server = self.directory().expect("MySQL is not installed");
                server.with_file_name("bin").join(format!("mysql{tool}"))
            }
        }
    }

    fn directory(self) -> Option<&'static Path> {
        static FOUND: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
        let found = FOUND[self as usize].get_or_init(|| {
            let output = Command::new(SCRIPT).arg(self.name()).output().unwrap();
            let directory = String::from_utf8(output.stdout).unwrap();
            output.status.success().then(|| directory.trim_end().into())
        });
        found.as_deref()
    }
}

/// It offers TLS with `certificates`, and is killed when dropped.
pub struct Server {
    pub flavor: Flavor,
    pub address: SocketAddr,
    pub certificates: Certificates,
    flags: Vec<String>,
    /// The program that runs the script, and its arguments.
    wrapper: Vec<String>,
    process: Mutex<Option<Process>>,
    shared: bool,
    dir: TempDir,
}

impl Server {
    /// The one server of this flavor that tests share, started on first use.
    pub async fn shared(flavor: Flavor) -> Arc<Self> {
        static SHARED: [OnceCell<Arc<Server>>; 2] = [const { OnceCell::const_new() }; 2];
        let start = async || {
            // With a binary log, for replication clients.
            let mut flags = vec!["--log-bin=binlog", "--server-id=1", "--sync-binlog=0"];
            flags.push("--log-bin-trust-function-creators=1");
            flags.extend((flavor == Flavor::MariaDb).then_some("--plugin-load-add=auth_ed25519"));
            let server = Self::start(flavor, &flags).await;
            Arc::new(Self {
                shared: true,
                ..server
            })
        };
        SHARED[flavor as usize].get_or_init(start).await.clone()
    }

    /// A server of the caller's own. `flags` go to it last, so they override the script's.
    pub async fn start(flavor: Flavor, flags: &[&str]) -> Self {
        Self::start_under(&["env"], flavor, flags).await
    }

    /// The same, run by a program such as `setpriv`.
    pub async fn start_under(wrapper: &[&str], flavor: Flavor, flags: &[&str]) -> Self {
        let certificates = Certificates::generate();
        let tls = [
            ("ca", &certificates.ca),
            ("cert", &certificates.cert),
            ("key", &certificates.key),
        ]
        .map(|(name, path)| format!("--ssl-{name}={}", path.display()));
        let server = Self {
            flavor,
            address: (Ipv4Addr::LOCALHOST, free_port()).into(),
            certificates,
            flags: tls
                .into_iter()
                .chain(flags.iter().map(|&flag| flag.into()))
                .collect(),
            wrapper: wrapper.iter().map(|&word| word.into()).collect(),
            process: Mutex::new(None),
            shared: false,
            dir: scratch(),
        };
        server.restart().await;
        server
    }

    /// Starts the server again on the same port and data, killing it first if it runs.
    pub async fn restart(&self) {
        self.kill();
        assert!(
            self.flavor.is_installed(),
            "{:?} is not installed",
            self.flavor
        );
        let process = Process::spawn(
            Command::new(&self.wrapper[0])
                .args(&self.wrapper[1..])
                .arg(SCRIPT)
                .arg(self.flavor.name())
                .arg(self.dir.path())
                .arg(self.address.port().to_string())
                .args(&self.flags),
        );
        let ready = process.try_logged("ready for connections").await;
        assert!(
            ready.is_some(),
            "the server did not start:\n{}",
            process.log()
        );
        *self.process.lock() = Some(process);
    }

    pub fn kill(&self) {
        assert!(
            !self.shared,
            "other tests use this server: take Db::private"
        );
        self.process.lock().take();
    }

    /// `STOP` freezes the server and `CONT` thaws it.
    pub fn signal(&self, name: &str) {
        assert!(
            !self.shared,
            "other tests use this server: take Db::private"
        );
        self.process.lock().as_ref().unwrap().signal(name);
    }

    #[allow(dead_code)] // Only benchmarks ask.
    pub fn pid(&self) -> u32 {
        self.process.lock().as_ref().unwrap().pid()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("server.sock")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// The account that has just the grants which the proxy needs.
    pub fn control(&self) -> User {
        User::new("wlm", "wlm-secret")
    }

    /// An account that may do anything, from any host.
    pub fn dba(&self) -> User {
        User::new("dba", "dba-secret")
    }

    /// A `--backend` URL with `control` as the control account.
    pub fn url(&self, control: &User) -> String {
        format!("mysql://{control}:{}@{}", control.password, self.address)
    }

    pub async fn root(&self) -> Conn {
        let opts = OptsBuilder::default()
            .user(Some("root"))
            .socket(self.socket().to_str());
        Conn::new(opts).await.unwrap()
    }
}
