//! What must hold of each parser for any bytes. `make fuzz` runs these checks under libFuzzer, and
//! `make test` runs them on the seeds and on mutations of those.

pub mod commands;
pub mod groups;
pub mod handshake;
pub mod replies;
pub mod sharing;
pub mod sql;
pub mod wlm;
