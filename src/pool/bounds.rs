//! How many connections the sessions may have on one server.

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

impl ServerCount {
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
        let work = open - step.max(usize::from(open > 2));
        Self {
            target: work - step,
            work,
            open,
        }
    }
}

#[cfg(test)]
mod tests {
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
        assert_eq!(bounds(Some(100), count(134)), [9, 9, 10]);
        assert_eq!(bounds(Some(2), None), [2, 2, 2]);
        assert_eq!(bounds(None, count(200)), [1, 1, 1]);
    }
}
