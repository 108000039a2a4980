//! What the proxy must know of the session's state on the server, followed from its traffic.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::admission::{
    AdmitRequest, Aftermath, CountedSession, Held, Holdings, ParsedStatement, ReplyEnd,
    StatementOutcome,
};
use crate::backend::ServerFacts;
use crate::sql::{Dialect, Effect, Flavor, Locking, ModeFlags, Priority};
use crate::wire::{Ending, Status};
use crate::workload::Client;

/// The server has rolled the whole transaction back.
const DEADLOCK: u16 = 1213;

pub struct SessionState {
    pub client: Arc<Client>,
    pub origin: Origin,
    /// The account's bare user name, once the server has been asked for it.
    pub account: Option<String>,
    /// Its place under `max_connections`, from its login on.
    pub counted: Option<CountedSession>,
    pub database: String,
    /// Admission has yet to be told of it.
    pub database_is_new: bool,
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
    holdings: Holdings,
    mode_flags: ModeFlags,
}

/// Where a client is.
#[derive(Clone, Copy)]
pub struct Origin {
    pub address: IpAddr,
    pub is_this_host: bool,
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
            counted: None,
            database: String::new(),
            database_is_new: true,
            database_in_doubt: false,
            dialect,
            priority: Priority::default(),
            status: Status::AUTOCOMMIT,
            last_exchange: Instant::now(),
            server: None,
            login_collation: server_collation,
            server_collation,
            holdings: Holdings::default(),
            mode_flags: ModeFlags::default(),
        }
    }

    /// Back to the server's defaults.
    pub fn reset(&mut self, server: Option<Arc<ServerFacts>>) {
        self.priority = Priority::default();
        self.holdings = Holdings::default();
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

    pub fn held(&self) -> Held {
        self.holdings.held()
    }

    /// Whether to close the session now would lose something.
    pub fn has_work_open(&self) -> bool {
        let held = self.holdings.held();
        self.in_transaction() || held.is_holder() || held.contains(Held::PREPARED_XA)
    }

    pub fn see(&mut self, status: Option<Status>) {
        let Some(status) = status else { return };
        self.status = status.lasting();
        self.mode_flags.see(
            &mut self.dialect,
            status.contains(Status::NO_BACKSLASH_ESCAPES),
            status.contains(Status::ANSI_QUOTES),
        );
    }

    pub fn admit_request(&self, is_on_replica: bool) -> AdmitRequest<'_> {
        AdmitRequest {
            priority: self.priority,
            holdings: &self.holdings,
            in_read_only_transaction: self.status.contains(Status::IN_READ_ONLY_TRANSACTION),
            has_autocommit: self.status.contains(Status::AUTOCOMMIT),
            is_on_replica,
        }
    }

    /// Takes in a query that the server has answered. `statuses` came with its results but the last,
    /// and `gave_zero` says whether the reply was one value of 0 or NULL.
    pub fn follow_query(
        &mut self,
        statements: &[ParsedStatement],
        statuses: &[Status],
        end: &ReplyEnd,
        gave_zero: impl Fn() -> bool,
    ) -> Aftermath {
        self.last_exchange = end.at;
        for status in statuses {
            self.see(Some(*status));
        }
        let may_stay_open = match end.ending {
            Ending::Ok(Some(status)) => {
                status.contains(Status::IN_TRANSACTION) || !status.contains(Status::AUTOCOMMIT)
            }
            _ => self.in_transaction() || !self.status.contains(Status::AUTOCOMMIT),
        };
        for statement in statements
            .iter()
            .take_while(|it| it.ordinal <= end.marks.len())
        {
            let shape = statement.shape();
            let outcome = match end.ending {
                Ending::Error { code } if !end.succeeded(statement.ordinal) => {
                    StatementOutcome::Failed { code }
                }
                _ if matches!(
                    shape.locking,
                    Locking::GetLock { .. } | Locking::ReleaseLock { .. }
                ) && gave_zero() =>
                {
                    StatementOutcome::GaveZero
                }
                _ => StatementOutcome::Succeeded,
            };
            self.holdings.follow(
                &statement.pattern,
                &statement.effect,
                outcome,
                may_stay_open,
            );
            self.mode_flags.start(shape);
            if !matches!(statement.effect, Effect::None) && end.succeeded(statement.ordinal) {
                self.follow(&statement.effect);
            }
        }
        self.conclude(end.ending);
        let autocommit = self.status.contains(Status::AUTOCOMMIT);
        self.holdings
            .settle(self.in_transaction(), autocommit, end.at);
        Aftermath {
            held: self.holdings.held(),
            transaction_since: self.holdings.transaction_since(),
        }
    }

    /// For each statement that succeeded.
    pub fn follow(&mut self, effect: &Effect) {
        self.dialect.follow(effect);
        self.mode_flags.follow(effect);
        if let Effect::Use(name) | Effect::DropDatabase(name) = effect {
            self.database_is_new = true;
            self.database_in_doubt = crate::sql::names::is_doubtful(name);
        }
        match effect {
            Effect::Use(database) => self.database.clone_from(database),
            Effect::DropDatabase(database) if *database == self.database => self.database.clear(),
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
                if self.holdings.held().contains(Held::ROWS)
                    && !self.status.contains(Status::AUTOCOMMIT)
                {
                    self.status.insert(Status::IN_TRANSACTION);
                }
            }
        }
        self.mode_flags
            .settle(&mut self.dialect, !ending.is_error());
    }
}
