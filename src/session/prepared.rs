//! Binary prepared statements: the proxy remembers each one's text, to judge it at every execute.

use bytes::Bytes;
use opensrv_mysql::ErrorKind;

use super::Session;
use super::commands::PLAIN;
use super::request::{Request, SMALL};
use super::statement::Loaded;
use super::statements::{Body, Unsent};
use crate::admission::{Content, Refusal};
use crate::net::Fault;
use crate::sql::{Effect, Flavor};
use crate::wire::answer::Encoding;
use crate::wire::{Command, Ending, Execute, Shape, StatementId};

impl Session {
    pub(super) async fn prepare(&mut self, request: &Request, sql: &[u8]) -> Result<(), Fault> {
        self.statements.last = None;
        let turn = self.turn_to_read(sql).await;
        let read = self.read_prepared(request.keep(sql));
        drop(turn);
        let (body, weight) = match read {
            Ok(read) => read,
            Err(refusal) => return self.refuse_unjudged(&refusal).await,
        };
        let wlm = match &body {
            Body::Wlm(text) => Some(text),
            Body::Priority(_) => None,
            Body::Sql(_) => {
                if let Ending::Prepared { id, parameters } =
                    self.pass(request, Shape::Prepared).await?
                {
                    self.remember(id, body, parameters, weight);
                }
                return Ok(());
            }
        };
        let id = match self.statements.free_own_id() {
            Ok(id) => id,
            Err(refusal) => return self.refuse_unjudged(&refusal).await,
        };
        if self.answer_prepare(id, wlm).await? {
            self.remember(id, body, 0, weight);
        }
        Ok(())
    }

    /// Also gives the bytes that it takes to keep.
    fn read_prepared(&mut self, sql: Bytes) -> Result<(Body, usize), Refusal> {
        let (patterns, state) = (self.shared.admission.patterns(), &self.state);
        // A large text is counted with its request.
        let text = if sql.len() < SMALL { sql.len() } else { 0 };
        let (body, weight) =
            match self
                .reader
                .prepare(patterns, sql.clone(), &state.database, state.dialect)
            {
                Err(Content::TooMany) => return Err(Refusal::TooManyStatements),
                Err(_) => (Body::Wlm(sql), text),
                Ok(prepared) => {
                    let weight = text + prepared.weight();
                    let is_ours = prepared
                        .effects()
                        .any(|effect| matches!(effect, Effect::SetPriority(_)));
                    match is_ours {
                        true => (Body::Priority(prepared), weight),
                        false => (Body::Sql(prepared), weight),
                    }
                }
            };
        if weight > SMALL || !matches!(body, Body::Sql(_)) {
            self.hold(weight)?;
        }
        Ok((body, weight))
    }

    fn remember(&mut self, id: StatementId, body: Body, parameters: u16, weight: usize) {
        self.statements.insert(id, body, parameters, weight);
        self.statements.last = (self.state.dialect.flavor() == Flavor::MariaDb).then_some(id);
    }

    /// An id that the proxy does not know is refused, never forwarded: what the server would run
    /// under it has met no rule.
    pub(super) fn load_prepared(
        &mut self,
        request: &mut Request,
        id: StatementId,
        cursor: bool,
    ) -> Loaded {
        let Some(entry) = self.statements.get(id) else {
            return Loaded::Unknown(id);
        };
        if let Some(refusal) = &entry.next.spoiled {
            return Loaded::Refused(refusal.clone(), Some(id));
        }
        // Without this the server would read the values by older types, and store wrong ones.
        if let Some(unsent) = &entry.next.unsent
            && let execute = Execute::parse(
                request.payload(),
                entry.parameters,
                self.connections.capabilities(),
            )
            && !execute.as_ref().is_ok_and(Execute::has_types)
        {
            let amended = match (unsent, execute) {
                (Unsent::Kept(types), Ok(execute)) => request
                    .amended(execute.length_with(types), |out| {
                        execute.put_with(types, out)
                    }),
                _ => None,
            };
            match amended {
                Some(amended) => *request = amended,
                None => return Loaded::Refused(Box::new(Refusal::TypesLost), Some(id)),
            }
        }
        match &mut entry.body {
            Body::Wlm(text) => Loaded::Wlm(text.clone(), Encoding::Binary),
            Body::Sql(prepared) | Body::Priority(prepared) => {
                let patterns = self.shared.admission.patterns();
                self.reader.recall(patterns, prepared, &mut self.subjects);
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
        self.connections
            .send_error(ErrorKind::ER_UNKNOWN_STMT_HANDLER, &message)
            .await
    }

    pub(super) async fn long_data(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        if self.statements.is_own(id) {
            return Ok(());
        }
        if let Some(entry) = self.statements.get(id) {
            entry.next.has_long_data = true;
        }
        self.forward(request).await
    }

    /// After a refused execute: its types must reach the next one, and its chunks must not.
    pub(super) async fn withhold(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        let Some(entry) = self.statements.get(id) else {
            return Ok(());
        };
        if entry.parameters > 0 {
            let execute = Execute::parse(
                request.payload(),
                entry.parameters,
                self.connections.capabilities(),
            );
            match execute.and_then(Execute::types) {
                Ok(Some(types)) => entry.next.unsent = Some(Unsent::Kept(types)),
                Ok(None) => {}
                Err(_) => entry.next.unsent = Some(Unsent::Lost),
            }
        }
        if entry.next.forget_long_data() {
            let reset = Command::reset_statement(self.statements.resolve(id));
            let _ = self.connections.server.command(&reset).await?;
        }
        Ok(())
    }

    pub(super) async fn reset_statement(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        let known = self.statements.get(id).map(|it| it.next.forget_long_data());
        match (self.statements.is_own(id), known) {
            (false, _) => self.pass(request, PLAIN).await.map(drop),
            (true, Some(_)) => self.send_ok().await,
            (true, None) => self.refuse_unknown(id).await,
        }
    }

    pub(super) async fn close_statement(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        self.statements.remove(id);
        match self.statements.is_own(id) {
            true => Ok(()),
            false => self.forward(request).await,
        }
    }
}
