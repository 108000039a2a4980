//! A verb: its keys, who may run it, and the columns of its reply.

use super::error::Error;
use super::request::Request;
use super::services::Services;
use super::table::{Column, Row};

pub struct Verb {
    pub name: &'static str,
    pub help: &'static str,
    pub columns: &'static [Column],
    pub(super) params: Params,
    pub(super) access: Access,
    /// Runs on a thread that may block.
    pub(super) run: fn(&Services, &Request) -> Result<Vec<Row>, Error>,
}

/// What follows the verb.
#[derive(Clone, Copy)]
pub(super) enum Params {
    Keys(&'static [Key]),
    /// These, and those of another module's table.
    KeysAnd(&'static [Key], fn() -> Vec<Key>),
    KeysThenSql(&'static [Key]),
    Topic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Anyone,
    Admin,
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub required: bool,
    pub help: &'static str,
}

pub(super) const fn required(name: &'static str, help: &'static str) -> Key {
    Key {
        name,
        required: true,
        help,
    }
}

pub(super) const fn optional(name: &'static str, help: &'static str) -> Key {
    Key {
        name,
        required: false,
        help,
    }
}

impl<T> From<&crate::groups::Key<T>> for Key {
    fn from(key: &crate::groups::Key<T>) -> Self {
        optional(key.name, key.help)
    }
}

impl Verb {
    pub fn keys(&self) -> Vec<Key> {
        match self.params {
            Params::Keys(keys) | Params::KeysThenSql(keys) => keys.to_vec(),
            Params::KeysAnd(keys, more) => [keys, &more()].concat(),
            Params::Topic => Vec::new(),
        }
    }

    /// Such as `wlm list_event [limit=]`.
    pub fn syntax(&self) -> String {
        let mut syntax = format!("wlm {}", self.name);
        let (keys, tail) = match self.params {
            Params::Keys(keys) => (keys, ""),
            Params::KeysAnd(keys, _) => (keys, " [key=value ...]"),
            Params::KeysThenSql(keys) => (keys, " SQL"),
            Params::Topic => (&[][..], " [topic]"),
        };
        for key in keys {
            let (open, close) = if key.required { ("", "") } else { ("[", "]") };
            syntax.extend([" ", open, key.name, "=", close]);
        }
        syntax + tail
    }
}
