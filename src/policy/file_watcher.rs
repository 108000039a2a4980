//! Puts the groups file in force when it changes.
//!
//! It is polled and compared by content. That one way sees a write in place, a rename, a swapped
//! symbolic link and a change on a network mount alike.

use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Error;
use super::manager::{Change, PolicyManager};
use crate::backend::{Backend, ServerFacts};
use crate::telemetry::{Event, EventKind, Telemetry};

pub struct GroupsFileWatcher {
    policy: Arc<PolicyManager>,
    backend: Arc<Backend>,
    telemetry: Arc<Telemetry>,
    refused: Mutex<Option<RefusedFile>>,
    reported: Mutex<Option<String>>,
}

/// A file that could not be put in force.
struct RefusedFile {
    /// `None` if the file could not be read.
    digest: Option<u128>,
    /// With another revision or other facts the file gets another try: a rule that stood in its way
    /// may be gone, or a grant given.
    revision: u64,
    server: Option<Arc<ServerFacts>>,
    reason: String,
}

impl GroupsFileWatcher {
    pub fn new(
        policy: Arc<PolicyManager>,
        backend: Arc<Backend>,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            policy,
            backend,
            telemetry,
            refused: Mutex::default(),
            reported: Mutex::default(),
        })
    }

    /// Why the groups file, as it now stands, is not the one in force.
    pub fn error(&self) -> Option<String> {
        self.reported.lock().clone()
    }

    /// A bad file is reported only when a second poll finds it unchanged, since the first may have
    /// caught it half written.
    pub fn poll(&self) {
        let current = self.policy.current();
        let Some(file) = &current.file else { return };
        let digest = file.digest_on_disk();
        if digest == Some(file.digest) {
            return self.forget_error();
        }
        let earlier = self.refused.lock().take();
        let earlier = earlier.filter(|refused| refused.digest == digest);
        let is_settled = earlier.is_some();
        let (revision, server) = (current.revision(), self.backend.facts());
        let reason = match earlier {
            Some(refused) if refused.revision == revision && refused.server == server => {
                refused.reason
            }
            _ => match self.load() {
                Ok(_) => return self.forget_error(),
                Err(error) => error.to_string(),
            },
        };
        if is_settled {
            self.report(&reason);
        }
        *self.refused.lock() = Some(RefusedFile {
            digest,
            revision,
            server,
            reason,
        });
    }

    pub(super) fn forget_error(&self) {
        *self.refused.lock() = None;
        *self.reported.lock() = None;
    }

    fn load(&self) -> Result<String, Error> {
        self.policy.change(None, |draft| {
            draft.reload(Arc::clone(&draft.base().settings))?;
            Ok(Change::new("read the groups file again"))
        })
    }

    fn report(&self, reason: &str) {
        let mut reported = self.reported.lock();
        if reported.as_deref() != Some(reason) {
            let detail = format!("the old groups stay in force: {reason}");
            self.telemetry.event(Event::new(EventKind::Warning, detail));
            *reported = Some(reason.to_owned());
        }
    }
}
