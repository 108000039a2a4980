//! Since when MySQL has shown metadata locks, of which named locks are a kind. One that was taken
//! while it did not stays unseen.

use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct LockVisibility {
    hidden_at: Mutex<Option<Instant>>,
}

impl LockVisibility {
    /// Gives 1 if it shows them now.
    pub const QUERY: &str = "SELECT COUNT(*) FROM performance_schema.setup_instruments i, \
        performance_schema.setup_consumers c WHERE i.NAME = 'wait/lock/metadata/sql/mdl' AND i.ENABLED = 'YES' \
        AND c.NAME = 'global_instrumentation' AND c.ENABLED = 'YES'";

    /// Takes in whether it shows them now.
    pub fn has_shown_locks_since(&self, since: Instant, shows_them: bool) -> bool {
        let mut hidden_at = self.hidden_at.lock();
        if !shows_them {
            *hidden_at = Some(Instant::now());
        }
        hidden_at.is_none_or(|at| at < since)
    }
}
