//! One client: login, command loop, relay.

pub mod certificate;
