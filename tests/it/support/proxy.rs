//! The real `wlm-proxy` binary, with a data directory and ports of its own.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use mysql_async::{Conn, OptsBuilder, ServerError};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::{Certificates, Endpoint, Output, Process, Rows, Sql, User, run, scratch, within};

const BINARY: &str = env!("CARGO_BIN_EXE_wlm-proxy");

/// The binary with no arguments.
pub fn binary() -> Command {
    without_settings(Command::new(BINARY))
}

/// The developer's own `WLM_` variables must not reach a proxy under test.
fn without_settings(mut command: Command) -> Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WLM_"))
    {
        command.env_remove(name);
    }
    command
}

/// How to start a proxy.
pub struct Launch {
    backend: String,
    admin: Option<User>,
    database: Option<String>,
    wrapper: Vec<OsString>,
    args: Vec<OsString>,
    env: Vec<(String, String)>,
    dir: TempDir,
}

impl Launch {
    pub fn new(backend: &str) -> Self {
        Self {
            backend: backend.into(),
            admin: None,
            database: None,
            wrapper: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            dir: scratch(),
        }
    }

    /// Replaces the `--backend` URL.
    pub fn backend(mut self, url: &str) -> Self {
        self.backend = url.into();
        self
    }

    /// Appends a query string to the `--backend` URL.
    pub fn backend_options(mut self, options: &str) -> Self {
        self.backend = format!("{}?{options}", self.backend);
        self
    }

    /// An `--admin`, and the one as whom [`Proxy::wlm`] logs in.
    pub fn admin(mut self, user: &User) -> Self {
        self.admin = Some(user.clone());
        self.args(["--admin", &user.name])
    }

    /// The database that clients start in.
    pub fn database(mut self, name: &str) -> Self {
        self.database = Some(name.into());
        self
    }

    /// A `--listen` or `--threads` given here replaces the usual one.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs the binary through a program that execs it, such as `prlimit` or `taskset`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.wrapper = wrapper.into_iter().map(|arg| arg.as_ref().into()).collect();
        self
    }

    pub fn http(self) -> Self {
        self.args(["--http", "127.0.0.1:0"])
    }

    /// The text of the `--groups` file.
    pub fn groups(self, json: impl ToString) -> Self {
        let path = self.write("groups.json", &json.to_string());
        self.args([OsStr::new("--groups"), path.as_ref()])
    }

    /// The text of the `--config` file.
    pub fn config(self, toml: &str) -> Self {
        let path = self.write("config.toml", toml);
        self.args([OsStr::new("--config"), path.as_ref()])
    }

    /// A `--config` file that gives the proxy this certificate for its clients.
    pub fn presenting(self, certificates: &Certificates) -> Self {
        let Certificates { cert, key, .. } = certificates;
        self.config(&format!("[tls]\ncert = {cert:?}\nkey = {key:?}\n"))
    }

    /// It does not exist before the first start, unless the test makes it.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// Waits until the proxy listens.
    pub async fn start(self) -> Proxy {
        let process = Process::spawn(&mut self.command(None));
        let address = announced(&process, "listening on ").await;
        let endpoint = Endpoint {
            address,
            database: self.database.clone(),
        };
        Proxy {
            process,
            endpoint,
            admin: Mutex::new(None),
            launch: self,
        }
    }

    /// The stderr of a proxy that must refuse to start.
    pub async fn fail(&self) -> String {
        run(&mut self.command(None)).await.failure()
    }

    /// Runs `wlm-proxy NAME` with these settings. Arguments may follow the name, after spaces.
    pub async fn subcommand(&self, name: &str) -> Output {
        run(&mut self.command(Some(name))).await
    }

    fn command(&self, subcommand: Option<&str>) -> Command {
        let mut words = self
            .wrapper
            .iter()
            .map(OsString::as_os_str)
            .chain([BINARY.as_ref()]);
        let mut command = without_settings(Command::new(words.next().unwrap()));
        command
            .args(words)
            .args(subcommand.into_iter().flat_map(str::split_whitespace));
        command
            .args(["--backend", &self.backend])
            .arg("--data-dir")
            .arg(self.data_dir());
        for (flag, usual) in [("--listen", "127.0.0.1:0"), ("--threads", "2")] {
            if !self.args.iter().any(|arg| arg == flag) {
                command.args([flag, usual]);
            }
        }
        if std::env::var_os("WLM_TEST_PARKING").is_some() {
            command.env("WLM_PARK_BETWEEN_STATEMENTS", "1");
        }
        command.args(&self.args).envs(self.env.iter().cloned());
        command
    }

    /// By renaming, so that a running proxy never reads half a file.
    fn write(&self, name: &str, text: &str) -> PathBuf {
        let [draft, path] = ["draft", name].map(|name| self.dir.path().join(name));
        fs::write(&draft, text).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }
}

async fn logged(process: &Process, text: &str) -> String {
    let rest = process.try_logged(text).await;
    rest.unwrap_or_else(|| {
        panic!(
            "the proxy ended without logging '{text}':\n{}",
            process.log()
        )
    })
}

async fn announced(process: &Process, prefix: &str) -> SocketAddr {
    let rest = logged(process, prefix).await;
    rest.split([' ', '"', ',']).next().unwrap().parse().unwrap()
}

/// A running proxy. It derefs to its [`Endpoint`], and a failing test prints its log.
pub struct Proxy {
    process: Process,
    endpoint: Endpoint,
    admin: Mutex<Option<Conn>>,
    launch: Launch,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Proxy {
    /// Runs `wlm` statements as the admin, on a connection that stays open from the first use.
    pub async fn try_wlm(&self, text: &str) -> Result<Rows, ServerError> {
        let mut admin = self.admin.lock().await;
        if admin.is_none() {
            *admin = Some(self.connect(self.launch.admin.as_ref().unwrap()).await);
        }
        admin.as_mut().unwrap().try_rows(text).await
    }

    pub async fn wlm(&self, text: &str) -> Rows {
        let result = self.try_wlm(text).await;
        result.unwrap_or_else(|error| panic!("{text:.300}: {error}"))
    }

    pub fn data_dir(&self) -> PathBuf {
        self.launch.data_dir()
    }

    pub fn console_path(&self) -> PathBuf {
        self.data_dir().join("wlm.sock")
    }

    /// A connection to the console socket, which works while the server is down.
    pub async fn console(&self) -> Conn {
        let path = self.console_path();
        super::eventually("the console socket", async || path.exists()).await;
        let opts = self.opts(&User::new("console", "")).db_name(None::<&str>);
        let opts: OptsBuilder = opts.socket(path.to_str());
        within("the console", Conn::new(opts)).await.unwrap()
    }

    pub async fn http_address(&self) -> SocketAddr {
        announced(&self.process, "http on ").await
    }

    pub async fn get(&self, path: &str) -> Response {
        self.get_as(&self.http_address().await.to_string(), path)
            .await
    }

    /// A GET with this Host header.
    pub async fn get_as(&self, host: &str, path: &str) -> Response {
        let mut stream = TcpStream::connect(self.http_address().await).await.unwrap();
        let request = format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut text = String::new();
        within(&request, stream.read_to_string(&mut text))
            .await
            .unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Response {
            status,
            head: head.into(),
            body: body.into(),
        }
    }

    pub fn write_groups(&self, json: impl ToString) {
        self.launch.write("groups.json", &json.to_string());
    }

    pub fn write_config(&self, toml: &str) {
        self.launch.write("config.toml", toml);
    }

    /// The log since the last start.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Waits for `text` in the log, and returns the rest of its line.
    pub async fn logged(&self, text: &str) -> String {
        logged(&self.process, text).await
    }

    #[allow(dead_code)] // Only the benchmarks look at it.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn memory(&self, field: &str) -> u64 {
        self.process.memory(field)
    }

    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    pub async fn exited(&self) -> Output {
        self.process.exited().await
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// SIGTERM, after which the proxy must exit with 0.
    pub async fn stop(&self) {
        self.signal("TERM");
        self.exited().await.success();
    }

    /// Starts again on the same data directory and a new port, after `stop` if it still runs.
    pub async fn restart(&mut self) {
        if self.process.status().is_none() {
            self.stop().await;
        }
        *self.admin.get_mut() = None;
        self.process = Process::spawn(&mut self.launch.command(None));
        self.endpoint.address = announced(&self.process, "listening on ").await;
    }

    /// How it was started: `proxy.launch().fail()` tries a second one on the same data directory.
    pub fn launch(&self) -> &Launch {
        &self.launch
    }
}

impl Deref for Proxy {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let log = self.log();
        if thread::panicking() {
            eprintln!("---- the proxy's log ----\n{log}");
        } else {
            // A panic ends only the task of one session, which a test might not notice.
            assert!(!log.contains("panicked at"), "the proxy panicked:\n{log}");
        }
    }
}
