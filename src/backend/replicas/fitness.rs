//! Why a replica is left out, judged from how it and the servers above it are set up.

use super::position::Position;
use super::setup::{Channel, Setup};

/// Why a replica serves no reads. It comes back by itself once the cause has gone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeftOut {
    #[error("it has not been checked yet")]
    Unchecked,
    #[error("a connection to it has just failed")]
    Doubted,
    #[error("it is no longer configured")]
    Removed,
    #[error("it is down: {0}")]
    Down(String),
    #[error("the primary's position cannot be read: {0}")]
    PrimaryUnread(String),
    #[error("the primary has no binary log (log_bin)")]
    NoBinaryLog,
    #[error("gtid_mode is not ON on {0}")]
    NoGtids(&'static str),
    #[error("it is not a replica of this primary: {0}")]
    NotAReplica(&'static str),
    #[error(
        "it replicates from server {0}, which is neither the primary nor a configured replica of it"
    )]
    UnknownSource(String),
    #[error("it has transactions that the primary lacks")]
    Ahead,
    #[error("it is writable (read_only is off)")]
    Writable,
    #[error("{server} has the filter {filter}, so rows may be missing")]
    Filtered { server: String, filter: String },
    #[error("the control account cannot see the filters of {server}; run: {grant}")]
    NoGrant { server: String, grant: String },
}

impl LeftOut {
    /// Whether it ends within a round of the clock, and is not worth an operator's attention.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unchecked | Self::Doubted)
    }
}

/// The servers that a replica's rows may have come through.
pub(super) struct Topology<'a> {
    pub primary: &'a Setup,
    pub replicas: Vec<(&'a str, &'a Setup)>,
}

impl Topology<'_> {
    /// Whether the clock can measure this replica's lag.
    pub fn check_measurable(&self, replica: &Setup, position: &Position) -> Result<(), LeftOut> {
        let primary = self.primary;
        let is_foreign = |channels: &[Channel]| {
            !position.has_writes_of(&primary.identity)
                && !channels.iter().any(|it| {
                    it.source
                        .as_ref()
                        .is_some_and(|id| self.server(id).is_some())
                })
        };
        Err(match replica.channels.as_deref() {
            _ if !primary.has_binary_log => LeftOut::NoBinaryLog,
            _ if !primary.has_gtids => LeftOut::NoGtids("the primary"),
            _ if replica.flavor != primary.flavor => {
                LeftOut::NotAReplica("one is MariaDB and the other MySQL")
            }
            _ if replica.identity.id == primary.identity.id => {
                LeftOut::NotAReplica("it has the primary's own server id")
            }
            Ok([]) => LeftOut::NotAReplica("it has no replication source"),
            _ if !replica.has_gtids => LeftOut::NoGtids("this replica"),
            Ok(channels) if is_foreign(channels) => {
                LeftOut::NotAReplica("it has had nothing from it")
            }
            _ => return Ok(()),
        })
    }

    /// Whether a replica that has the primary's position also has its rows, and no others.
    pub fn check_readable(&self, replica: &Setup) -> Result<(), LeftOut> {
        self.check_way("this replica", replica, self.replicas.len())?;
        check_log("the primary", self.primary)?;
        if !replica.is_read_only {
            return Err(LeftOut::Writable);
        }
        Ok(())
    }

    /// A filter anywhere on the way lets the position through without the rows, so every server on
    /// it must be known. With several sources, one way must lead to the primary.
    fn check_way(&self, name: &str, server: &Setup, hops: usize) -> Result<(), LeftOut> {
        let channels = server.channels.as_ref().map_err(|it| no_grant(name, it))?;
        if let Some(filter) = channels.iter().find_map(|it| it.filter.as_ref()) {
            return Err(filtered(name, filter));
        }
        let mut outcome = Err(LeftOut::NotAReplica("its sources do not lead there"));
        for channel in channels {
            // MariaDB forgets its source's id when it restarts, and gets nothing until it has it again.
            let Some(id) = &channel.source else {
                outcome = Ok(());
                continue;
            };
            outcome = match self.server(id) {
                Some((None, _)) => return Ok(()),
                Some((Some(name), relay)) if hops > 0 => {
                    let name = format!("replica '{name}'");
                    check_log(&name, relay).and(self.check_way(&name, relay, hops - 1))
                }
                _ => Err(LeftOut::UnknownSource(id.clone())),
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The server with this id, and its name unless it is the primary.
    fn server(&self, id: &str) -> Option<(Option<&str>, &Setup)> {
        let replicas = self.replicas.iter().map(|(name, it)| (Some(*name), *it));
        let mut servers = [(None, self.primary)].into_iter().chain(replicas);
        servers.find(|(_, it)| it.identity.id == id)
    }
}

fn check_log(name: &str, server: &Setup) -> Result<(), LeftOut> {
    match &server.log_filter {
        Ok(None) => Ok(()),
        Ok(Some(filter)) => Err(filtered(name, filter)),
        Err(grant) => Err(no_grant(name, grant)),
    }
}

fn filtered(server: &str, filter: &str) -> LeftOut {
    LeftOut::Filtered {
        server: server.into(),
        filter: filter.into(),
    }
}

fn no_grant(server: &str, grant: &str) -> LeftOut {
    LeftOut::NoGrant {
        server: server.into(),
        grant: grant.into(),
    }
}
