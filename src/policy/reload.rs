//! Reads the settings and the groups file again, for `wlm reload` and SIGHUP.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::error::{Error, invalid};
use super::file_watcher::GroupsFileWatcher;
use super::manager::{Change, PolicyManager};
use crate::config::Settings;
use crate::telemetry::{Event, EventKind, Telemetry};

/// Reads and checks the settings again, and changes nothing yet.
pub type ReadSettings = Box<dyn Fn() -> Result<Reloaded, String> + Send + Sync>;

pub struct Reloaded {
    pub settings: Arc<Settings>,
    /// Puts them in force in the rest of the proxy, once the groups and rules have agreed with them.
    pub publish: Box<dyn FnOnce() + Send>,
}

pub struct Reloader {
    /// Locked for a whole reload, so that two publish in the order in which they were checked.
    read: Mutex<ReadSettings>,
    policy: Arc<PolicyManager>,
    groups_file: Arc<GroupsFileWatcher>,
    telemetry: Arc<Telemetry>,
    last_outcome: Mutex<Option<String>>,
}

impl Reloader {
    pub fn new(
        read: ReadSettings,
        policy: Arc<PolicyManager>,
        groups_file: Arc<GroupsFileWatcher>,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            read: Mutex::new(read),
            policy,
            groups_file,
            telemetry,
            last_outcome: Mutex::default(),
        })
    }

    /// Returns the detail of its change. A failure too is an event.
    pub fn reload(&self, user: Option<&str>) -> Result<String, Error> {
        let read = self.read.lock();
        let outcome = read().map_err(invalid).and_then(|it| self.apply(it, user));
        let time = self.policy.current().show_time(Timestamp::now());
        *self.last_outcome.lock() = Some(match &outcome {
            Ok(_) => format!("succeeded at {time}"),
            Err(error) => {
                let detail = format!("the reload failed and changed nothing: {error}");
                self.telemetry.event(Event {
                    user: user.map(str::to_owned),
                    ..Event::new(EventKind::Warning, detail)
                });
                format!("failed at {time}: {error}")
            }
        });
        outcome
    }

    /// How the last reload went, in words.
    pub fn last_outcome(&self) -> Option<String> {
        self.last_outcome.lock().clone()
    }

    fn apply(&self, reloaded: Reloaded, user: Option<&str>) -> Result<String, Error> {
        let detail = self.policy.change::<Error>(user, |draft| {
            draft.reload(Arc::clone(&reloaded.settings))?;
            Ok(Change::new("reload success"))
        })?;
        (reloaded.publish)();
        self.groups_file.forget_error();
        Ok(detail)
    }
}
