//! Blockers by MySQL's `metadata_locks`, which has every granted and pending request. It is empty
//! where its instrument is off, as by default on 5.7.

use std::collections::{BTreeSet, HashMap};

use super::lock_mode::Mode;
use super::questions::{Questions, hex, list};
use super::report::Table;
use crate::backend::error::Error;

const OBJECT: &str = "CAST(CONCAT_WS('/', OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME) AS BINARY)";

pub struct MetadataWait {
    pub table: Option<Table>,
    pub blockers: BTreeSet<u32>,
    /// Differs between two waits of a thread, as far as the server tells them apart.
    pub lock_id: String,
}

struct Ticket<'a> {
    thread: u32,
    mode: Mode,
    is_pending: bool,
    id: &'a str,
}

pub async fn read(questions: &mut Questions<'_>) -> Result<HashMap<u32, MetadataWait>, Error> {
    // Statistics are locked by column, which 5.7 cannot be asked for.
    let sql = format!(
        "SELECT DISTINCT {OBJECT} FROM performance_schema.metadata_locks \
         WHERE LOCK_STATUS = 'PENDING' AND OBJECT_TYPE <> 'COLUMN STATISTICS' LIMIT 1000"
    );
    let awaited = questions.optional(&sql).await?.concat();
    if awaited.is_empty() {
        return Ok(HashMap::new());
    }
    // The locks of a detached XA transaction stay under the name of the thread that prepared it,
    // and only their SOURCE tells them from its own.
    // A low max_write_lock_count changes the order of the queue, at moments that cannot be seen.
    let sql = format!(
        "SELECT OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME, PROCESSLIST_ID, LOCK_TYPE, LOCK_STATUS, \
         CONCAT(OWNER_EVENT_ID, ':', OBJECT_INSTANCE_BEGIN), @@max_write_lock_count >= 4294967295 \
         FROM performance_schema.metadata_locks \
         STRAIGHT_JOIN performance_schema.threads ON THREAD_ID = OWNER_THREAD_ID \
         WHERE {OBJECT} IN ({}) AND (LOCK_STATUS = 'PENDING' \
         OR LOCK_STATUS = 'GRANTED' AND SOURCE NOT LIKE 'mdl.cc:%') LIMIT 20000",
        list(awaited.iter().map(|object| hex(object)))
    );
    let rows = questions.optional(&sql).await?;
    let mut has_usual_order = true;
    let mut objects = HashMap::<_, Vec<_>>::new();
    for row in rows.iter().filter_map(|row| row.first_chunk()) {
        let [kind, schema, name, thread, mode, status, id, usual_order] = row;
        has_usual_order &= usual_order == "1";
        if let (Ok(thread), Some(mode)) = (thread.parse(), Mode::named(mode)) {
            objects
                .entry((kind, schema, name))
                .or_default()
                .push(Ticket {
                    thread,
                    mode,
                    is_pending: status == "PENDING",
                    id,
                });
        }
    }

    let mut waits = HashMap::new();
    for ((kind, schema, name), tickets) in &objects {
        for request in tickets.iter().filter(|ticket| ticket.is_pending) {
            let blocks = |other: &&Ticket| {
                if other.is_pending {
                    has_usual_order && request.mode.yields_to(other.mode)
                } else {
                    request.mode.conflicts_with(other.mode)
                }
            };
            let wait = MetadataWait {
                table: (*kind == "TABLE").then(|| ((*schema).clone(), (*name).clone())),
                blockers: tickets.iter().filter(blocks).map(|it| it.thread).collect(),
                lock_id: request.id.to_owned(),
            };
            waits.insert(request.thread, wait);
        }
    }
    Ok(waits)
}
