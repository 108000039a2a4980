//! The arguments of a statement, and who sent it.

use std::ops::Deref;
use std::sync::Arc;

use super::arguments::Arguments;
use super::error::{Cause, Error};
use crate::notation::excerpt;
use crate::sql::Dialect;
use crate::workload::Client;

/// Who sends a packet, and from what kind of session.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    /// Empty if the session has none.
    pub database: String,
    pub dialect: Dialect,
    pub admin: bool,
}

pub(super) struct Request<'a> {
    pub caller: &'a Caller,
    pub arguments: Arguments,
}

impl Request<'_> {
    pub fn user(&self) -> &str {
        &self.caller.client.user
    }

    pub fn require_admin(&self, what: &str) -> Result<(), Error> {
        if self.caller.admin {
            return Ok(());
        }
        Err(Cause::Denied.because(format_args!(
            "user {} may not run {what}; that takes the console, the control account or a user named by --admin",
            excerpt(self.user())
        )))
    }
}

impl Deref for Request<'_> {
    type Target = Arguments;

    fn deref(&self) -> &Arguments {
        &self.arguments
    }
}
