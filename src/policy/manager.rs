//! The one way in which rules, groups and settings change: validate a draft, see that its base is
//! still in force, write it to disk, swap it in, and tell the watchers. A failure at any step
//! changes nothing.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::draft::Draft;
use super::error::Error;
use super::snapshot::{Policy, Snapshot};
use super::{grants, replicas};
use crate::backend::Backend;
use crate::config::Settings;
use crate::store::Store;
use crate::telemetry::{Event, EventKind, Telemetry};

/// Is given each policy in the order of revisions, from the first on, and before the change that
/// made it is answered. It must not itself make a change.
pub type Watcher = Box<dyn Fn(Arc<Policy>) + Send + Sync>;

pub struct PolicyManager {
    /// Readers take it without waiting for a change that is on its way to the disk.
    current: ArcSwap<Snapshot>,
    /// Editors take turns, so that a stream of quick changes cannot starve a slow one.
    editing: Mutex<()>,
    /// Held from the comparison of revisions until the watchers have been told.
    committing: Mutex<()>,
    unsaved_pause: Mutex<Option<UnsavedPause>>,
    watchers: Vec<Watcher>,
    store: Arc<Store>,
    backend: Arc<Backend>,
    telemetry: Arc<Telemetry>,
}

/// A pause or resume that is in force and not on disk.
struct UnsavedPause {
    event: Event,
    cause: String,
}

/// What an edit did, for its event.
pub struct Change(Event);

impl Change {
    pub fn new(detail: impl Into<String>) -> Self {
        Self(Event::new(EventKind::Changed, detail))
    }

    pub fn rule(mut self, name: &str) -> Self {
        self.0.rule = Some(name.into());
        self
    }

    pub fn group(mut self, name: &str) -> Self {
        self.0.group = Some(name.into());
        self
    }

    pub fn undo(mut self, statement: impl Into<Option<String>>) -> Self {
        self.0.undo = statement.into();
        self
    }
}

impl PolicyManager {
    /// Puts the stored policy in force. Fails if the store or the groups file cannot be read, or if
    /// the two do not agree.
    pub fn open(
        settings: Arc<Settings>,
        store: Arc<Store>,
        backend: Arc<Backend>,
        telemetry: Arc<Telemetry>,
        watchers: Vec<Watcher>,
    ) -> Result<Arc<Self>, Error> {
        let first = Arc::new(Snapshot::load(store.load()?, store.path(), settings)?);
        let manager = Self {
            current: ArcSwap::new(Arc::clone(&first)),
            editing: Mutex::default(),
            committing: Mutex::default(),
            unsaved_pause: Mutex::default(),
            watchers,
            store,
            backend,
            telemetry,
        };
        manager.tell_watchers(&first);
        let missing_grant = manager.missing_grant();
        for warning in first.policy.tree.warnings().iter().chain(&missing_grant) {
            tracing::warn!("{warning}");
        }
        Ok(Arc::new(manager))
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Commits an edit of the revision in force, and returns the detail of its [`Change`]. If
    /// another revision comes in between, `edit` is called again on that one. `user` is `None` for
    /// what the proxy does by itself.
    pub fn change<E: From<Error>>(
        &self,
        user: Option<&str>,
        edit: impl Fn(&mut Draft) -> Result<Change, E>,
    ) -> Result<String, E> {
        let _editing = self.editing.lock();
        loop {
            let mut draft = Draft::of(self.current());
            let Change(mut event) = edit(&mut draft)?;
            event.user = user.map(str::to_owned);
            match self.commit(draft, Some(&event)) {
                Ok(()) => return Ok(event.detail),
                Err(Error::Conflict { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Compiles the rules into one index, as a revision of its own. No change waits for the
    /// compiler: one that comes meanwhile wins, and this fails with [`Error::Conflict`].
    pub fn compact_rules(&self) -> Result<(), Error> {
        let mut draft = Draft::of(self.current());
        draft.compact_rules();
        self.commit(draft, None)?;
        tracing::debug!("compacted the rules");
        Ok(())
    }

    /// A draft without an event must have edited nothing that is stored.
    pub(super) fn commit(&self, draft: Draft, event: Option<&Event>) -> Result<(), Error> {
        let base = Arc::clone(draft.base());
        let next = Arc::new(draft.validate()?);
        grants::check(&self.backend, &base, &next)?;
        replicas::check_edit(&base, &next)?;

        let _committing = self.committing.lock();
        let current = self.current().revision();
        if current != base.revision() {
            let base = base.revision();
            return Err(Error::Conflict { base, current });
        }
        if let Some(event) = event {
            self.write(&base, &next, event)?;
        }
        self.current.store(Arc::clone(&next));
        self.tell_watchers(&next);

        if let Some(event) = event {
            self.telemetry.event(event.clone());
        }
        let warnings = next.policy.tree.warnings();
        if warnings != base.policy.tree.warnings() {
            warnings.iter().for_each(|it| tracing::warn!("{it}"));
        }
        Ok(())
    }

    /// Only rules and groups need the disk. A reload has just its event to store, and a pause is
    /// the way out of trouble, so both work on a full one.
    fn write(&self, base: &Snapshot, next: &Snapshot, event: &Event) -> Result<(), Error> {
        let (old, new) = (&base.saved, &next.saved);
        match self.store.commit(old, new, event) {
            // Each commit writes whether the proxy is paused.
            Ok(()) => *self.unsaved_pause.lock() = None,
            Err(error) if new.rules != old.rules || new.groups != old.groups => {
                return Err(error.into());
            }
            Err(error) if new.paused != old.paused => {
                tracing::warn!("{}, but that is not saved: {error}", event.detail);
                *self.unsaved_pause.lock() = Some(UnsavedPause {
                    event: event.clone(),
                    cause: error.to_string(),
                });
            }
            Err(error) => tracing::warn!("an event is lost: {error}"),
        }
        Ok(())
    }

    fn tell_watchers(&self, snapshot: &Snapshot) {
        for watcher in &self.watchers {
            watcher(Arc::clone(&snapshot.policy));
        }
    }

    /// Why the last pause or resume is not on disk, for as long as it is not.
    pub fn unsaved_pause(&self) -> Option<String> {
        let unsaved = self.unsaved_pause.lock();
        unsaved.as_ref().map(|it| it.cause.clone())
    }

    /// Tries again to write a pause or resume that could not be.
    pub fn save_pause(&self) {
        let _committing = self.committing.lock();
        let event = self
            .unsaved_pause
            .lock()
            .as_ref()
            .map(|it| it.event.clone());
        let saved = &self.current().saved;
        if event.is_some_and(|event| self.store.commit(saved, saved, &event).is_ok()) {
            *self.unsaved_pause.lock() = None;
        }
    }

    /// Tells of a rule or limit that is in force without its grant: one that was revoked, or that
    /// was in the groups file at the start.
    pub fn missing_grant(&self) -> Option<String> {
        grants::first_missing(&self.backend, &self.current())
    }
}
