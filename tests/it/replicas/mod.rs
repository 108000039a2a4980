//! Read replicas, with real replication.

mod clock;
mod groups;
mod operating;
mod pacing;
mod protection;
