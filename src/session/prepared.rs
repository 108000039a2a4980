//! Binary prepared statements: the proxy remembers each one's text, to judge it at every execute.

use std::collections::HashMap;

use bytes::Bytes;
use opensrv_mysql::ErrorKind;

use super::Session;
use super::fault::Fault;
use super::request::{Request, SMALL};
use super::statement::Loaded;
use crate::admission::{Content, Prepared, Refusal};
use crate::sql::{Effect, Flavor};
use crate::wire::answer::Encoding;
use crate::wire::{Command, Ending, Shape, StatementId};

/// The servers' ids stay below this, so those of the proxy's own statements start here.
const FIRST_OWN_ID: u32 = 1 << 31;
const MAX_OWN: u32 = 1024;

#[derive(Default)]
pub struct Statements {
    known: HashMap<StatementId, Entry>,
    /// What [`StatementId::LAST`] stands for; nothing after a prepare that failed.
    last: Option<StatementId>,
    /// Of the proxy's own statements. The server limits the others.
    weight: usize,
}

struct Entry {
    body: Body,
    /// The server holds chunks of a parameter for the next execute.
    has_long_data: bool,
    /// A chunk was refused, so the next execute must be too.
    spoiled: Option<Box<Refusal>>,
    weight: usize,
}

enum Body {
    Sql(Prepared),
    Wlm(Bytes),
}

fn is_own(id: StatementId) -> bool {
    id.0 >= FIRST_OWN_ID
}

impl Statements {
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn resolve(&self, id: StatementId) -> StatementId {
        if id == StatementId::LAST {
            self.last.unwrap_or(id)
        } else {
            id
        }
    }

    fn entry(&mut self, id: StatementId) -> Option<&mut Entry> {
        self.known.get_mut(&self.resolve(id))
    }

    pub fn spoil(&mut self, id: StatementId, refusal: &Refusal) {
        if let Some(entry) = self.entry(id) {
            entry.spoiled = Some(Box::new(refusal.clone()));
        }
    }

    /// Forgets the chunks for the next execute, and says whether the server had any.
    pub fn executed(&mut self, id: StatementId) -> bool {
        self.entry(id).is_some_and(|entry| {
            entry.spoiled = None;
            std::mem::take(&mut entry.has_long_data)
        })
    }

    pub fn forget_last(&mut self) {
        self.last = None;
    }
}

impl Session {
    pub(super) async fn prepare(&mut self, request: &Request, sql: &[u8]) -> Result<(), Fault> {
        self.statements.forget_last();
        let turn = self.turn_to_read(sql).await;
        let (sql, state) = (request.keep(sql), &self.state);
        let patterns = self.shared.admission.patterns();
        let prepared = self
            .reader
            .prepare(patterns, sql.clone(), &state.database, state.dialect);
        let prepared = match prepared {
            Err(Content::TooMany) => Err(Refusal::TooManyStatements),
            prepared => Ok(prepared.ok()),
        };
        let is_ours = |prepared: &Prepared| {
            let mut effects = prepared.effects();
            effects.any(|effect| matches!(effect, Effect::SetPriority(_)))
        };
        let weighed = prepared.and_then(|prepared| {
            // A large text is counted with its request.
            let text = if sql.len() < SMALL { sql.len() } else { 0 };
            let weight = text + prepared.as_ref().map_or(0, Prepared::weight);
            let is_small = weight <= SMALL && prepared.as_ref().is_some_and(|it| !is_ours(it));
            if !is_small {
                self.hold(weight)?;
            }
            Ok((prepared, weight))
        });
        drop(turn);
        let (prepared, weight) = match weighed {
            Ok(weighed) => weighed,
            Err(refusal) => return self.refuse(&refusal).await,
        };
        let (id, body) = match prepared {
            Some(prepared) if !is_ours(&prepared) => {
                match self.pass(request, Shape::Prepared).await? {
                    Ending::Prepared(id) => (id, Body::Sql(prepared)),
                    _ => return Ok(()),
                }
            }
            own => {
                let mut ids = (FIRST_OWN_ID..FIRST_OWN_ID + MAX_OWN).map(StatementId);
                let Some(id) = ids.find(|id| !self.statements.known.contains_key(id)) else {
                    return self
                        .refuse(&Refusal::TooManyPrepared { limit: MAX_OWN })
                        .await;
                };
                if !self
                    .answer_prepare(id, own.is_none().then_some(&sql))
                    .await?
                {
                    return Ok(());
                }
                (id, own.map_or(Body::Wlm(sql), Body::Sql))
            }
        };
        let weight = if is_own(id) { weight } else { 0 };
        self.statements.weight += weight;
        self.statements.known.insert(
            id,
            Entry {
                body,
                has_long_data: false,
                spoiled: None,
                weight,
            },
        );
        self.statements.last = (self.state.dialect.flavor() == Flavor::MariaDb).then_some(id);
        Ok(())
    }

    /// An id that the proxy does not know is refused, never forwarded: what the server would run
    /// under it has met no rule.
    pub(super) fn load_prepared(&mut self, id: StatementId, cursor: bool) -> Loaded {
        match self.statements.entry(id) {
            None => Loaded::Unknown(id),
            Some(Entry {
                spoiled: Some(refusal),
                ..
            }) => Loaded::Refused(refusal.clone(), Some(id)),
            Some(Entry {
                body: Body::Wlm(text),
                ..
            }) => Loaded::Wlm(text.clone(), Encoding::Binary),
            Some(Entry {
                body: Body::Sql(prepared),
                ..
            }) => {
                self.reader.recall(
                    self.shared.admission.patterns(),
                    prepared,
                    &mut self.subjects,
                );
                Loaded::Sql {
                    shape: Shape::Results { cursor },
                    prepared: Some(id),
                }
            }
        }
    }

    /// In the server's own words, since drivers look for them.
    pub(super) async fn refuse_unknown(&mut self, id: StatementId) -> Result<(), Fault> {
        let function = match self.state.dialect.flavor() {
            Flavor::MySql => "mysql_stmt_precheck",
            Flavor::MariaDb => "mysqld_stmt_execute",
        };
        let message = format!(
            "Unknown prepared statement handler ({}) given to {function}",
            id.0
        );
        self.legs
            .send_error(ErrorKind::ER_UNKNOWN_STMT_HANDLER, &message)
            .await
    }

    pub(super) async fn long_data(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        if is_own(self.statements.resolve(id)) {
            return Ok(());
        }
        if let Some(entry) = self.statements.entry(id) {
            entry.has_long_data = true;
        }
        self.forward(request).await
    }

    /// After a refused execute, or its chunks would join those of the next one.
    pub(super) async fn drop_long_data(&mut self, id: StatementId) -> Result<(), Fault> {
        if self.statements.executed(id) {
            let _ = self
                .legs
                .command(&Command::reset_statement(self.statements.resolve(id)))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn reset_statement(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        self.statements.executed(id);
        if !is_own(self.statements.resolve(id)) {
            return self.pass(request, super::commands::PLAIN).await.map(drop);
        }
        match self.statements.entry(id) {
            Some(_) => self.send_ok().await,
            None => self.refuse_unknown(id).await,
        }
    }

    pub(super) async fn close_statement(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        let id = self.statements.resolve(id);
        let closed = self.statements.known.remove(&id);
        self.statements.weight -= closed.map_or(0, |entry| entry.weight);
        if is_own(id) {
            Ok(())
        } else {
            self.forward(request).await
        }
    }
}
