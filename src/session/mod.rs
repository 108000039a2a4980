//! One client: login, command loop, relay.
