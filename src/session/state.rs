//! What the proxy must know of the session's state on the server, followed from its traffic.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::admission::{AdmitRequest, Aftermath, ParsedStatement, ReplyEnd};
use crate::backend::ServerFacts;
use crate::sql::{Dialect, Effect, Flavor, ModeFlags, Priority, Shape, TableLock};
use crate::wire::{Ending, Status};
use crate::workload::Client;

/// The server has rolled the whole transaction back.
const DEADLOCK: u16 = 1213;

pub struct SessionState {
    pub client: Arc<Client>,
    pub origin: Origin,
    /// The account's bare user name, once the server has been asked for it.
    pub account: Option<String>,
    pub database: String,
    /// The server may have read the name otherwise, and is to be asked before the next command.
    pub database_in_doubt: bool,
    pub dialect: Dialect,
    pub priority: Priority,
    /// The last that the server reported, amended after errors, which carry none.
    pub status: Status,
    /// No later than the last packet that the server has had or sent.
    pub last_exchange: Instant,
    /// The server's settings when the session began or was last reset.
    pub server: Option<Arc<ServerFacts>>,
    pub login_collation: u16,
    server_collation: u16,
    locks: Locks,
    mode_flags: ModeFlags,
}

/// Where a client is.
#[derive(Clone, Copy)]
pub struct Origin {
    pub address: IpAddr,
    pub is_this_host: bool,
}

#[derive(Default)]
struct Locks {
    /// The transaction has done more than plain reads.
    rows: bool,
    /// MySQL clears its in-transaction flag at XA PREPARE, but not the locks.
    prepared_xa: bool,
    tables: bool,
    global: bool,
}

impl SessionState {
    pub fn new(
        client: Arc<Client>,
        origin: Origin,
        dialect: Dialect,
        server_collation: u16,
    ) -> Self {
        Self {
            client,
            origin,
            account: None,
            database: String::new(),
            database_in_doubt: false,
            dialect,
            priority: Priority::default(),
            status: Status::AUTOCOMMIT,
            last_exchange: Instant::now(),
            server: None,
            login_collation: server_collation,
            server_collation,
            locks: Locks::default(),
            mode_flags: ModeFlags::default(),
        }
    }

    /// Back to the server's defaults.
    pub fn reset(&mut self, server: Option<Arc<ServerFacts>>) {
        self.priority = Priority::default();
        self.locks = Locks::default();
        self.mode_flags = ModeFlags::default();
        self.status.remove(Status::IN_TRANSACTION);
        self.dialect
            .set_sql_mode(server.as_ref().map_or("", |server| &server.sql_mode));
        self.server = server;
    }

    /// After COM_RESET_CONNECTION, on which the servers differ.
    pub fn restore_charset(&mut self) {
        self.dialect.set_collation(match self.dialect.flavor() {
            Flavor::MySql => self.server_collation,
            Flavor::MariaDb => self.login_collation,
        });
    }

    pub fn in_transaction(&self) -> bool {
        self.status.contains(Status::IN_TRANSACTION)
    }

    /// Others may be waiting for this session, so it must never wait for them.
    pub fn holds_locks(&self) -> bool {
        let Locks {
            rows,
            prepared_xa,
            tables,
            global,
        } = self.locks;
        rows || prepared_xa || tables || global
    }

    /// Whether to close the session now would lose something.
    pub fn has_work_open(&self) -> bool {
        self.in_transaction() || self.holds_locks()
    }

    pub fn see(&mut self, status: Option<Status>) {
        let Some(status) = status else { return };
        self.status = status.lasting();
        self.locks.rows &= self.in_transaction();
        self.mode_flags.see(
            &mut self.dialect,
            status.contains(Status::NO_BACKSLASH_ESCAPES),
            status.contains(Status::ANSI_QUOTES),
        );
    }

    pub fn admit_request(&self) -> AdmitRequest {
        AdmitRequest {
            priority: self.priority,
            holds_locks: self.holds_locks(),
            in_transaction: self.in_transaction(),
            in_read_only_transaction: self.status.contains(Status::IN_READ_ONLY_TRANSACTION),
        }
    }

    /// Takes in a query that the server has answered. `statuses` came with its results but the last.
    pub fn follow_query(
        &mut self,
        statements: &[ParsedStatement],
        statuses: &[Status],
        end: &ReplyEnd,
    ) -> Aftermath {
        self.last_exchange = end.at;
        for status in statuses {
            self.see(Some(*status));
        }
        for statement in statements
            .iter()
            .take_while(|it| it.ordinal <= end.marks.len())
        {
            // A statement that failed may have taken locks all the same.
            self.note_start(statement.shape());
            if !matches!(statement.effect, Effect::None) && end.succeeded(statement.ordinal) {
                self.follow(&statement.effect);
            }
        }
        self.conclude(end.ending);
        Aftermath {
            holds_locks: self.holds_locks(),
            in_transaction: self.in_transaction(),
        }
    }

    /// For each statement that was started.
    fn note_start(&mut self, shape: &Shape) {
        self.mode_flags.start(shape);
        self.locks.rows |= shape.takes_locks;
    }

    /// For each statement that succeeded. The in-transaction flag alone would not do: it stays
    /// set across BEGIN and COMMIT AND CHAIN.
    pub fn follow(&mut self, effect: &Effect) {
        self.dialect.follow(effect);
        self.mode_flags.follow(effect);
        if let Effect::Use(name) | Effect::DropDatabase(name) = effect {
            self.database_in_doubt = crate::sql::names::is_doubtful(name);
        }
        let locks = &mut self.locks;
        match effect {
            Effect::Use(database) => self.database.clone_from(database),
            Effect::DropDatabase(database) if *database == self.database => self.database.clear(),
            Effect::Begin => {
                *locks = Locks {
                    global: locks.global,
                    ..Locks::default()
                }
            }
            Effect::End => (locks.rows, locks.prepared_xa) = (false, false),
            Effect::XaPrepare => locks.prepared_xa = true,
            Effect::LockTables(TableLock::Tables) => locks.tables = true,
            Effect::LockTables(TableLock::Global) => locks.global = true,
            Effect::UnlockTables => (locks.tables, locks.global) = (false, false),
            _ => {}
        }
    }

    /// At the end of a packet of statements.
    pub fn conclude(&mut self, ending: Ending) {
        match ending {
            Ending::Ok(status) => self.see(status),
            Ending::Prepared { .. } => {}
            Ending::Error { code: DEADLOCK } => {
                self.see(Some(self.status - Status::IN_TRANSACTION))
            }
            // Without autocommit even a failed write has opened a transaction.
            Ending::Error { .. } => {
                if self.locks.rows && !self.status.contains(Status::AUTOCOMMIT) {
                    self.status.insert(Status::IN_TRANSACTION);
                }
                self.locks.rows &= self.in_transaction();
            }
        }
        self.mode_flags
            .settle(&mut self.dialect, !ending.is_error());
    }
}
