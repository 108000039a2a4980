//! Runs a session so that it can be ended wherever it waits.

use super::Session;
use crate::admission::Severance;
use crate::net::{Fault, Party};

impl Session {
    pub(super) async fn run_until_severed(&mut self) -> Result<(), Fault> {
        tokio::select! {
            biased;
            Ok(why) = self.gate.severance() => Err(Box::pin(self.sever(why)).await),
            ended = self.run() => ended,
        }
    }

    async fn sever(&mut self, why: Severance) -> Fault {
        let stopped = match why {
            // No error packet: it would tell the client that its statement has failed, while a
            // lost connection tells it the truth, that nobody knows.
            Severance::Silence(limit) => {
                return Party::Server.fault(format!(
                    "answered nobody for {limit:?} (limits.server_silence)"
                ));
            }
            Severance::CancelLost(stopped) => stopped,
        };
        let silence = self.gate.severance();
        let fault = self.cancel_lost();
        if !self.gate.is_answered() {
            let (message, cause) = (stopped.message(false), &fault.cause);
            let message = format!("{message}; {cause}; closing the connection");
            let _ = self
                .connections
                .send_error(stopped.refusal.code(), &message)
                .await;
        }
        tokio::select! {
            _ = silence => {}
            () = self.outlast() => {}
        }
        fault
    }

    pub(super) fn cancel_lost(&self) -> Fault {
        let limit = self.settings.limits.cancel_wait;
        Party::Server.fault(format!(
            "the server did not acknowledge a cancel in time (limits.cancel_wait={limit:?}), or has been replaced"
        ))
    }
}
