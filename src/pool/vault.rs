//! What the proxy has learnt of each account: its credentials, its last write, and its habits.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::credential::Credential;
use crate::backend::Secret;
use crate::sql::PatternHash;
use crate::wire::Plugin;

/// One name can stand for several accounts, and an account can have two passwords.
const CREDENTIALS_PER_USER: usize = 4;
/// Past this many of one user's, from all addresses, those that no session uses are dropped.
const CREDENTIALS_KEPT: usize = 256;
/// Past this many, the records that no session uses are dropped.
const USERS: usize = 10_000;
const HABITS: usize = 256;

#[derive(Default)]
pub struct Vault(DashMap<Box<[u8]>, Arc<AccountRecord>>);

/// Of all logins under one user name.
pub struct AccountRecord {
    /// Each with the client's address, if the server is told that. The newest is last.
    credentials: Mutex<Vec<(Option<IpAddr>, Arc<Credential>)>>,
    created: Instant,
    /// Nanoseconds after `created`, which itself counts as a write.
    last_write: AtomicU64,
    /// The patterns after which its sessions have read a value that a move had lost.
    habits: Mutex<Vec<PatternHash>>,
    reads_sequences: AtomicBool,
}

impl Vault {
    pub fn known_account(&self, user: &[u8]) -> Option<Arc<AccountRecord>> {
        self.0.get(user).map(|it| Arc::clone(&it))
    }

    /// Only for a login that the server has accepted, so that no stranger can fill the vault.
    pub fn account(&self, user: &[u8]) -> Arc<AccountRecord> {
        if let Some(record) = self.known_account(user) {
            return record;
        }
        if self.0.len() >= USERS {
            self.0.retain(|_, record| Arc::strong_count(record) > 1);
        }
        let new = || {
            Arc::new(AccountRecord {
                credentials: Mutex::default(),
                created: Instant::now(),
                last_write: AtomicU64::new(0),
                habits: Mutex::default(),
                reads_sequences: AtomicBool::new(false),
            })
        };
        Arc::clone(&self.0.entry(user.into()).or_insert_with(new))
    }
}

impl AccountRecord {
    /// The credential that gives this proof. That is no login: only the server accepts one.
    pub fn recognize(
        &self,
        address: Option<IpAddr>,
        plugin: Plugin,
        nonce: &[u8],
        proof: &[u8],
    ) -> Option<Arc<Credential>> {
        self.find(address, plugin, |secret| {
            secret.proof(plugin, nonce).as_deref() == Some(proof)
        })
    }

    /// Only for a login that the server has accepted.
    pub fn learn(
        &self,
        address: Option<IpAddr>,
        plugin: Plugin,
        secret: Secret,
    ) -> Option<Arc<Credential>> {
        let mut credentials = self.credentials.lock();
        if let Some(known) = find_in(&credentials, address, plugin, |it| it == secret) {
            return Some(known);
        }
        let credential = Arc::new(Credential::new(plugin, secret)?);
        let is_crowded = credentials.len() >= CREDENTIALS_KEPT;
        credentials
            .retain(|(_, it)| !it.is_refused() && (!is_crowded || Arc::strong_count(it) > 1));
        if credentials.iter().filter(|(it, _)| *it == address).count() >= CREDENTIALS_PER_USER {
            let oldest = credentials.iter().position(|(it, _)| *it == address)?;
            credentials.remove(oldest);
        }
        credentials.push((address, Arc::clone(&credential)));
        Some(credential)
    }

    fn find(
        &self,
        address: Option<IpAddr>,
        plugin: Plugin,
        fits: impl Fn(Secret) -> bool,
    ) -> Option<Arc<Credential>> {
        find_in(&self.credentials.lock(), address, plugin, fits)
    }

    /// A statement that may have written has ended on the primary.
    pub fn note_write(&self, now: Instant) {
        let nanos = (now - self.created).as_nanos() as u64;
        self.last_write.fetch_max(nanos, Relaxed);
    }

    pub fn last_write(&self) -> Instant {
        self.created + Duration::from_nanos(self.last_write.load(Relaxed))
    }

    pub fn learn_habit(&self, pattern: PatternHash) {
        let mut habits = self.habits.lock();
        if !habits.contains(&pattern) {
            habits.truncate(HABITS - 1);
            habits.insert(0, pattern);
        }
    }

    pub fn has_habit(&self, pattern: PatternHash) -> bool {
        self.habits.lock().contains(&pattern)
    }

    pub fn learn_that_it_reads_sequences(&self) {
        self.reads_sequences.store(true, Relaxed);
    }

    pub fn reads_sequences(&self) -> bool {
        self.reads_sequences.load(Relaxed)
    }
}

fn find_in(
    credentials: &[(Option<IpAddr>, Arc<Credential>)],
    address: Option<IpAddr>,
    plugin: Plugin,
    fits: impl Fn(Secret) -> bool,
) -> Option<Arc<Credential>> {
    let (_, found) = credentials.iter().rev().find(|(of, it)| {
        *of == address && it.plugin == plugin && it.secret().is_some_and(|it| fits(it.expose()))
    })?;
    found.confirm();
    Some(Arc::clone(found))
}
