//! The work in the background: watching the groups file, and saving history and events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Error, Wlm};
use crate::telemetry::{Event, EventKind};

/// Two polls, which a bad file takes to be reported, stay well within two seconds.
const POLL_EVERY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(60);

impl Wlm {
    /// Never returns.
    pub async fn maintain(self: &Arc<Self>) {
        let watch = async {
            loop {
                tokio::time::sleep(POLL_EVERY).await;
                if self.state.load().file.is_some() {
                    let _ = self.blocking(Self::poll_groups_file).await;
                }
            }
        };
        let save = async {
            loop {
                tokio::time::sleep(SAVE_EVERY).await;
                self.save().await;
            }
        };
        tokio::join!(watch, save);
    }

    /// Saves history and events. A failure shows in the log and in `wlm status`, and stops nothing.
    pub async fn save(self: &Arc<Self>) {
        let error = self.blocking(Self::save_now).await.flatten().err();
        let reason = error.map(|error| error.reason().to_owned());
        let before = std::mem::replace(&mut *self.save_error.lock(), reason.clone());
        if let Some(reason) = reason.filter(|reason| before.as_ref() != Some(reason)) {
            let detail = format!("history is not being saved: {reason}");
            self.telemetry.event(Event::new(EventKind::Warning, detail));
        }
    }

    fn save_now(&self) -> Result<(), Error> {
        let mut saved_events = self.saved_events.lock();
        let patterns = self.admission.patterns();
        patterns.age(Instant::now());
        self.store.save_history(patterns)?;
        let count = self.telemetry.event_count();
        if count != *saved_events {
            self.store.save_events(&self.telemetry.events(usize::MAX))?;
            *saved_events = count;
        }
        Ok(())
    }
}
