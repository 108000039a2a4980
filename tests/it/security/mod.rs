//! The proxy gives a client nothing that it would not have had without it.

mod admin;
mod hosts;
mod secrets;
mod sidesteps;

use crate::support::raw::Command;
use crate::support::*;

const DENIED: u16 = 1227;

fn last_error(reply: &[Packet]) -> ServerError {
    reply.last().unwrap().error()
}
