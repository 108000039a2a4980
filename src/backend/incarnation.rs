//! Telling a server from the one that had its address before a restart or a failover.

use std::time::{Duration, Instant};

use super::connection::{ServerConnection, number};
use super::error::Error;

/// One server from its start to its stop. Thread ids mean nothing outside it.
#[derive(Clone)]
pub(super) struct Incarnation {
    identity: [String; 3],
    /// When the connection to it was made.
    seen: Instant,
    /// Its age then, give or take [`Incarnation::SLACK`].
    uptime: Duration,
    /// When it was found in the place of another server, whose sessions its age cannot rule out.
    replaced: Option<Instant>,
}

impl Incarnation {
    /// The server counts its uptime in whole seconds, and its answer takes time to arrive.
    const SLACK: Duration = Duration::from_secs(2);

    pub async fn read(
        connection: &mut ServerConnection,
        previous: Option<&Self>,
    ) -> Result<Self, Error> {
        let identity = connection
            .row("SELECT @@hostname, @@port, @@server_id")
            .await?;
        let [_, uptime] = connection.row("SHOW GLOBAL STATUS LIKE 'Uptime'").await?;
        // A clock that is set back makes the uptime wrap round.
        let uptime = Duration::from_secs(number(&uptime)?.min(u32::MAX.into()));
        Ok(Self::after(previous, identity, Instant::now(), uptime))
    }

    fn after(
        previous: Option<&Self>,
        identity: [String; 3],
        now: Instant,
        uptime: Duration,
    ) -> Self {
        let replaced = previous.and_then(|known| match known.identity == identity {
            true => known.replaced,
            false => Some(now),
        });
        Self {
            identity,
            seen: now,
            uptime,
            replaced,
        }
    }

    /// Whether it was first seen, and by its age may have started, after this moment.
    pub fn began_after(&self, moment: Instant) -> bool {
        self.seen > moment && self.seen - moment + Self::SLACK / 2 >= self.uptime
    }

    /// Whether a session that was opened at `opened`, and still seemed alive at `alive`, can be
    /// one of this incarnation's. A session soon notices that its server has gone, so it is the second
    /// test that tells the two sides of a quick restart apart.
    pub fn has_session(&self, opened: Instant, alive: Instant) -> bool {
        let before_seen = |moment| self.seen.saturating_duration_since(moment);
        self.replaced.is_none_or(|replaced| opened >= replaced)
            && before_seen(opened) <= self.uptime + Self::SLACK
            && before_seen(alive) <= self.uptime.saturating_sub(Self::SLACK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(previous: Option<&Incarnation>, host: &str, now: Instant, uptime: u64) -> Incarnation {
        let identity = [host, "3306", "1"].map(String::from);
        Incarnation::after(previous, identity, now, Duration::from_secs(uptime))
    }

    #[test]
    fn sessions_outlive_a_reconnect_but_not_a_restart_or_a_failover() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = seen(None, "a", at(0), 500);

        let reconnected = seen(Some(&first), "a", at(100), 600);
        assert!(reconnected.has_session(at(10), at(99)));

        let restarted = seen(Some(&first), "a", at(100), 1);
        assert!(!restarted.has_session(at(10), at(101)));
        assert!(
            !restarted.has_session(at(98), at(99)),
            "a cancel that was pending"
        );
        assert!(
            restarted.has_session(at(99), at(101)),
            "a pool that was quicker than us"
        );

        let replaced = seen(Some(&first), "b", at(100), 9_000);
        let replaced = seen(Some(&replaced), "b", at(110), 9_010);
        assert!(!replaced.has_session(at(10), at(111)));
        assert!(replaced.has_session(at(101), at(111)));
    }
}
