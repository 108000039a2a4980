//! Learns from a login that the server has accepted how to repeat it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::backend::{Authentication, Backend, Secret, ServerConnection};
use crate::net::Fault;
use crate::pool::{AccountRecord, Credential, Passport, Pin, Vault};
use crate::wire::{Capabilities, Login, LoginProfile, Plugin};

/// What has been seen of one login under way.
pub struct Learning {
    profile: LoginProfile,
    /// `None` if nobody has logged in under this name yet.
    known: Option<Arc<AccountRecord>>,
    ends: (SocketAddr, SocketAddr),
    /// The client's, if the server is told it: it may then decide the account.
    address: Option<IpAddr>,
    /// The client's answer to the latest nonce.
    pub proof: Vec<u8>,
    password: Option<Zeroizing<Vec<u8>>>,
    /// It took a method that the proxy cannot repeat, or several.
    pub is_unrepeatable: bool,
    /// In a change of user, the nonce of the session's login.
    pub first_nonce: Option<[u8; 20]>,
}

pub fn is_repeatable(plugin: Plugin) -> bool {
    matches!(
        plugin,
        Plugin::Native | Plugin::CachingSha2 | Plugin::Sha256
    )
}

impl Learning {
    /// `collation` is the session's, for a login that names none.
    pub fn new(
        vault: &Vault,
        login: &Login,
        collation: u16,
        ends: (SocketAddr, SocketAddr),
        server: &ServerConnection,
    ) -> Box<Self> {
        Box::new(Self {
            profile: login.profile(collation),
            known: vault.known_account(login.user),
            ends,
            address: server
                .dialer()
                .sends_proxy_header()
                .then(|| ends.0.ip().to_canonical()),
            proof: login.proof().into(),
            password: None,
            is_unrepeatable: !login.capabilities.contains(Capabilities::PLUGIN_AUTH),
            first_nonce: None,
        })
    }

    /// `clear` may end in a NUL.
    pub fn note_password(&mut self, clear: &[u8]) {
        self.password = Some(clear.strip_suffix(&[0]).unwrap_or(clear).to_vec().into());
    }

    /// For a password that the server has not been shown.
    pub fn note_password_if_it_fits(&mut self, clear: &[u8], login: &Authentication) {
        self.note_password(clear);
        let gives = |it: &[u8]| Secret::Password(it).proof(login.plugin(), login.nonce());
        self.password
            .take_if(|it| gives(it).as_ref() != Some(&self.proof));
    }

    pub fn recognize(&self, login: &Authentication) -> Option<Arc<Credential>> {
        self.known
            .as_ref()?
            .recognize(self.address, login.plugin(), login.nonce(), &self.proof)
    }

    /// The C clients answer a change of user with the nonce of their login, whatever they are sent.
    /// This gives the same secret's answer to the present one, if the secret can be told.
    pub async fn translate(
        &self,
        login: &Authentication<'_>,
        backend: &Backend,
    ) -> Option<Vec<u8>> {
        let (first, plugin) = (self.first_nonce?, login.plugin());
        if first == login.nonce() || self.recognize(login).is_some() {
            return None;
        }
        let known = self.known.as_ref();
        match known.and_then(|it| it.recognize(self.address, plugin, &first, &self.proof)) {
            Some(credential) => credential.proof(login.nonce()),
            None if plugin == Plugin::Native => {
                let hash = self.native_hash(&self.stored_hashes(backend).await, &first)?;
                Secret::NativeHash(&hash).proof(plugin, login.nonce())
            }
            None => None,
        }
    }

    /// Only after the server's OK.
    pub async fn conclude(
        mut self: Box<Self>,
        login: &mut Authentication<'_>,
        vault: &Vault,
        backend: &Backend,
        id: u32,
        is_encrypted: bool,
    ) -> Result<Passport, Fault> {
        let account = vault.account(&self.profile.user);
        self.known = Some(Arc::clone(&account));
        let credential = self.credential(&account, login, backend).await?;
        let nonce = self.first_nonce.or(login.nonce().try_into().ok());
        let Self { profile, ends, .. } = *self;
        Ok(Passport {
            id,
            profile,
            account,
            credential,
            ends,
            is_encrypted,
            nonce: nonce.unwrap_or_default(),
        })
    }

    async fn credential(
        &self,
        account: &AccountRecord,
        login: &mut Authentication<'_>,
        backend: &Backend,
    ) -> Result<Result<Arc<Credential>, Pin>, Fault> {
        let plugin = login.plugin();
        let learn = |secret| {
            account
                .learn(self.address, plugin, secret)
                .ok_or(Pin::LoginMethod)
        };
        if self.is_unrepeatable || !is_repeatable(plugin) {
            return Ok(Err(Pin::LoginMethod));
        }
        if let Some(password) = &self.password {
            return Ok(learn(Secret::Password(password)));
        }
        if matches!(self.proof[..], [] | [0]) {
            return Ok(learn(Secret::Password(&[])));
        }
        if let Some(known) = self.recognize(login) {
            return Ok(Ok(known));
        }
        if plugin != Plugin::Native {
            return Ok(Err(Pin::PasswordUnknown));
        }
        // MySQL 8 shows the hash only to those who may read the table.
        let own = login
            .connection
            .value("SHOW CREATE USER CURRENT_USER()")
            .await?;
        let mut found = self.native_hash(&own.unwrap_or_default(), login.nonce());
        if found.is_none() {
            found = self.native_hash(&self.stored_hashes(backend).await, login.nonce());
        }
        let learnt =
            found.map(|hash| account.learn(self.address, plugin, Secret::NativeHash(&hash)));
        Ok(learnt.flatten().ok_or(Pin::HashUnknown))
    }

    /// Empty unless the control account may read them.
    async fn stored_hashes(&self, backend: &Backend) -> String {
        let user = hex::encode(&self.profile.user);
        let sql = format!("SELECT authentication_string FROM mysql.user WHERE User = X'{user}'");
        backend.ask(sql).await.unwrap_or_default().concat().concat()
    }

    /// A stored hash is written as a star and forty digits.
    fn native_hash(&self, text: &str, nonce: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut stored = text
            .split('*')
            .skip(1)
            .filter_map(|it| hex::decode(it.get(..40)?).ok());
        stored.find_map(|it| Secret::recover_native_hash(&it, nonce, &self.proof))
    }
}
