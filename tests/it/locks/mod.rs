//! Locks on the server: seeing who waits for whom, and what the proxy does about it.

mod blockers;
mod idle_rules;
mod random;
mod sessions;
mod waits;
