//! What it takes to log a session in again.

use std::net::SocketAddr;
use std::sync::Arc;

use super::credential::Credential;
use super::pin::Pin;
use super::vault::AccountRecord;
use crate::wire::LoginProfile;

pub struct Passport {
    /// The one that its client was greeted with.
    pub id: u32,
    pub profile: LoginProfile,
    pub account: Arc<AccountRecord>,
    pub credential: Result<Arc<Credential>, Pin>,
    /// The client's address, and the proxy's that it has reached.
    pub ends: (SocketAddr, SocketAddr),
    pub is_encrypted: bool,
    /// The one that its client answered at login.
    pub nonce: [u8; 20],
}

impl Passport {
    pub fn credential(&self) -> Result<&Arc<Credential>, Pin> {
        match &self.credential {
            Ok(credential) if credential.is_refused() => Err(Pin::PasswordRefused),
            credential => credential.as_ref().map_err(Pin::clone),
        }
    }

    /// Whether a connection of the one can serve the other. A credential is of one user name and,
    /// where the server is told it, of one client address.
    pub fn matches(&self, other: &Self) -> bool {
        let is_same_account = match (&self.credential, &other.credential) {
            (Ok(own), Ok(others)) => Arc::ptr_eq(own, others),
            _ => false,
        };
        is_same_account
            && self.profile.capabilities == other.profile.capabilities
            && self.profile.collation == other.profile.collation
            && self.is_encrypted == other.is_encrypted
    }
}
