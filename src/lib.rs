//! Workload management for MySQL and MariaDB, as a proxy.

pub mod admission;
pub mod backend;
pub mod config;
pub mod groups;
pub mod net;
pub mod notation;
mod offload;
pub mod ops;
pub mod policy;
pub mod pool;
mod proxy;
pub mod rules;
pub mod session;
pub mod sql;
pub mod store;
pub mod telemetry;
mod ticker;
pub mod wire;
pub mod wlm;
pub mod workload;

pub use proxy::{Proxy, SettingsSource};
