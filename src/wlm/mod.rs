//! `wlm` text to a command, and a command to a table. One file per family of statements.
//!
//! [`Wlm::open`] puts the stored rules and groups in force. Sessions and the console hand packets
//! to [`Wlm::execute`]. The owner runs [`Wlm::maintain`] for as long as the proxy serves, and
//! calls [`Wlm::save`] when it stops.

mod change;
mod cursor;
mod error;
mod export;
mod grants;
mod group;
mod groups_file;
mod help;
mod operate;
mod pattern;
mod protection;
mod rule;
mod rule_keys;
mod selector;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;
mod upkeep;
mod verb;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use error::{Error, OpenError};
pub use groups_file::check_groups_file;
pub use syntax::{holds_several, split};
pub use table::{Column, ColumnKind, Row, Table};
pub use verb::{Key, Verb, verbs};

use crate::admission::Admission;
use crate::backend::Backend;
use crate::config::Settings;
use crate::sql::Dialect;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::workload::Client;
use change::State;
use error::Cause;
use groups_file::Watch;
use syntax::Statement;
use verb::Access;

/// Replies are built in memory, so a packet gets no further ones once they hold this much.
const REPLY_BYTES: usize = 16 << 20;

pub struct Wlm {
    /// Readers take it without waiting for a change that is on its way to the disk.
    state: ArcSwap<State>,
    /// Held for the length of a change.
    changing: Mutex<()>,
    store: Store,
    admission: Arc<Admission>,
    backend: Arc<Backend>,
    telemetry: Arc<Telemetry>,
    reload: Reload,
    started: Instant,
    watch: Mutex<Watch>,
    reloading: Mutex<()>,
    /// How the last reload went, for `wlm status`.
    last_reload: Mutex<Option<String>>,
    /// Held while saving: the number of events that there had been at the last save.
    saved_events: Mutex<u64>,
    save_error: Mutex<Option<String>>,
}

/// Reads and checks the settings again, and changes nothing yet.
pub type Reload = Box<dyn Fn() -> Result<Reloaded, String> + Send + Sync>;

pub struct Reloaded {
    pub settings: Arc<Settings>,
    /// Puts them in force in the rest of the proxy, once the groups and rules have agreed with them.
    pub publish: Box<dyn FnOnce() + Send>,
}

/// Who sends a packet, and from what kind of session.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    /// Empty if the session has none.
    pub database: String,
    pub dialect: Dialect,
    pub admin: bool,
}

/// A statement and who sent it.
struct Request<'a> {
    caller: &'a Caller,
    statement: Statement,
}

impl Wlm {
    /// Fails if the store or the groups file cannot be read, or if the two do not agree.
    pub fn open(
        settings: Arc<Settings>,
        store: Store,
        admission: Arc<Admission>,
        backend: Arc<Backend>,
        telemetry: Arc<Telemetry>,
        reload: Reload,
    ) -> Result<Arc<Self>, OpenError> {
        let state = State::load(&store, settings)?;
        telemetry.restore_events(store.events()?);
        store.restore_history(admission.patterns())?;
        admission.install(state.policy.clone());
        if let Some(warning) = grants::warning(&backend, &state) {
            tracing::warn!("{warning}");
        }
        Ok(Arc::new(Self {
            state: ArcSwap::from_pointee(state),
            changing: Mutex::default(),
            saved_events: telemetry.event_count().into(),
            store,
            admission,
            backend,
            telemetry,
            reload,
            started: Instant::now(),
            watch: Mutex::default(),
            reloading: Mutex::default(),
            last_reload: Mutex::default(),
            save_error: Mutex::default(),
        }))
    }

    /// Runs the statements of a packet, up to the first that fails. There is always one reply or more.
    pub async fn execute(
        self: &Arc<Self>,
        caller: &Caller,
        text: &[u8],
    ) -> Vec<Result<Table, Error>> {
        if let Err(error) = self.check_size(text) {
            return vec![Err(error)];
        }
        let (caller, text) = (caller.clone(), text.to_vec());
        let replies = self
            .blocking(move |wlm| wlm.run_packet(&caller, &text))
            .await;
        replies.flatten().unwrap_or_else(|error| vec![Err(error)])
    }

    fn run_packet(&self, caller: &Caller, text: &[u8]) -> Result<Vec<Result<Table, Error>>, Error> {
        let mut replies = Vec::new();
        let mut bytes = 0;
        for statement in syntax::parse(text, caller.dialect)? {
            let reply = match bytes {
                ..REPLY_BYTES => self.run(&Request { caller, statement }),
                _ => Err(Cause::Limit.because(
                    "the replies to this packet have reached 16MB; send fewer statements at once",
                )),
            };
            let Ok(table) = &reply else {
                replies.push(reply);
                break;
            };
            bytes += table.bytes();
            replies.push(reply);
        }
        Ok(replies)
    }

    fn run(&self, request: &Request) -> Result<Table, Error> {
        let verb = request.verb;
        if verb.access == Access::Admin {
            request.require_admin(verb.name)?;
        }
        Ok(Table {
            columns: verb.columns,
            rows: (verb.run)(self, request)?,
        })
    }

    fn check_size(&self, text: &[u8]) -> Result<(), Error> {
        let limit = self.state.load().settings.limits.wlm_statement;
        if text.len() > limit {
            return Err(Cause::Limit.because(format_args!(
                "the statement has {} bytes (limits.wlm_statement={limit})",
                text.len()
            )));
        }
        Ok(())
    }

    /// The work goes on if the caller goes away, so a change is never left half made.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let wlm = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || work(&wlm)).await;
        done.map_err(|error| Cause::Internal.because(error))
    }
}

/// The columns of a statement's reply, for preparing it. Only its verb is read.
pub fn columns(text: &[u8]) -> Result<&'static [Column], Error> {
    Ok(syntax::first_verb(text)?.columns)
}

impl Request<'_> {
    fn user(&self) -> &str {
        &self.caller.client.user
    }

    fn require_admin(&self, what: &str) -> Result<(), Error> {
        if self.caller.admin {
            return Ok(());
        }
        Err(Cause::Denied.because(format_args!(
            "user {} may not run {what}; that takes the console, the control account or a user named by --admin",
            crate::notation::excerpt(self.user())
        )))
    }
}

impl Deref for Request<'_> {
    type Target = Statement;

    fn deref(&self) -> &Statement {
        &self.statement
    }
}
