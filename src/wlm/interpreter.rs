//! Runs the `wlm` statements of a packet.

use std::sync::Arc;

use super::error::{Cause, Error};
use super::request::{Caller, Request};
use super::services::Services;
use super::syntax;
use super::table::bytes_of;
use super::verb::{Access, Verb};
use crate::wire::table::Table;

/// Replies are built in memory, so a packet gets no further ones once they hold this much.
const REPLY_BYTES: usize = 16 << 20;

type Replies = Vec<Result<Table, Error>>;

pub struct Wlm {
    services: Services,
}

impl Wlm {
    pub fn new(services: Services) -> Arc<Self> {
        Arc::new(Self { services })
    }

    /// Runs the statements of a packet, up to the first that fails. There is always one reply or more.
    pub async fn execute(self: &Arc<Self>, caller: &Caller, text: &[u8]) -> Replies {
        if let Err(error) = self.check_size(text) {
            return vec![Err(error)];
        }
        let (wlm, caller, text) = (Arc::clone(self), caller.clone(), text.to_vec());
        // The work goes on if the caller goes away, so a change is never left half made.
        let replies = tokio::task::spawn_blocking(move || wlm.run_packet(&caller, &text)).await;
        let replies = replies.map_err(|error| Cause::Internal.because(error));
        replies.flatten().unwrap_or_else(|error| vec![Err(error)])
    }

    fn run_packet(&self, caller: &Caller, text: &[u8]) -> Result<Replies, Error> {
        let mut replies = Vec::new();
        let mut bytes = 0;
        for (verb, arguments) in syntax::parse(text, caller.dialect)? {
            let reply = match bytes {
                ..REPLY_BYTES => self.run(verb, &Request { caller, arguments }),
                _ => Err(Cause::Limit.because(
                    "the replies to this packet have reached 16MB; send fewer statements at once",
                )),
            };
            let Ok(table) = &reply else {
                replies.push(reply);
                break;
            };
            bytes += bytes_of(&table.rows);
            replies.push(reply);
        }
        Ok(replies)
    }

    fn run(&self, verb: &Verb, request: &Request) -> Result<Table, Error> {
        if verb.access == Access::Admin {
            request.require_admin(verb.name)?;
        }
        Ok(Table {
            columns: verb.columns,
            rows: (verb.run)(&self.services, request)?,
        })
    }

    fn check_size(&self, text: &[u8]) -> Result<(), Error> {
        let limit = self.services.policy.current().settings.limits.wlm_statement;
        if text.len() > limit {
            return Err(Cause::Limit.because(format_args!(
                "the statement has {} bytes (limits.wlm_statement={limit})",
                text.len()
            )));
        }
        Ok(())
    }
}
