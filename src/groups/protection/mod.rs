//! The reasoning of automatic protection, as plain values that are told the time.
//!
//! [`Length`] says what to expect of a pattern. Statements of which that is not known take one of
//! the few places in [`Trials`]. The [`Gauge`] compares short statements with their own past, and
//! from its [`Reading`]s a [`Controller`] sets the limit of an adaptive group.

mod controller;
mod gauge;
mod length;
#[cfg(test)]
mod tests;
mod trials;

pub use controller::{Controller, Lane};
pub use gauge::{Gauge, Reading};
pub use length::Length;
pub use trials::Trials;
