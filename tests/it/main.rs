//! Tests of the real binary in front of real servers. They are one program, so that they link once
//! and share their servers.
#![allow(clippy::unwrap_used, clippy::panic)]

#[macro_use]
mod support;

#[macro_use]
mod clients;
mod compat;
mod connections;
mod docs;
mod durability;
mod faults;
mod fixtures;
mod fuzz;
mod groups;
mod imports;
mod limits;
mod locks;
mod login;
mod ops;
mod patterns;
mod protection;
mod relay;
mod replicas;
mod rules;
mod security;
mod sharing;
mod soak;
mod wlm;
mod wrappers;
