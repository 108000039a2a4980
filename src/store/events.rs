//! Recent events, so that who changed what, and how to undo it, outlasts a restart.

use rusqlite::Transaction;

use super::Store;
use super::error::{Error, Problem};
use crate::telemetry::{Event, EventKind};

const CHANGES_KEPT: i64 = 1_000;

impl Store {
    pub fn events(&self) -> Result<Vec<Event>, Error> {
        self.transact(|db| {
            let mut query =
                db.prepare("SELECT event FROM changes UNION ALL SELECT event FROM events")?;
            let texts = query.query_map([], |row| row.get::<_, String>(0))?;
            let mut events = Vec::new();
            for text in texts {
                // No rule depends on an event, so a bad one does not stop the start.
                match serde_json::from_str(&text?) {
                    Ok(event) => events.push(event),
                    Err(error) => tracing::warn!(%error, "skipping a stored event"),
                }
            }
            Ok(events)
        })
    }

    /// Replaces the saved events, but for changes, which [`Store::commit`] has written.
    pub fn save_events(&self, events: &[Event]) -> Result<(), Error> {
        self.transact(|db| {
            db.execute("DELETE FROM events", [])?;
            let mut insert = db.prepare("INSERT INTO events (event) VALUES (?)")?;
            for event in events
                .iter()
                .filter(|event| event.kind != EventKind::Changed)
            {
                insert.execute([serde_json::to_string(event)?])?;
            }
            Ok(())
        })
    }
}

pub fn add_change(db: &Transaction, event: &Event) -> Result<(), Problem> {
    db.execute(
        "INSERT INTO changes (event) VALUES (?)",
        [serde_json::to_string(event)?],
    )?;
    let oldest = db.last_insert_rowid() - CHANGES_KEPT;
    db.execute("DELETE FROM changes WHERE id <= ?", [oldest])?;
    Ok(())
}
