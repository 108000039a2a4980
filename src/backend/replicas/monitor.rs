//! Takes what the pollers find, runs the clock on it, and publishes each replica's standing.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::demand::Demand;
use super::fitness::{LeftOut, Topology};
use super::history::History;
use super::progress::{Freshness, Progress, Reading};
use super::replica::{Replica, Standing};
use super::setup::Setup;
use crate::telemetry::{Event, EventKind, Telemetry};

/// The server that a poller reads.
#[derive(Clone)]
pub(super) enum Target {
    Primary,
    Replica(Arc<Replica>),
}

pub(super) enum Finding {
    /// The first on a new connection comes before any reading on it.
    Setup {
        setup: Setup,
        is_first: bool,
    },
    Position(Reading),
    Fault(String),
}

pub(super) struct Monitor {
    findings: Mutex<Findings>,
    /// When the latest sample of the primary began.
    sampled: Mutex<Option<Instant>>,
    pub primary_demand: Demand,
    /// A replica has become fresher, been left out or come back.
    pub changed: Notify,
    telemetry: Arc<Telemetry>,
}

#[derive(Default)]
struct Findings {
    primary: Server,
    /// The next sample may be of a restarted primary, or another.
    is_primary_new: bool,
    history: History,
    members: Vec<Member>,
}

#[derive(Default)]
struct Server {
    setup: Option<Setup>,
    fault: Option<String>,
}

struct Member {
    replica: Arc<Replica>,
    server: Server,
    progress: Progress,
    /// The reason that operators were last given.
    reported: Option<LeftOut>,
}

impl Monitor {
    pub fn new(telemetry: Arc<Telemetry>) -> Self {
        Self {
            findings: Mutex::default(),
            sampled: Mutex::default(),
            primary_demand: Demand::default(),
            changed: Notify::new(),
            telemetry,
        }
    }

    pub fn sampled(&self) -> Option<Instant> {
        *self.sampled.lock()
    }

    pub fn primary_fault(&self) -> Option<String> {
        self.findings.lock().primary.fault.clone()
    }

    /// Keeps what is known of the replicas that stay.
    pub fn set_replicas(&self, replicas: &[Arc<Replica>]) {
        let mut findings = self.findings.lock();
        let members = &mut findings.members;
        let is_gone = |it: &mut Member| !replicas.iter().any(|new| Arc::ptr_eq(new, &it.replica));
        for gone in members.extract_if(.., is_gone) {
            gone.replica.publish(LeftOut::Removed.into());
        }
        for replica in replicas {
            if !members.iter().any(|it| Arc::ptr_eq(&it.replica, replica)) {
                members.push(Member {
                    replica: Arc::clone(replica),
                    server: Server::default(),
                    progress: Progress::default(),
                    reported: None,
                });
            }
        }
        if replicas.is_empty() {
            *findings = Findings::default();
        }
        self.changed.notify_waiters();
    }

    pub fn record(&self, target: &Target, finding: Finding) {
        let mut findings = self.findings.lock();
        match target {
            Target::Primary => findings.record_of_primary(finding),
            Target::Replica(replica) => findings.record_of_replica(replica, finding),
        }
        *self.sampled.lock() = findings.history.latest().map(|it| it.last);
        let standings = findings.standings();
        let mut has_changed = false;
        for (member, standing) in findings.members.iter_mut().zip(standings) {
            if let Some(event) = member.news(standing.left_out.as_ref()) {
                self.telemetry.event(event);
            }
            has_changed |= member.replica.publish(standing);
            if matches!(target, Target::Primary) {
                member.replica.demand.wake.notify_one();
            }
        }
        drop(findings);
        if has_changed {
            self.changed.notify_waiters();
        }
    }

    /// Whether a waiting read needs this server to be asked again.
    pub fn is_awaited(&self, target: &Target) -> bool {
        let now = Instant::now();
        match target {
            Target::Primary => self.primary_demand.wanted(now) > self.sampled(),
            Target::Replica(replica) => {
                replica.demand.wanted(now).min(self.sampled()) > replica.fresh_as_of()
            }
        }
    }
}

impl Findings {
    fn record_of_primary(&mut self, finding: Finding) {
        match finding {
            Finding::Setup { setup, is_first } => {
                self.primary.setup = Some(setup);
                self.is_primary_new |= is_first;
            }
            Finding::Position(reading) => {
                self.primary.fault = None;
                let went_back = self.history.push(reading.began, reading.position);
                let is_new = std::mem::take(&mut self.is_primary_new);
                for member in &mut self.members {
                    if went_back {
                        member.progress.withdraw();
                    } else if is_new {
                        member.progress.distrust();
                    }
                }
            }
            Finding::Fault(cause) => self.primary.fault = Some(cause),
        }
    }

    fn record_of_replica(&mut self, replica: &Arc<Replica>, finding: Finding) {
        let mut members = self.members.iter_mut();
        let Some(member) = members.find(|it| Arc::ptr_eq(&it.replica, replica)) else {
            return;
        };
        match finding {
            Finding::Setup { setup, .. } => {
                replica.note_server(&setup.server_id);
                member.server.setup = Some(setup);
            }
            Finding::Position(reading) => {
                member.server.fault = None;
                member.progress.read(reading);
            }
            Finding::Fault(cause) => {
                member.server.fault = Some(cause);
                member.progress.lose();
            }
        }
    }

    /// In the order of the members. While the primary is silent its last sample stands, and ages.
    fn standings(&mut self) -> Vec<Standing> {
        let primary = self.primary.setup.as_ref();
        let update = |it: &mut Member| {
            primary.map_or(Freshness::Unknown, |primary| {
                it.progress.update(&self.history, &primary.identity)
            })
        };
        let freshness: Vec<_> = self.members.iter_mut().map(update).collect();
        let members = self.members.iter();
        let setups = members.filter_map(|it| Some((&*it.replica.name, it.server.setup.as_ref()?)));
        let topology = primary.map(|primary| Topology {
            primary,
            replicas: setups.collect(),
        });
        // A replica's source may be one that has yet to answer for the first time.
        let is_new = |it: &Member| it.server.setup.is_none() && it.server.fault.is_none();
        let is_complete = !self.members.iter().any(is_new);
        let standing = |(member, freshness): (&Member, _)| {
            if let Some(cause) = &member.server.fault {
                return LeftOut::Down(cause.clone()).into();
            }
            if let (Some(cause), None) = (&self.primary.fault, self.history.latest()) {
                return LeftOut::PrimaryUnread(cause.clone()).into();
            }
            let standing = member.standing(topology.as_ref(), freshness);
            let standing = standing.unwrap_or_else(Standing::from);
            match standing.left_out {
                Some(LeftOut::UnknownSource(_) | LeftOut::NotAReplica(_)) if !is_complete => {
                    LeftOut::Unchecked.into()
                }
                _ => standing,
            }
        };
        self.members.iter().zip(freshness).map(standing).collect()
    }
}

impl Member {
    fn standing(
        &self,
        topology: Option<&Topology>,
        freshness: Freshness,
    ) -> Result<Standing, LeftOut> {
        let (Some(topology), Some(setup), Some(reading)) =
            (topology, &self.server.setup, self.progress.reading())
        else {
            return Err(LeftOut::Unchecked);
        };
        topology.check_measurable(setup, &reading.position)?;
        let left_out = topology.check_readable(setup).err();
        match freshness {
            Freshness::Unknown => Err(LeftOut::Unchecked),
            Freshness::Ahead => Err(LeftOut::Ahead),
            Freshness::Following {
                as_of,
                lag_from,
                behind,
            } => Ok(Standing {
                left_out,
                fresh: as_of,
                lag_from: Some(lag_from),
                read: Some(reading.began),
                behind,
            }),
        }
    }

    /// The event for a change in whether it is left out, or why. One outage is one event, however
    /// its errors differ.
    fn news(&mut self, left_out: Option<&LeftOut>) -> Option<Event> {
        let is_old = match (left_out, self.reported.as_ref()) {
            (Some(LeftOut::Down(_)), Some(LeftOut::Down(_))) => true,
            (now, before) => now == before || now.is_some_and(LeftOut::is_passing),
        };
        if is_old {
            return None;
        }
        self.reported = left_out.cloned();
        let name = &self.replica.name;
        Some(match left_out {
            Some(why) => Event::new(
                EventKind::Warning,
                format!("replica '{name}' is left out: {why}"),
            ),
            None => Event::new(
                EventKind::Changed,
                format!("replica '{name}' is back in use"),
            ),
        })
    }
}
