//! The command line and the environment, laid over the file.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::file::File;
use super::{Error, LogFormat, Secret, Settings, units};

/// The settings that have a flag. A flag beats its environment variable, which beats the file.
#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// The server and the control account: mysql://USER:PASSWORD@HOST:PORT[?ssl-mode=&ssl-ca=&socket=]
    #[arg(
        long,
        global = true,
        env = "WLM_BACKEND",
        hide_env_values = true,
        value_name = "URL"
    )]
    backend: Option<String>,

    /// A file that holds the control account's password; or set WLM_BACKEND_PASSWORD
    #[arg(
        long,
        global = true,
        env = "WLM_BACKEND_PASSWORD_FILE",
        value_name = "FILE"
    )]
    backend_password_file: Option<PathBuf>,

    /// A read replica: NAME=mysql://HOST:PORT, by default with the backend's account and TLS; repeatable
    #[arg(
        long,
        global = true,
        env = "WLM_REPLICAS",
        hide_env_values = true,
        value_name = "NAME=URL"
    )]
    replica: Vec<String>,

    /// Let idle and queued sessions give their server connections back; keeps learnt credentials in memory
    #[arg(long, global = true, env = "WLM_SHARE_CONNECTIONS", value_parser = BoolishValueParser::new())]
    share_connections: bool,

    /// With shared connections, the most that sessions have to each server [default: by its max_connections]
    #[arg(long, global = true, env = "WLM_SERVER_CONNECTIONS", value_name = "N")]
    server_connections: Option<NonZeroUsize>,

    /// For tests: share connections, and park each session after every command
    #[arg(long, global = true, hide = true, env = "WLM_PARK_BETWEEN_STATEMENTS", value_parser = BoolishValueParser::new())]
    park_between_statements: bool,

    /// Where clients connect [default: 127.0.0.1:3307]
    #[arg(long, global = true, env = "WLM_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,

    /// Where rules, groups and history are kept [default: the platform's state directory]
    #[arg(long, global = true, env = "WLM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// A resource-groups JSON file in Trino's format, read again when it changes
    #[arg(long, global = true, env = "WLM_GROUPS", value_name = "FILE")]
    groups: Option<PathBuf>,

    /// A user who may run `wlm` statements; repeatable
    #[arg(
        long,
        global = true,
        env = "WLM_ADMIN",
        value_delimiter = ',',
        value_name = "USER"
    )]
    admin: Vec<String>,

    /// The socket that answers `wlm` statements without a password [default: DIR/wlm.sock]
    #[arg(long, global = true, env = "WLM_CONSOLE", value_name = "PATH")]
    console: Option<PathBuf>,

    /// Where to serve /metrics, /healthz, /readyz and the dashboard [default: off]
    #[arg(long, global = true, env = "WLM_HTTP", value_name = "ADDR")]
    http: Option<SocketAddr>,

    /// What a softMemoryLimit percentage is a percentage of, such as 16GB
    #[arg(long, global = true, env = "WLM_BACKEND_MEMORY", value_parser = units::parse_size, value_name = "SIZE")]
    backend_memory: Option<u64>,

    /// Worker threads [default: the cores]
    #[arg(long, global = true, env = "WLM_THREADS", value_name = "N")]
    threads: Option<NonZeroU16>,

    /// How log lines are written [default: text]
    #[arg(
        long,
        global = true,
        env = "WLM_LOG_FORMAT",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    log_format: Option<LogFormat>,

    /// error, warn, info, debug or trace [default: info]
    #[arg(long, global = true, env = "WLM_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<String>,

    /// A TOML file for all of these and the rarer settings
    #[arg(long, global = true, env = "WLM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Flags {
    /// Reads the files as they are now.
    pub fn load(&self) -> Result<Settings, Error> {
        Settings::resolve(self.over_file()?)
    }

    /// Where the console is, which a client of it can know without knowing the backend.
    pub fn console(&self) -> Result<PathBuf, Error> {
        self.over_file()?.console_path()
    }

    fn over_file(&self) -> Result<File, Error> {
        let flags = self.clone();
        let file = match &flags.config {
            Some(path) => File::read(path)?,
            None => File::default(),
        };
        // The password has no flag, because every user of a machine can read its command lines.
        let password = std::env::var("WLM_BACKEND_PASSWORD").ok();
        Ok(File {
            backend: flags.backend.or(file.backend),
            backend_password: password
                .filter(|_| flags.backend_password_file.is_none())
                .map(Secret),
            backend_password_file: flags.backend_password_file.or(file.backend_password_file),
            replica_words: flags.replica,
            share_connections: flags.share_connections || file.share_connections,
            server_connections: flags.server_connections.or(file.server_connections),
            park_between_statements: flags.park_between_statements,
            listen: flags.listen.or(file.listen),
            data_dir: flags.data_dir.or(file.data_dir),
            groups: flags.groups.or(file.groups),
            admins: if flags.admin.is_empty() {
                file.admins
            } else {
                flags.admin
            },
            console: flags.console.or(file.console),
            http: flags.http.or(file.http),
            backend_memory: flags.backend_memory.or(file.backend_memory),
            threads: flags.threads.or(file.threads),
            log_format: flags.log_format.or(file.log_format),
            log_level: flags.log_level.or(file.log_level),
            ..file
        })
    }
}
