//! The command loop, and the commands that carry no statement.

use opensrv_mysql::ErrorKind;

use super::Session;
use super::request::Request;
use crate::admission::Refusal;
use crate::net::Fault;
use crate::telemetry::Class;
use crate::wire::{Command, ControlCommand, Ending, Malformed, Shape};

pub(super) const PLAIN: Shape = Shape::Results { cursor: false };

impl Session {
    pub(super) async fn run(&mut self) -> Result<(), Fault> {
        while let Some(mut request) = self.next_request().await? {
            self.outwait_cancel().await?;
            let command = Command::parse(request.payload(), self.connections.capabilities());
            if let Some(refusal) = &request.refusal {
                Box::pin(self.refuse_oversized(&request, command.ok(), refusal)).await?;
                continue;
            }
            match command {
                Ok(Command::Query(sql)) => {
                    let turn = self.turn_to_read(sql).await;
                    let loaded = self.load_query(&request, sql);
                    drop(turn);
                    loaded.run(self, &request).await?;
                }
                Ok(Command::Execute { id, cursor }) => {
                    let loaded = self.load_prepared(&mut request, id, cursor);
                    loaded.run(self, &request).await?;
                }
                Ok(Command::Quit) => break,
                Ok(Command::Control(command)) => Box::pin(self.control(command, &request)).await?,
                Ok(Command::Unknown(code)) => Box::pin(self.refuse_command(code)).await?,
                Err(malformed) => Box::pin(self.refuse_malformed(malformed)).await?,
            }
            // This only gives back: whatever the command added was counted before it ran.
            let _ = self.hold(0);
        }
        self.connections.server.quit().await;
        Ok(())
    }

    /// These meet no rule and wait for no slot.
    async fn control(
        &mut self,
        command: ControlCommand<'_>,
        request: &Request,
    ) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Control);
        match command {
            ControlCommand::Prepare(sql) => self.prepare(request, sql).await,
            ControlCommand::LongData(id) => self.long_data(request, id).await,
            ControlCommand::ResetStatement(id) => self.reset_statement(request, id).await,
            ControlCommand::Close(id) => self.close_statement(request, id).await,
            ControlCommand::ChangeUser => self.change_user(request).await,
            ControlCommand::UseDatabase(name) => {
                if !self.pass(request, PLAIN).await?.is_error() {
                    self.state.database = String::from_utf8_lossy(name).into_owned();
                }
                Ok(())
            }
            ControlCommand::ResetConnection => {
                if let Ending::Ok(status) = self.pass(request, PLAIN).await? {
                    self.start_afresh();
                    self.state.restore_charset();
                    self.state.see(status);
                }
                Ok(())
            }
            ControlCommand::Other(shape) => self.pass(request, shape).await.map(drop),
        }
    }

    /// Nothing is forwarded whose reply the proxy could not follow.
    async fn refuse_command(&mut self, code: u8) -> Result<(), Fault> {
        let message = format!("wlm: not run: unknown command {code:#04x}");
        self.connections
            .send_error(ErrorKind::ER_UNKNOWN_COM_ERROR, &message)
            .await
    }

    /// Forwards a command and relays its reply.
    pub(super) async fn pass(&mut self, request: &Request, shape: Shape) -> Result<Ending, Fault> {
        self.forward(request).await?;
        let end = self.relay(shape).await?;
        if !end.ending.is_error() {
            self.state.conclude(end.ending);
        }
        self.send_rest(end.length).await?;
        Ok(end.ending)
    }

    /// The server has dropped the session's statements, variables, transaction and locks.
    pub(super) fn start_afresh(&mut self) {
        self.state.reset(self.shared.backend.facts());
        self.statements = Default::default();
        self.reader = Default::default();
        self.gate.give_back_slot();
    }

    async fn refuse_oversized(
        &mut self,
        request: &Request,
        command: Option<Command<'_>>,
        refusal: &Refusal,
    ) -> Result<(), Fault> {
        match command {
            // It has no reply; the execute that follows gets the error.
            Some(Command::Control(ControlCommand::LongData(id))) => {
                if let Some(entry) = self.statements.get(id) {
                    entry.next.spoiled = Some(Box::new(refusal.clone()));
                }
                return Ok(());
            }
            Some(Command::Control(ControlCommand::Prepare(_))) => self.statements.last = None,
            Some(Command::Execute { id, .. }) => self.withhold(request, id).await?,
            _ => {}
        }
        self.refuse_unjudged(refusal).await
    }

    /// For what never came to the gate, which counts its own refusals.
    pub(super) fn count_unjudged(&self, refusal: &Refusal) {
        self.shared.telemetry.refused(refusal.label(), "");
    }

    pub(super) async fn refuse_unjudged(&mut self, refusal: &Refusal) -> Result<(), Fault> {
        self.count_unjudged(refusal);
        self.refuse(refusal).await
    }

    pub(super) async fn refuse_malformed(&mut self, malformed: Malformed) -> Result<(), Fault> {
        self.connections
            .send_error(
                ErrorKind::ER_MALFORMED_PACKET,
                &format!("wlm: not run: {malformed}"),
            )
            .await
    }

    pub(super) async fn refuse(&mut self, refusal: &Refusal) -> Result<(), Fault> {
        self.connections
            .send_error(refusal.code(), &refusal.not_run())
            .await
    }
}
