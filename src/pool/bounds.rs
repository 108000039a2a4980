//! How many connections the sessions may have on one server.

use std::ops::RangeInclusive;

/// The server's connections, as last counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerCount {
    /// Its `max_connections`.
    pub most: usize,
    /// Those that are not of this proxy's sessions.
    pub others: usize,
}

/// With sharing. Each is below the next by about a twentieth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    /// Idle sessions are parked down to this, so that a resume finds a connection ready.
    pub target: usize,
    /// For work. The rest is kept for logins, of which Ctrl-C is one.
    pub work: usize,
    pub open: usize,
}

/// For operators.
#[derive(Clone, Copy)]
pub struct ConnectionUse {
    pub count: Option<ServerCount>,
    /// Of this proxy's sessions, with the spares.
    pub open: usize,
    /// With sharing.
    pub limit: Option<usize>,
    pub waiting: usize,
    pub parks: u64,
}

impl ConnectionUse {
    /// All of the server's.
    pub fn used(&self) -> Option<usize> {
        self.count.map(|it| it.others + self.open)
    }
}

impl ServerCount {
    /// The server may or may not have counted the connections that were being opened or closed, so
    /// `own` is a range. The `last` figure for the others stands as far as that allows.
    pub(super) fn after(
        last: Option<Self>,
        most: usize,
        connected: usize,
        own: RangeInclusive<usize>,
    ) -> Self {
        let others = last
            .map_or(0, |it| it.others)
            .min(connected.saturating_sub(*own.start()))
            .max(connected.saturating_sub(*own.end()));
        Self { most, others }
    }

    /// For sessions.
    pub fn room(self) -> usize {
        self.most.saturating_sub(self.others)
    }

    /// What is kept free for clients that come by another way, and for errors of the count.
    fn margin(self) -> usize {
        (self.most / 20).clamp(1, 25)
    }

    /// Without sharing: how many waiters must go, when sessions have `open` connections.
    pub fn shortage(self, open: usize) -> usize {
        (open + 2 * self.margin()).saturating_sub(self.room())
    }
}

impl Bounds {
    pub fn new(configured: Option<usize>, count: Option<ServerCount>) -> Self {
        let following = count.map(|it| it.room().saturating_sub(it.margin()).max(1));
        let open = configured
            .into_iter()
            .chain(following)
            .min()
            .unwrap_or(usize::MAX / 2);
        let step = (open / 20).min(25);
        // A KILL of another account's parked session takes two.
        let for_logins = match open {
            ..=2 => 0,
            3..=9 => 1,
            _ => step.max(2),
        };
        let work = open - for_logins;
        Self {
            target: work - step,
            work,
            open,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_bounds_follow_the_server_and_never_pass_the_setting() {
        let count = |others| Some(ServerCount { most: 151, others });
        let bounds = |configured, count| {
            let Bounds { target, work, open } = Bounds::new(configured, count);
            [target, work, open]
        };
        assert_eq!(bounds(None, count(2)), [128, 135, 142]);
        assert_eq!(bounds(Some(100), count(2)), [90, 95, 100]);
        assert_eq!(bounds(Some(100), count(134)), [8, 8, 10]);
        assert_eq!(bounds(Some(2), None), [2, 2, 2]);
        assert_eq!(bounds(None, count(200)), [1, 1, 1]);
    }

    #[test]
    fn a_burst_of_logins_does_not_hide_the_other_clients() {
        let last = Some(ServerCount {
            most: 151,
            others: 100,
        });
        let others = |connected, own| ServerCount::after(last, 151, connected, own).others;
        assert_eq!(
            others(104, 4..=44),
            100,
            "none of 40 has reached the server"
        );
        assert_eq!(others(144, 4..=44), 100, "all have");
        assert_eq!(others(54, 4..=44), 50);
        assert_eq!(others(130, 4..=4), 126);
    }

    #[test]
    fn waiters_must_go_once_less_than_a_tenth_is_free() {
        let count = ServerCount {
            most: 151,
            others: 2,
        };
        assert_eq!(
            [0, 135, 136, 149].map(|it| count.shortage(it)),
            [0, 0, 1, 14]
        );
    }

    proptest! {
        #[test]
        fn there_is_always_a_connection_for_work_and_never_one_too_many(
            configured in of(1..2000_usize),
            count in of((0..2000_usize, 0..2000_usize)),
        ) {
            let count = count.map(|(most, others)| ServerCount { most, others });
            let Bounds { target, work, open } = Bounds::new(configured, count);
            prop_assert!(1 <= target && target <= work && work <= open);
            prop_assert!(work < open || open <= 2, "no room for Ctrl-C");
            prop_assert!(configured.is_none_or(|it| open <= it));
            prop_assert!(count.is_none_or(|it| open < it.room() || open == 1));
        }
    }
}
