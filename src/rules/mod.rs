//! Rules, their predicates and actions, and the compiled matcher. No I/O.
//!
//! A [`Rule`] is made of a [`Predicate`], an [`Action`] and a [`Validity`], each parsed from the
//! text of a `wlm` statement and printable back. [`PROPERTIES`], [`OPERATORS`] and [`ACTIONS`] are
//! the vocabulary. A [`Matcher`] holds all rules of one policy, and gives a [`Verdict`] for a
//! statement in each [`Stage`].

mod action;
mod bits;
mod condition;
mod error;
mod explain;
mod gate;
mod index;
mod literals;
mod matcher;
mod operator;
mod predicate;
mod property;
mod rule;
mod searcher;
mod subject;
#[cfg(test)]
mod tests;
mod text_pattern;
mod tiers;
mod trial;
mod validity;
mod verdict;

pub use action::{ACTIONS, Action, ActionInfo, Properties};
pub use error::Error;
pub use explain::{Explanation, Outcome};
pub use matcher::{Matcher, Phase, RuleStat};
pub use operator::{OPERATORS, Operator};
pub use predicate::Predicate;
pub use property::{PROPERTIES, Property, Stage};
pub use rule::Rule;
pub use tiers::Memo;
pub use trial::{Trial, TrialMatch};
pub use validity::{DATE_TIME, Validity};
pub use verdict::{Fired, Refusal, Ruling, Verdict};
