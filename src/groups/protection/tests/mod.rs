//! Protection on simulated time.

mod controlling;
mod judging;
mod server;
mod sleeping;
mod workloads;
