//! Rules, their predicates and actions, and the compiled matcher. No I/O.
//!
//! A [`Rule`] is made of a [`Predicate`], an [`Action`] and a [`Validity`], each parsed from the
//! text of a `wlm` statement and printable back. [`PROPERTIES`], [`OPERATORS`] and [`ACTIONS`] are
//! the vocabulary. A [`Matcher`] holds all rules of one policy, and gives a [`Verdict`] for a
//! statement in each [`Stage`].
//!
//! | Files | Job |
//! |---|---|
//! | `rule`, `predicate`, `condition`, `action`, `validity` | A rule and its parts. |
//! | `property`, `operator`, `text_pattern`, `values` | What a condition compares, and how. |
//! | `set` | The rules of one policy. |
//! | `matcher`, `verdict`, `explain` | Which of the matching rules take effect, and why. |
//! | `compiled`, `segment` | Compiling only what has changed. |
//! | `predicate_index`, `clause_index`, `prefilter` | Finding the matching rules without trying each. |
//! | `literals`, `searcher`, `bit_set` | What the indexes are built of. |
//! | `backtest` | A predicate on past traffic. |

mod action;
mod backtest;
mod bit_set;
mod clause_index;
mod compiled;
mod condition;
mod error;
mod explain;
mod literals;
mod matcher;
mod operator;
mod predicate;
mod predicate_index;
mod prefilter;
mod property;
mod rehash;
mod rule;
mod searcher;
mod segment;
mod set;
#[cfg(test)]
mod tests;
mod text_pattern;
mod validity;
mod values;
mod verdict;

pub use action::{ACTIONS, Action, ActionInfo, Properties};
pub use backtest::{Backtest, BacktestMatch};
pub use error::Error;
pub use explain::{Explanation, Outcome};
pub use matcher::{IdleFacts, Matcher, Phase};
pub use operator::{OPERATORS, Operator};
pub use predicate::Predicate;
pub use predicate_index::Memo;
pub use property::{PROPERTIES, Property, Stage};
pub use rule::Rule;
pub use segment::RuleStat;
pub use set::{RuleChange, RuleSet};
pub use validity::{DATE_TIME, Validity};
pub use verdict::{Fired, RuleRefusal, Ruling, Verdict};
