//! What the proxy answers itself: `wlm …`, `SET query_priority`, and its refusals.

use std::sync::Arc;

use bytes::Bytes;
use opensrv_mysql::ErrorKind;

use super::connections::Connections;
use super::login::Account;
use super::prepared::Body;
use super::shared::Shared;
use super::state::SessionState;
use crate::admission::{ParsedStatement, Refusal};
use crate::net::Fault;
use crate::offload::{step_aside, step_aside_for};
use crate::sql::{Effect, Flavor};
use crate::telemetry::Class;
use crate::wire::answer::Encoding;
use crate::wire::{Capabilities, StatementId, Status};
use crate::wlm::{self, Caller};

/// The parts of a session that its own replies need.
pub struct LocalReplies<'a> {
    pub shared: &'a Shared,
    pub connections: &'a mut Connections,
    pub state: &'a mut SessionState,
}

pub fn sets_priority(statements: &[ParsedStatement]) -> bool {
    statements
        .iter()
        .any(|it| matches!(it.effect, Effect::SetPriority(_)))
}

pub fn sets_authorization(statements: &[ParsedStatement]) -> bool {
    statements
        .iter()
        .any(|it| matches!(it.effect, Effect::SetAuthorization))
}

impl LocalReplies<'_> {
    pub async fn run_wlm(mut self, text: Bytes, encoding: Encoding) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Wlm);
        let several = Capabilities::MULTI_STATEMENTS | Capabilities::MULTI_RESULTS;
        if !self.connections.capabilities().intersects(several) {
            step_aside_for(text.len()).await;
            if wlm::holds_several(&text, self.state.dialect) {
                let message = "wlm: not run: this connection takes one statement at a time";
                return self
                    .connections
                    .send_error(ErrorKind::ER_PARSE_ERROR, message)
                    .await;
            }
        }
        let caller = self.caller().await?;
        let results = self.shared.wlm.execute(&caller, &text).await;

        step_aside().await;
        let mut answer = self.connections.answer();
        let count = results.len();
        for (index, result) in results.into_iter().enumerate() {
            let mut status = self.state.status;
            status.set(Status::MORE_RESULTS, index + 1 < count);
            match result {
                Ok(table) => answer.result_set(table.columns, &table.rows, encoding, status),
                Err(error) => answer.error(error.code(), &error.to_string()),
            }
        }
        self.connections.client.send(answer.bytes()).await
    }

    async fn caller(&mut self) -> Result<Caller, Fault> {
        let state = &mut *self.state;
        // The name typed at login proves nothing: an anonymous account accepts any.
        if state.account.is_none() {
            let account = Account::ask(&mut self.connections.server).await?;
            state.account = account.ok().map(|account| account.user);
        }
        let current = self.shared.current.load();
        Ok(Caller {
            client: Arc::clone(&state.client),
            database: state.database.clone(),
            dialect: state.dialect,
            admin: state
                .account
                .as_deref()
                .is_some_and(|user| current.settings.is_admin(user)),
        })
    }

    /// Answers the prepare of a statement of ours, and says whether it was accepted.
    pub async fn answer_prepare(self, id: StatementId, body: &Body) -> Result<bool, Fault> {
        let columns = match body {
            Body::Wlm(text) => wlm::columns(text),
            Body::Sql(_) | Body::Priority(_) => Ok(&[][..]),
        };
        let mut answer = self.connections.answer();
        match &columns {
            Ok(columns) => answer.prepared(id, columns, self.state.status),
            Err(error) => answer.error(error.code(), &error.to_string()),
        }
        self.connections.client.send(answer.bytes()).await?;
        Ok(columns.is_ok())
    }

    pub async fn set_priority(self, statements: Vec<ParsedStatement>) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Control);
        let is_alone = statements.iter().all(|it| it.ordinal == 0);
        let effect = statements
            .iter()
            .map(|it| &it.effect)
            .find(|it| **it != Effect::None);
        match effect.filter(|_| is_alone) {
            Some(Effect::SetPriority(Ok(priority))) => {
                self.state.priority = priority.unwrap_or_default();
                self.send_ok().await
            }
            Some(Effect::SetPriority(Err(bad))) => {
                let message = format!("wlm: not run: {bad}");
                self.connections
                    .send_error(ErrorKind::ER_WRONG_ARGUMENTS, &message)
                    .await
            }
            _ => {
                let message = "wlm: not run: SET query_priority cannot share a packet with other statements; \
                               send it alone, or use the hint /*+ query_priority=… */";
                self.connections
                    .send_error(ErrorKind::ER_PARSE_ERROR, message)
                    .await
            }
        }
    }

    pub async fn send_ok(self) -> Result<(), Fault> {
        let mut answer = self.connections.answer();
        answer.ok(self.state.status);
        self.connections.client.send(answer.bytes()).await
    }

    pub async fn refuse(self, refusal: &Refusal) -> Result<(), Fault> {
        self.connections
            .send_error(refusal.code(), &refusal.not_run())
            .await
    }

    /// For what never came to admission, which counts its own refusals.
    pub async fn refuse_unjudged(self, refusal: &Refusal) -> Result<(), Fault> {
        self.shared.telemetry.refused(refusal.label(), "");
        self.refuse(refusal).await
    }

    pub async fn refuse_command(self, code: u8) -> Result<(), Fault> {
        let message = format!("wlm: not run: unknown command {code:#04x}");
        self.connections
            .send_error(ErrorKind::ER_UNKNOWN_COM_ERROR, &message)
            .await
    }

    /// In the server's own words, since drivers look for them.
    pub async fn refuse_unknown(self, id: StatementId) -> Result<(), Fault> {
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
}
