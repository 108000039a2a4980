//! A secret that the server has accepted from a client, with which its sessions are logged in again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use zeroize::Zeroize;

use crate::backend::Secret;
use crate::wire::Plugin;

const PAGE: usize = 4096;
/// A replica that has refused a credential is tried again only after a client has logged in with it
/// this much later.
const REFUSAL_STANDS: Duration = Duration::from_secs(60);
/// For so long after a server has accepted a credential, several may dial it with that at once.
const ACCEPTANCE_STANDS: Duration = Duration::from_secs(1);

pub struct Credential {
    pub plugin: Plugin,
    /// Empty once the primary has refused it.
    secret: ArcSwapOption<LockedSecret>,
    turns: Mutex<HashMap<Arc<str>, Turn>>,
    /// When each server last passed a [`Trial`].
    trials: Mutex<HashMap<Arc<str>, Turn>>,
}

/// A dial that the others wait for. Each connection that is dialled must end in a login, so those
/// that were dialled beside a refused one would fail too, if under no account's name.
pub(super) struct Trial(OwnedMutexGuard<Option<Instant>>);

impl Trial {
    pub fn pass(mut self) {
        *self.0 = Some(Instant::now());
    }
}

/// Logins to one server go one at a time, so that a changed password fails only once. It holds the
/// time of that failure.
pub(super) type Turn = Arc<tokio::sync::Mutex<Option<Instant>>>;

/// On a page of its own, which is kept out of swap where the limit on locked memory allows.
pub(super) struct LockedSecret {
    _lock: Option<region::LockGuard>,
    page: Box<Page>,
    length: usize,
    is_hash: bool,
}

#[repr(align(4096))]
struct Page([u8; PAGE]);

impl LockedSecret {
    pub fn expose(&self) -> Secret<'_> {
        let bytes = &self.page.0[..self.length];
        if self.is_hash {
            Secret::NativeHash(bytes)
        } else {
            Secret::Password(bytes)
        }
    }
}

impl Drop for LockedSecret {
    fn drop(&mut self) {
        self.page.0.zeroize();
    }
}

impl Credential {
    /// `None` if the secret is longer than any server takes.
    pub(super) fn new(plugin: Plugin, secret: Secret) -> Option<Self> {
        let (Secret::Password(bytes) | Secret::NativeHash(bytes)) = secret;
        let mut page = Box::new(Page([0; PAGE]));
        let lock = region::lock(page.0.as_ptr(), PAGE).ok();
        page.0.get_mut(..bytes.len())?.copy_from_slice(bytes);
        let secret = LockedSecret {
            _lock: lock,
            page,
            length: bytes.len(),
            is_hash: matches!(secret, Secret::NativeHash(_)),
        };
        Some(Self {
            plugin,
            secret: ArcSwapOption::from_pointee(secret),
            turns: Mutex::default(),
            trials: Mutex::default(),
        })
    }

    pub fn is_refused(&self) -> bool {
        self.secret.load().is_none()
    }

    /// Whether this replica has refused it.
    pub fn is_refused_by(&self, server: &str) -> bool {
        let turns = self.turns.lock();
        let turn = turns.get(server).and_then(|it| it.try_lock().ok());
        turn.is_some_and(|refused| refused.is_some())
    }

    pub fn proof(&self, nonce: &[u8]) -> Option<Vec<u8>> {
        self.secret()?.expose().proof(self.plugin, nonce)
    }

    pub(super) fn secret(&self) -> Option<Arc<LockedSecret>> {
        self.secret.load_full()
    }

    pub(super) fn turn(&self, server: &Arc<str>) -> Turn {
        Arc::clone(self.turns.lock().entry(Arc::clone(server)).or_default())
    }

    /// Waits for any trial under way. `None` if one has just been passed.
    pub(super) async fn trial(&self, server: &Arc<str>) -> Option<Trial> {
        let passed = Arc::clone(self.trials.lock().entry(Arc::clone(server)).or_default());
        let passed = passed.lock_owned().await;
        passed
            .is_none_or(|at| at.elapsed() >= ACCEPTANCE_STANDS)
            .then(|| Trial(passed))
    }

    pub(super) fn forget(&self) {
        self.secret.store(None);
    }

    /// A client has just logged in with it.
    pub(super) fn confirm(&self) {
        for turn in self.turns.lock().values() {
            if let Ok(mut refused) = turn.try_lock() {
                refused.take_if(|at| at.elapsed() >= REFUSAL_STANDS);
            }
        }
    }
}
