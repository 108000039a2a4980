//! Whether a session's server thread is out of its own resource group. A plain value.

use std::sync::Arc;

use tokio::sync::Notify;

use super::lifecycle::{Clearance, Serial};

#[derive(Default)]
pub(super) struct Demotion {
    /// The last query that was considered. None is moved twice.
    considered: Option<Serial>,
    /// From just before the thread is moved until it is known to be back.
    recall: Option<Arc<Notify>>,
    is_overdue: bool,
}

impl Demotion {
    /// True once for each query.
    pub fn consider(&mut self, serial: Serial) -> bool {
        self.considered.replace(serial) != Some(serial)
    }

    /// The result is notified when the thread must come back.
    pub fn begin(&mut self) -> Arc<Notify> {
        Arc::clone(self.recall.insert(Arc::default()))
    }

    pub fn is_active(&self) -> bool {
        self.recall.is_some()
    }

    /// Asks for the thread to be put back, and says whether it is away.
    pub fn recall(&self) -> bool {
        self.recall.as_ref().map(|it| it.notify_one()).is_some()
    }

    pub fn mark_overdue(&mut self) {
        self.is_overdue = true;
    }

    pub fn end(&mut self) {
        (self.recall, self.is_overdue) = (None, false);
    }

    /// The next statement may be a checkout, and must not run at a report's priority.
    pub fn clearance(&self) -> Clearance {
        match self.recall {
            None => Clearance::Clear,
            Some(_) if self.is_overdue => Clearance::Demoted,
            Some(_) => Clearance::Wait,
        }
    }
}
