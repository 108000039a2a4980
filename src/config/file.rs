//! The TOML file, as written.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use serde::Deserialize;

use super::{Error, Limits, Secret, units};

/// TLS between clients and the proxy. `cert` and `key` are both given, or neither.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Refuse clients that do not encrypt.
    pub require: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub backend: Option<String>,
    /// Comes from the environment alone.
    #[serde(skip)]
    pub backend_password: Option<Secret>,
    pub backend_password_file: Option<PathBuf>,
    #[serde(deserialize_with = "units::some_size")]
    pub backend_memory: Option<u64>,
    pub cancel_statement: Option<String>,
    pub send_proxy_header: bool,
    pub replicas: Option<toml::Value>,
    /// From the flags or the environment, in place of `replicas`.
    #[serde(skip)]
    pub replica_words: Vec<String>,
    pub share_connections: bool,
    pub server_connections: Option<NonZeroUsize>,
    /// Comes from the flags or the environment alone.
    #[serde(skip)]
    pub park_between_statements: bool,
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "units::networks")]
    pub trusted_proxies: Vec<IpNet>,
    pub proxied_accounts: Vec<String>,
    pub data_dir: Option<PathBuf>,
    pub groups: Option<PathBuf>,
    pub admins: Vec<String>,
    pub console: Option<PathBuf>,
    pub http: Option<SocketAddr>,
    pub http_hosts: Vec<String>,
    pub threads: Option<NonZeroU16>,
    pub time_zone: Option<String>,
    #[serde(deserialize_with = "units::some_duration")]
    pub shutdown_grace: Option<Duration>,
    pub log_format: Option<LogFormat>,
    pub log_level: Option<String>,
    pub tls: ClientTls,
    /// A group's name to its members.
    pub user_groups: BTreeMap<String, Vec<String>>,
    pub limits: Limits,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&read_text(path)?, path)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        // The parser's own rendering quotes the line, which may hold the password.
        let mut file: Self = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let before = text.get(..offset).unwrap_or_default();
            Error::Syntax {
                path: path.to_owned(),
                line: before.matches('\n').count() + 1,
                column: before.chars().rev().take_while(|c| *c != '\n').count() + 1,
                message: error.message().to_owned(),
            }
        })?;
        file.anchor_paths(path.parent().unwrap_or(path));
        Ok(file)
    }

    /// A relative path means the same wherever the proxy is started from.
    fn anchor_paths(&mut self, directory: &Path) {
        let paths = [
            &mut self.backend_password_file,
            &mut self.data_dir,
            &mut self.groups,
            &mut self.console,
            &mut self.tls.cert,
            &mut self.tls.key,
        ];
        for path in paths.into_iter().flatten() {
            *path = directory.join(&*path);
        }
    }
}

/// Reads a text file, less the byte-order mark that some editors add.
pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(cause) => Err(Error::Unreadable {
            path: path.to_owned(),
            cause,
        }),
    }
}
