//! The settings in force: defaults filled in, and checked against each other.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use ipnet::IpNet;
use jiff::tz::TimeZone;
use tracing::Level;

use super::file::{ClientTls, File, LogFormat, read_text};
use super::{BackendUrl, Error, Limits, Secret, replicas};

/// Each field is described in docs/configuration.md.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub backend: BackendUrl,
    pub backend_memory: Option<u64>,
    /// By name, with what each takes from `backend` filled in.
    pub replicas: BTreeMap<String, BackendUrl>,
    /// `None` if each session keeps its server connection.
    pub sharing: Option<Sharing>,
    pub listen: SocketAddr,
    /// Load balancers, whose connections must begin with a PROXY header.
    pub trusted_proxies: Vec<IpNet>,
    /// Accounts, as `user@host`, that clients may reach from any address.
    pub proxied_accounts: Vec<String>,
    pub data_dir: PathBuf,
    pub groups: Option<PathBuf>,
    pub admins: Vec<String>,
    pub console: PathBuf,
    pub http: Option<SocketAddr>,
    /// Names, besides `localhost` and bare addresses, under which the dashboard answers.
    pub http_hosts: Vec<String>,
    pub threads: usize,
    pub time_zone: TimeZone,
    pub shutdown_grace: Duration,
    pub log_format: LogFormat,
    pub log_level: Level,
    pub tls: ClientTls,
    /// A user's name to the groups that it is in.
    pub user_groups: BTreeMap<String, Vec<String>>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// `None` follows the server's own limit.
    pub server_connections: Option<usize>,
    pub parks_between_statements: bool,
}

impl Settings {
    /// The settings that a file with this text gives, without flags or environment.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Self::resolve(File::parse(text, Path::new("settings"))?)
    }

    /// The control account's user may always run `wlm`.
    pub fn is_admin(&self, user: &str) -> bool {
        self.backend.user == user || self.admins.iter().any(|admin| admin == user)
    }

    pub fn groups_of(&self, user: &str) -> &[String] {
        self.user_groups.get(user).map_or(&[], Vec::as_slice)
    }

    /// For a reload: takes from `running` the settings that only a restart can change, and names
    /// those that differed.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut differing = Vec::new();
        macro_rules! keep {
            ($($($field:ident).+),*) => {$(
                if self.$($field).+ != running.$($field).+ {
                    self.$($field).+.clone_from(&running.$($field).+);
                    differing.push(stringify!($($field).+));
                }
            )*};
        }
        // A password can be rotated, but it is of no use to another account.
        let password =
            std::mem::replace(&mut self.backend.password, running.backend.password.clone());
        let same_account = self.backend.user == running.backend.user
            && self.backend.endpoint == running.backend.endpoint;
        keep!(
            backend,
            listen,
            data_dir,
            console,
            http,
            http_hosts,
            threads,
            shutdown_grace
        );
        keep!(
            log_format,
            log_level,
            limits.pattern_history,
            limits.cancel_wait,
            limits.server_silence
        );
        // Parked sessions need it.
        if self.sharing.is_none() && running.sharing.is_some() {
            self.sharing = running.sharing;
            differing.push("share_connections");
        }
        if same_account {
            self.backend.password = password;
        }
        differing
    }

    pub(super) fn resolve(file: File) -> Result<Self, Error> {
        if file.tls.cert.is_some() != file.tls.key.is_some() {
            return Err(Error::invalid("tls", "give both cert and key, or neither"));
        }
        if let Some(account) = file.proxied_accounts.iter().find(|a| !a.contains('@')) {
            let problem = format!("'{account}' is not an account; write it as user@host");
            return Err(Error::invalid("proxied_accounts", problem));
        }
        let time_zone = match &file.time_zone {
            Some(name) => TimeZone::get(name).map_err(|e| Error::invalid("time_zone", e))?,
            None => TimeZone::system(),
        };
        let log_level = file.log_level.as_deref().unwrap_or("info").parse();
        let log_level = log_level.map_err(|e| Error::invalid("log_level", e))?;
        let cores = || thread::available_parallelism().map_or(1, usize::from);

        let mut user_groups = BTreeMap::<String, Vec<String>>::new();
        for (group, users) in &file.user_groups {
            for user in users {
                user_groups
                    .entry(user.clone())
                    .or_default()
                    .push(group.clone());
            }
        }
        // An empty name would make an admin of the anonymous account.
        let admins = file.admins.iter().map(|user| user.trim().to_owned());
        let backend = file.backend()?;
        let replicas = replicas::resolve(&file.replica_words, file.replicas.as_ref(), &backend)?;
        let is_shared =
            file.share_connections || file.park_between_statements || !replicas.is_empty();
        if file.server_connections.is_some() && !is_shared {
            let problem =
                "it takes --share-connections; without that, limits.connections bounds them";
            return Err(Error::invalid("server_connections", problem));
        }
        Ok(Self {
            replicas,
            sharing: is_shared.then(|| Sharing {
                server_connections: file.server_connections.map(usize::from),
                parks_between_statements: file.park_between_statements,
            }),
            backend,
            data_dir: file.data_dir()?,
            console: file.console_path()?,
            admins: admins.filter(|user| !user.is_empty()).collect(),
            backend_memory: file.backend_memory,
            listen: file.listen.unwrap_or((Ipv4Addr::LOCALHOST, 3307).into()),
            trusted_proxies: file.trusted_proxies,
            proxied_accounts: file.proxied_accounts,
            groups: file.groups,
            http: file.http,
            http_hosts: file.http_hosts,
            threads: file.threads.map_or_else(cores, |n| n.get().into()),
            time_zone,
            shutdown_grace: file.shutdown_grace.unwrap_or(Duration::from_secs(10)),
            log_format: file.log_format.unwrap_or_default(),
            log_level,
            tls: file.tls,
            user_groups,
            limits: file.limits,
        })
    }
}

impl File {
    fn backend(&self) -> Result<BackendUrl, Error> {
        let url = self.backend.as_deref().ok_or_else(|| {
            let problem = "not set; name the server with --backend mysql://USER:PASSWORD@HOST:PORT";
            Error::invalid("backend", problem)
        })?;
        let mut backend: BackendUrl = url.parse().map_err(|e| Error::invalid("backend", e))?;
        if let Some(password) = &self.backend_password {
            backend.password = password.clone();
        } else if let Some(path) = &self.backend_password_file {
            backend.password = Secret(read_text(path)?.trim_end_matches(['\r', '\n']).into());
        }
        if let Some(statement) = &self.cancel_statement {
            let statement = statement.parse();
            backend.cancel_statement =
                statement.map_err(|e| Error::invalid("cancel_statement", e))?;
        }
        backend.send_proxy_header = self.send_proxy_header;
        Ok(backend)
    }

    fn data_dir(&self) -> Result<PathBuf, Error> {
        let platform = || Some(dirs::state_dir().or_else(dirs::data_dir)?.join("wlm-proxy"));
        let directory = self.data_dir.clone().or_else(platform);
        directory
            .ok_or_else(|| Error::invalid("data_dir", "this user has no home; give --data-dir"))
    }

    pub(super) fn console_path(&self) -> Result<PathBuf, Error> {
        match &self.console {
            Some(path) => Ok(path.clone()),
            None => Ok(self.data_dir()?.join("wlm.sock")),
        }
    }
}
