//! The clock's own connection to one server, so that it never stands in the way of a cancel.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::monitor::{Finding, Monitor, Target};
use super::position::Position;
use super::progress::Reading;
use super::setup::Setup;
use crate::backend::connection::{ServerConnection, Unanswered};
use crate::backend::control_connection::log_in;
use crate::backend::control_pool::PATIENCE;
use crate::backend::dialer::Dialer;
use crate::backend::error::{Error, within};
use crate::net::Party;
use crate::sql::Flavor;

/// Between readings of the position, while no read waits.
pub(super) const PERIOD: Duration = Duration::from_millis(100);
const SETUP_PERIOD: Duration = Duration::from_millis(500);
/// A server that takes longer over an answer counts as down until it gives one.
const SILENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
/// Between logins that are refused or lack a grant, and between look-ups of the server's name.
const SLOW_RETRY: Duration = Duration::from_secs(2);
/// How many readings without progress follow each other at once. A timer's least wait is longer
/// than most replicas take.
const EAGER_READINGS: u32 = 16;
const SHORT_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Poller {
    pub target: Target,
    pub dialer: ArcSwap<Dialer>,
    pub monitor: Arc<Monitor>,
    pub stop: CancellationToken,
}

impl Poller {
    /// Runs until it is stopped.
    pub async fn run(self: Arc<Self>) {
        while !self.stop.is_cancelled() {
            let Err(error) = self.connect_and_poll().await else {
                continue;
            };
            self.record(Finding::Fault(error.to_string()));
            let pause = match error {
                Error::Refused(_) | Error::Login(_) => SLOW_RETRY,
                _ => RETRY,
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn connect_and_poll(&self) -> Result<(), Error> {
        let (dialer, unanswered) = (self.dialer.load_full(), Unanswered::default());
        let login = log_in(Arc::clone(&dialer), &unanswered);
        let (mut connection, address) = self.ask(login).await?;
        // A server's defaults could cut the answers short, or keep a transaction open.
        let session = "SET SESSION sql_select_limit = 1000000, autocommit = 1, sql_mode = ''";
        self.ask(async { Ok(connection.query(session).await??) })
            .await?;
        tokio::select! {
            outcome = self.poll(&mut connection) => outcome?,
            () = moved(&dialer, address) => {
                return Err(Party::Server.fault("its name now leads to another address").into());
            }
        }
        connection.quit().await;
        Ok(())
    }

    /// Returns when it is stopped, or needs a new connection: a GRANT reaches no old one.
    async fn poll(&self, connection: &mut ServerConnection) -> Result<(), Error> {
        let (opened, mut is_first) = (Instant::now(), true);
        let mut fruitless = 0;
        loop {
            let setup = self.ask(Setup::read(connection)).await?;
            if setup.lacks_a_grant() && opened.elapsed() > SLOW_RETRY && !is_first {
                return Ok(());
            }
            self.record(Finding::Setup { setup, is_first });
            is_first = false;
            let next_setup = Instant::now() + SETUP_PERIOD;
            loop {
                let before = self.reached();
                let reading = self.ask(self.read_position(connection)).await?;
                self.record(Finding::Position(reading));
                let is_stuck = self.reached() == before && self.monitor.is_awaited(&self.target);
                fruitless = if is_stuck { fruitless + 1 } else { 0 };
                if fruitless > EAGER_READINGS {
                    sleep(SHORT_PAUSE).await;
                }
                if self
                    .stop
                    .run_until_cancelled(self.next_turn())
                    .await
                    .is_none()
                {
                    return Ok(());
                }
                if Instant::now() >= next_setup {
                    break;
                }
            }
        }
    }

    fn reached(&self) -> Option<Instant> {
        match &self.target {
            Target::Primary => self.monitor.sampled(),
            Target::Replica(replica) => replica.fresh_as_of(),
        }
    }

    /// Waits out the period, unless a read needs an answer sooner.
    async fn next_turn(&self) {
        let demand = match &self.target {
            Target::Primary => &self.monitor.primary_demand,
            Target::Replica(replica) => &replica.demand,
        };
        let awaited = async {
            while !self.monitor.is_awaited(&self.target) {
                demand.wake.notified().await;
            }
        };
        let _ = timeout_at((Instant::now() + PERIOD).into(), awaited).await;
    }

    /// Both servers put a commit in these before they acknowledge it, and on a replica only once
    /// it is visible.
    async fn read_position(&self, connection: &mut ServerConnection) -> Result<Reading, Error> {
        let flavor = connection.flavor();
        let sql = match (flavor, &self.target) {
            (Flavor::MySql, _) => "SELECT @@global.gtid_executed",
            (Flavor::MariaDb, Target::Primary) => "SELECT @@global.gtid_binlog_pos",
            (Flavor::MariaDb, Target::Replica(_)) => "SELECT @@global.gtid_slave_pos",
        };
        let began = Instant::now();
        let [text] = connection.row(sql).await?;
        Ok(Reading {
            position: Position::parse(flavor, &text)?,
            began,
            ended: Instant::now(),
        })
    }

    /// A silence is reported early, and the answer still awaited: a frozen server would count
    /// abandoned logins toward blocking this host.
    async fn ask<T>(&self, question: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut question = pin!(within(PATIENCE, question));
        if let Ok(answer) = timeout(SILENCE, &mut question).await {
            return answer;
        }
        self.record(Finding::Fault(Error::Timeout(SILENCE).to_string()));
        question.await
    }

    fn record(&self, finding: Finding) {
        if !self.stop.is_cancelled() {
            self.monitor.record(&self.target, finding);
        }
    }
}

/// Returns once the server's name no longer leads to `address`, as after a failover by DNS.
async fn moved(dialer: &Dialer, address: Option<SocketAddr>) {
    let Some(address) = address else {
        return std::future::pending().await;
    };
    loop {
        sleep(SLOW_RETRY).await;
        if dialer.has_left(address).await {
            return;
        }
    }
}
