//! `wlm` text to a command, and a command to a table. It owns no state.
//!
//! | File | Job |
//! |---|---|
//! | `interpreter` | [`Wlm::execute`], to which sessions and the console hand a packet. |
//! | `cursor`, `syntax`, `arguments` | Tokens, statements, and the values given to a verb. |
//! | `verb`, `catalog` | What a verb is, and the table of them all with `help`. |
//! | `request`, `services` | What a verb runs with: who asks, and the parts of the proxy. |
//! | `table`, `error` | A reply, or a refusal. |
//!
//! Each other file is a family of verbs.

mod arguments;
mod catalog;
mod cursor;
mod dry_run;
mod error;
mod export;
mod group;
mod interpreter;
mod operate;
mod pattern;
mod protection;
mod request;
mod rule;
mod rule_keys;
mod selector;
mod server;
mod services;
mod session;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod traffic;
mod verb;

pub use catalog::verbs;
pub use error::Error;
pub use interpreter::Wlm;
pub use request::Caller;
pub use rule_keys::format_add_rule;
pub use services::Services;
pub use syntax::{columns, holds_several, split};
pub use verb::{Key, Verb};

pub use crate::wire::table::{Column, ColumnKind, Row, Table};
