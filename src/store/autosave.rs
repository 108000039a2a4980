//! Keeps pattern history and recent events across restarts.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Error, Store};
use crate::telemetry::{Event, EventKind, Telemetry};
use crate::workload::Patterns;

pub struct HistorySaver {
    store: Arc<Store>,
    telemetry: Arc<Telemetry>,
    /// Held while saving: the number of events that there had been at the last save.
    saved_events: Mutex<u64>,
    error: Mutex<Option<String>>,
}

impl HistorySaver {
    /// Fills the patterns and the events with what was last saved.
    pub fn restore(
        store: Arc<Store>,
        telemetry: Arc<Telemetry>,
        patterns: &Patterns,
    ) -> Result<Arc<Self>, Error> {
        telemetry.restore_events(store.events()?);
        store.restore_history(patterns)?;
        Ok(Arc::new(Self {
            saved_events: telemetry.event_count().into(),
            error: Mutex::default(),
            store,
            telemetry,
        }))
    }

    /// A failure stops nothing. It is an event, unless the last save failed in the same way.
    pub fn save(&self, patterns: &Patterns) {
        let reason = self.write(patterns).err().map(|error| error.to_string());
        let before = std::mem::replace(&mut *self.error.lock(), reason.clone());
        if let Some(reason) = reason.filter(|reason| before.as_ref() != Some(reason)) {
            let detail = format!("history is not being saved: {reason}");
            self.telemetry.event(Event::new(EventKind::Warning, detail));
        }
    }

    /// Why the last save failed, if it did.
    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    fn write(&self, patterns: &Patterns) -> Result<(), Error> {
        let mut saved_events = self.saved_events.lock();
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
