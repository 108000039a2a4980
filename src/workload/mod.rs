//! Bounded history per pattern, and [`Facts`]: all that is known of one statement.
//!
//! [`Patterns`] is the table. A statement looks its [`Pattern`] up with [`Patterns::get`], and
//! reports back with [`Pattern::record`] or [`Pattern::record_refusal`]. The owner of the table
//! calls [`Patterns::age`] about once a minute, and keeps it across restarts through
//! [`Patterns::unsaved`] and [`Patterns::restore`].

mod client;
mod eviction;
mod facts;
mod histogram;
mod history;
mod ledger;
mod pace;
mod pattern;
mod senders;
mod syntax;
mod table;
#[cfg(test)]
mod tests;

pub use client::Client;
pub use facts::{Facts, Progress, SessionFigures};
pub use histogram::Stat;
pub use history::{Measure, Run, Summary};
pub use pace::{Baseline, Pace, Suspect, Trouble};
pub use pattern::{Pattern, Record};
pub use syntax::Syntax;
pub use table::{Patterns, Prehashed};
