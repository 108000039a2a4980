//! The memory and state of running statements, from whichever views this server has.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::connection::{Row, ServerConnection};
use super::error::{Error, ErrorReply};
use super::grants::MemoryView;
use crate::sql::Flavor;

/// Each gives id, memory, command and state.
const MARIADB: &str =
    "SELECT ID, MEMORY_USED, COMMAND, STATE FROM information_schema.PROCESSLIST WHERE ID IN";
const MYSQL: &str = "SELECT PROCESSLIST_ID, TOTAL_MEMORY, PROCESSLIST_COMMAND, PROCESSLIST_STATE \
                     FROM performance_schema.threads WHERE PROCESSLIST_ID IN";

/// The least time between two readings of the whole process list.
const HIDDEN_WAITS_GAP: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub id: u32,
    pub memory: Option<u64>,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Busy,
    LockWait,
    /// It waits for time to pass or for something outside the server, such as a replica.
    Sleeping,
    WaitingForClient,
    /// It has no statement, though its last reply may still be on its way to the client.
    Idle,
}

impl Activity {
    fn of(command: &str, state: &str) -> Self {
        match state {
            _ if command == "Sleep" => Self::Idle,
            "User sleep" => Self::Sleeping,
            "Sending to client"
            | "Receiving from client"
            | "Writing to net"
            | "Reading from net" => Self::WaitingForClient,
            _ if shows_lock_wait(state) => Self::LockWait,
            // MySQL's "waiting for handler commit" is the server's own work.
            _ if state.starts_with("Waiting ") => Self::Sleeping,
            _ => Self::Busy,
        }
    }
}

/// A statement that waits for a row lock keeps the state that it had, such as "updating".
pub(super) fn shows_lock_wait(state: &str) -> bool {
    matches!(state, "User lock" | "Waiting for table flush")
        || (state.starts_with("Waiting for") && state.ends_with(" lock"))
}

pub(super) struct SampleReader {
    pub memory: MemoryView,
    /// Used only if `memory` is readable.
    usage: &'static str,
    /// The waits for a client that `usage` does not show.
    hidden_waits: HashMap<u32, Activity>,
    hidden_due: Instant,
}

impl SampleReader {
    /// Finds out by trying what this account can read on this server.
    pub async fn probe(connection: &mut ServerConnection) -> Result<Self, Error> {
        const TABLE_DENIED: u16 = 1142;
        let usage = match connection.flavor() {
            Flavor::MariaDb => MARIADB,
            Flavor::MySql => MYSQL,
        };
        let memory = match connection
            .query(&format!("{usage} (CONNECTION_ID())"))
            .await?
        {
            Ok(rows) if !rows.is_empty() => MemoryView::Readable,
            Err(ErrorReply {
                code: TABLE_DENIED, ..
            }) => MemoryView::Denied,
            _ => MemoryView::Absent,
        };
        Ok(Self {
            memory,
            usage,
            hidden_waits: HashMap::new(),
            hidden_due: Instant::now(),
        })
    }

    /// Connections that have gone, or that the account may not see, are left out.
    pub async fn sample(
        &mut self,
        connection: &mut ServerConnection,
        ids: &[u32],
    ) -> Result<Vec<Sample>, Error> {
        let mut samples: Vec<_> = if self.memory == MemoryView::Readable {
            let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
            let rows = connection
                .query(&format!("{} ({})", self.usage, ids.join(",")))
                .await??;
            rows.iter().filter_map(parse).collect()
        } else {
            let ids: HashSet<_> = ids.iter().collect();
            process_list(connection)
                .await?
                .filter(|sample| ids.contains(&sample.id))
                .collect()
        };
        let is_busy = |sample: &Sample| sample.activity == Activity::Busy;
        if samples.iter().any(is_busy) && Instant::now() >= self.hidden_due {
            self.read_hidden_waits(connection).await?;
        }
        for sample in samples.iter_mut().filter(|sample| is_busy(sample)) {
            sample.activity = *self.hidden_waits.get(&sample.id).unwrap_or(&Activity::Busy);
        }
        Ok(samples)
    }

    async fn read_hidden_waits(&mut self, connection: &mut ServerConnection) -> Result<(), Error> {
        let began = Instant::now();
        self.hidden_waits.clear();
        // MySQL's performance schema shows a statement that is blocked on its client as "executing".
        if connection.flavor() == Flavor::MySql && self.memory == MemoryView::Readable {
            let stalled = process_list(connection)
                .await?
                .filter(|it| it.activity == Activity::WaitingForClient);
            self.hidden_waits
                .extend(stalled.map(|sample| (sample.id, sample.activity)));
        }
        // That walks every connection under a lock, so a server that finds it slow is
        // asked less often.
        let rest = (began.elapsed() * 5).clamp(HIDDEN_WAITS_GAP, Duration::from_secs(2));
        self.hidden_due = Instant::now() + rest;
        Ok(())
    }
}

/// Every connection, without its memory. MySQL's table of the same name will not
/// do: it cannot be read while any statement holds a four-byte character.
async fn process_list(
    connection: &mut ServerConnection,
) -> Result<impl Iterator<Item = Sample>, Error> {
    let rows = connection.query("SHOW PROCESSLIST").await??;
    Ok(rows.into_iter().filter_map(|row| {
        let (command, state) = (row.get(4)?, row.get(6)?);
        Some(Sample {
            id: row.first()?.parse().ok()?,
            memory: None,
            activity: Activity::of(command, state),
        })
    }))
}

fn parse(row: &Row) -> Option<Sample> {
    let [id, memory, command, state] = row.as_slice() else {
        return None;
    };
    Some(Sample {
        id: id.parse().ok()?,
        memory: memory.parse().ok(),
        activity: Activity::of(command, state),
    })
}
