//! Threads, and the waits that show in their state: all but those for rows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::questions::{Questions, list};
use super::report::{Lock, Table, ThreadInfo};
use super::statement::WaitingStatement;
use crate::backend::connection::Row;
use crate::backend::error::Error;
use crate::backend::facts::ServerFacts;
use crate::backend::sample::shows_lock_wait;

/// Before a performance schema that was denied or switched off is tried again.
const RETRY: Duration = Duration::from_secs(2);

/// Not `Debug`, since its text holds a user's literals.
pub struct Thread {
    pub info: ThreadInfo,
    pub state: String,
    /// Of its command, rounded down.
    pub age: Option<Duration>,
    /// Differs between two statements of a thread. On MySQL, only if their texts do.
    pub statement_id: u64,
    text: String,
    is_cut: bool,
}

pub type Threads = BTreeMap<u32, Thread>;

impl Thread {
    pub fn statement(&self, facts: &ServerFacts) -> Option<WaitingStatement> {
        WaitingStatement::read(&self.text, self.is_cut, &self.info.database, facts)
    }

    /// The lock that its state names, if it is on one of `tables`.
    pub fn awaited(&self, tables: Vec<Table>) -> Lock {
        match self.state.strip_prefix("Waiting for ") {
            None => Lock::Named,
            Some("table metadata lock" | "table level lock" | "table flush") => Lock::Table(tables),
            Some("schema metadata lock") => Lock::Table(Vec::new()),
            Some("global read lock" | "commit lock" | "backup lock") => Lock::ServerWide,
            Some(_) => Lock::Other,
        }
    }

    fn parse(row: Row, view: &View) -> Option<Self> {
        let mut row = row.into_iter();
        let [id, user, host, database, command, time, state, text, last] =
            std::array::from_fn(|_| row.next().unwrap_or_default());
        let age = time.parse().ok();
        let age = age.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let address = match host.rsplit_once(':') {
            Some((address, _)) if view.shows_port => address.to_owned(),
            _ => host,
        };
        let query_id = last.parse().ok().filter(|_| view.shows_query_id);
        Some(Self {
            info: ThreadInfo {
                id: id.parse().ok()?,
                user,
                address,
                database,
                idle: (command == "Sleep").then(|| age.unwrap_or_default()),
                transaction_age: None,
            },
            state,
            age,
            statement_id: query_id.unwrap_or_else(|| xxh3_64(text.as_bytes())),
            is_cut: text.len() >= view.cuts_text_at,
            text,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Filter<'a> {
    Waiting,
    Running,
    Ids(&'a BTreeSet<u32>),
}

impl Filter<'_> {
    fn sql(self, prefix: &str) -> String {
        match self {
            Self::Waiting => format!(
                "{prefix}STATE LIKE 'Waiting for % lock' \
                 OR {prefix}STATE IN ('User lock', 'Waiting for table flush')"
            ),
            Self::Running => format!("{prefix}COMMAND <> 'Sleep'"),
            Self::Ids(ids) => format!("{prefix}ID IN ({})", list(ids)),
        }
    }

    fn admits(self, thread: &Thread) -> bool {
        match self {
            Self::Waiting => shows_lock_wait(&thread.state),
            Self::Running => thread.info.idle.is_none(),
            Self::Ids(ids) => ids.contains(&thread.info.id),
        }
    }
}

struct View {
    /// Gives the columns of SHOW PROCESSLIST, in its order.
    select: &'static str,
    shows_port: bool,
    shows_query_id: bool,
    /// In bytes, less those of a character that may not have fitted.
    cuts_text_at: usize,
}

const MARIADB: View = View {
    select: "SELECT ID, USER, HOST, DB, COMMAND, TIME_MS / 1000, STATE, LEFT(INFO_BINARY, 1024), \
             QUERY_ID FROM information_schema.PROCESSLIST",
    shows_port: true,
    shows_query_id: true,
    cuts_text_at: 1020,
};

const PERFORMANCE_SCHEMA: View = View {
    select: "SELECT PROCESSLIST_ID, PROCESSLIST_USER, PROCESSLIST_HOST, PROCESSLIST_DB, \
             PROCESSLIST_COMMAND, PROCESSLIST_TIME, PROCESSLIST_STATE, \
             LEFT(CAST(PROCESSLIST_INFO AS BINARY), 1024) FROM performance_schema.threads",
    shows_port: false,
    shows_query_id: false,
    cuts_text_at: 1020,
};

/// With FULL its size would have no bound, and MySQL's table of the same name cannot be read while
/// any statement holds a four-byte character.
const SHOW: View = View {
    select: "SHOW PROCESSLIST",
    shows_port: true,
    shows_query_id: false,
    cuts_text_at: 96,
};

/// With their texts, this many threads fit in a reply.
const MAX_THREADS: usize = 6000;

#[derive(Default)]
pub struct ProcessList {
    /// When the performance schema last failed to list any thread.
    unreadable_at: Option<Instant>,
}

impl ProcessList {
    pub async fn read(
        &mut self,
        questions: &mut Questions<'_>,
        filter: Filter<'_>,
    ) -> Result<Threads, Error> {
        let (rows, view) = self.rows(questions, filter).await?;
        let threads = rows.into_iter().filter_map(|row| Thread::parse(row, &view));
        Ok(threads
            .filter(|thread| filter.admits(thread))
            .map(|thread| (thread.info.id, thread))
            .collect())
    }

    async fn rows(
        &mut self,
        questions: &mut Questions<'_>,
        filter: Filter<'_>,
    ) -> Result<(Vec<Row>, View), Error> {
        if questions.is_mariadb() {
            let (select, filter) = (MARIADB.select, filter.sql(""));
            let sql = format!("{select} WHERE {filter} LIMIT {MAX_THREADS}");
            return Ok((questions.ask(&sql).await??, MARIADB));
        }
        if self.unreadable_at.is_none_or(|at| at.elapsed() > RETRY) {
            // Our own row tells a schema that is switched off from a server where nothing waits.
            let (select, filter) = (PERFORMANCE_SCHEMA.select, filter.sql("PROCESSLIST_"));
            let sql = format!(
                "{select} WHERE {filter} OR PROCESSLIST_ID = CONNECTION_ID() LIMIT {MAX_THREADS}"
            );
            let rows = questions.optional(&sql).await?;
            if !rows.is_empty() {
                return Ok((rows, PERFORMANCE_SCHEMA));
            }
            self.unreadable_at = Some(Instant::now());
        }
        Ok((questions.ask(SHOW.select).await??, SHOW))
    }
}
