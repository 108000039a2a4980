//! The values that a statement gives to its verb.

use std::str::FromStr;

use super::error::{Cause, Error, bad_value};
use crate::notation::excerpt;

pub(super) struct Arguments {
    pub verb: &'static str,
    /// In the order given, each key as its table spells it.
    pub params: Vec<(String, String)>,
    /// The SQL, in the client's character set, or the topic of `help`.
    pub tail: Vec<u8>,
}

impl Arguments {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.params.iter().find(|(name, _)| name == key);
        found.map(|(_, value)| value.as_str())
    }

    /// The value of a key that the verb's table marks as required.
    pub fn required(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, Error> {
        let parse = |text: &str| {
            let problem = |_| {
                bad_value(format_args!(
                    "{key}={} is not a whole number in range",
                    excerpt(text)
                ))
            };
            text.trim().parse().map_err(problem)
        };
        self.get(key).map(parse).transpose()
    }

    /// An update that only says what to update is a mistake.
    pub fn require_a_change(&self, naming_keys: &[&str]) -> Result<(), Error> {
        if self.params_but(naming_keys).is_empty() {
            return Err(Cause::Syntax.because(format_args!(
                "{0} needs a key to change; see wlm help {0}",
                self.verb
            )));
        }
        Ok(())
    }

    pub fn params_but(&self, keys: &[&str]) -> Vec<(String, String)> {
        let others = self
            .params
            .iter()
            .filter(|(name, _)| !keys.contains(&name.as_str()));
        others.cloned().collect()
    }
}
