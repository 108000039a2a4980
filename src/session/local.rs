//! The statements that the proxy answers itself: `wlm …` and `SET query_priority`.

use std::sync::Arc;

use bytes::Bytes;
use opensrv_mysql::ErrorKind;

use super::Session;
use super::login::Account;
use crate::admission::without_stalling;
use crate::net::Fault;
use crate::sql::Effect;
use crate::telemetry::Class;
use crate::wire::answer::Encoding;
use crate::wire::{Capabilities, StatementId, Status};
use crate::wlm::{self, Caller};

impl Session {
    pub(super) async fn run_wlm(&mut self, text: &[u8], encoding: Encoding) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Wlm);
        let several = Capabilities::MULTI_STATEMENTS | Capabilities::MULTI_RESULTS;
        let is_several = || wlm::holds_several(text, self.state.dialect);
        if !self.connections.capabilities().intersects(several)
            && without_stalling(text.len(), is_several)
        {
            let message = "wlm: not run: this connection takes one statement at a time";
            return self
                .connections
                .send_error(ErrorKind::ER_PARSE_ERROR, message)
                .await;
        }
        // The name typed at login proves nothing: an anonymous account accepts any.
        if self.state.account.is_none() {
            self.state.account = Account::ask(&mut self.connections.server)
                .await?
                .ok()
                .map(|account| account.user);
        }
        let settings = Arc::clone(&self.shared.current.load().settings);
        let caller = Caller {
            client: Arc::clone(&self.state.client),
            database: self.state.database.clone(),
            dialect: self.state.dialect,
            admin: self
                .state
                .account
                .as_deref()
                .is_some_and(|user| settings.is_admin(user)),
        };
        let results = self.shared.wlm.execute(&caller, text).await;

        let mut answer = self.connections.answer();
        tokio::task::block_in_place(|| {
            for (index, result) in results.iter().enumerate() {
                let mut status = self.state.status;
                status.set(Status::MORE_RESULTS, index + 1 < results.len());
                match result {
                    Ok(table) => answer.result_set(table.columns, &table.rows, encoding, status),
                    Err(error) => answer.error(error.code(), &error.to_string()),
                }
            }
            drop(results);
        });
        self.connections.client.send(answer.bytes()).await
    }

    /// Answers the prepare of a statement of ours, and says whether it was accepted.
    pub(super) async fn answer_prepare(
        &mut self,
        id: StatementId,
        wlm: Option<&Bytes>,
    ) -> Result<bool, Fault> {
        let columns = wlm.map_or(Ok(&[][..]), |text| wlm::columns(text));
        let mut answer = self.connections.answer();
        match &columns {
            Ok(columns) => answer.prepared(id, columns, self.state.status),
            Err(error) => answer.error(error.code(), &error.to_string()),
        }
        self.connections.client.send(answer.bytes()).await?;
        Ok(columns.is_ok())
    }

    pub(super) fn sets_priority(&self) -> bool {
        self.subjects
            .iter()
            .any(|subject| matches!(subject.effect, Effect::SetPriority(_)))
    }

    pub(super) async fn set_priority(&mut self) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Control);
        let alone = self.subjects.iter().all(|subject| subject.ordinal == 0);
        let effect = self
            .subjects
            .iter()
            .map(|subject| &subject.effect)
            .find(|effect| **effect != Effect::None);
        match effect {
            Some(Effect::SetPriority(Ok(priority))) if alone => {
                self.state.priority = priority.unwrap_or_default();
                self.send_ok().await
            }
            Some(Effect::SetPriority(Err(bad))) if alone => {
                self.connections
                    .send_error(
                        ErrorKind::ER_WRONG_ARGUMENTS,
                        &format!("wlm: not run: {bad}"),
                    )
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

    pub(super) async fn send_ok(&mut self) -> Result<(), Fault> {
        let mut answer = self.connections.answer();
        answer.ok(self.state.status);
        self.connections.client.send(answer.bytes()).await
    }
}
