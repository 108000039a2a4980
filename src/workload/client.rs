//! Who sent a statement.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Who is connected. Held in an `Arc`, which a change of user replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Client {
    pub address: IpAddr,
    /// The bare name, without a host.
    pub user: String,
    /// The user before any change of user.
    pub original_user: String,
    pub user_groups: Vec<String>,
    /// The `program_name` connection attribute, else `_client_name`, else empty.
    pub source: String,
    /// From the `client_tags` connection attribute.
    pub tags: Vec<String>,
}

impl Client {
    /// A client with no groups, source or tags.
    pub fn new(user: &str, address: IpAddr) -> Self {
        Self {
            address,
            user: user.to_owned(),
            original_user: user.to_owned(),
            user_groups: Vec::new(),
            source: String::new(),
            tags: Vec::new(),
        }
    }
}
