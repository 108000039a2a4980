//! Read replicas, with real replication.

mod clock;
mod groups;
