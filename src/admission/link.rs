//! What a session that moves between connections tells admission, and how a client's KILL finds it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::attachment::{Attachment, SessionThread};
use super::lifecycle::Clearance;
use super::registry::{End, SessionEntry};
use crate::pool::{Passport, Pin, SavedState};

pub struct SessionLink(pub(super) Arc<SessionEntry>);

/// The session that a KILL names. While this lives, it stays on its thread if it has one.
pub struct KillTarget {
    entry: Arc<SessionEntry>,
    pub place: KillPlace,
}

pub enum KillPlace {
    Thread(SessionThread),
    Parked(Arc<Passport>, Arc<SavedState>),
}

impl SessionLink {
    pub fn attach(&self, thread: SessionThread) {
        self.0
            .is_on_primary
            .store(thread.pool.replica.is_none(), Relaxed);
        *self.0.attachment.lock() = Attachment::to(thread);
    }

    /// Whether nothing that the proxy or a client has aimed at its thread is still on the way.
    pub fn may_detach(&self) -> bool {
        self.0.status.lock().clearance() == Clearance::Clear
            && !matches!(
                *self.0.attachment.lock(),
                Attachment::Attached { kills: 1.., .. }
            )
    }

    /// Says whether it did. With `is_gone`, the thread is of no use to anybody else.
    pub fn detach(&self, passport: &Arc<Passport>, state: &Arc<SavedState>, is_gone: bool) -> bool {
        let mut status = self.0.status.lock();
        let mut attachment = self.0.attachment.lock();
        let is_aimed_at = matches!(*attachment, Attachment::Attached { kills: 1.., .. });
        if !is_gone && (is_aimed_at || status.clearance() != Clearance::Clear) {
            return false;
        }
        status.lifecycle.leave_connection();
        *attachment = Attachment::Parked(Arc::clone(passport), Arc::clone(state));
        self.0.is_on_primary.store(false, Relaxed);
        true
    }

    pub fn set_pin(&self, found: Option<Pin>) {
        if let Attachment::Attached { pin, .. } = &mut *self.0.attachment.lock() {
            *pin = found.map(Box::new);
        }
    }
}

impl KillTarget {
    pub(super) fn new(entry: Arc<SessionEntry>) -> Self {
        let place = match &mut *entry.attachment.lock() {
            Attachment::Attached { thread, kills, .. } => {
                *kills += 1;
                KillPlace::Thread(thread.clone())
            }
            Attachment::Parked(passport, state) => {
                KillPlace::Parked(Arc::clone(passport), Arc::clone(state))
            }
        };
        Self { entry, place }
    }

    /// The server has allowed a KILL CONNECTION. It closes a session that had a thread itself, and that
    /// one must not get away by parking first.
    pub fn close(&self) {
        let stays = self.change_kills(|kills| kills + 1);
        if !stays {
            self.entry.end(End::Killed);
        }
    }

    /// Says whether the session is on the thread that was aimed at.
    fn change_kills(&self, change: impl FnOnce(u32) -> u32) -> bool {
        match (&self.place, &mut *self.entry.attachment.lock()) {
            (KillPlace::Thread(aimed_at), Attachment::Attached { thread, kills, .. })
                if thread.thread == aimed_at.thread =>
            {
                *kills = change(*kills);
                true
            }
            _ => false,
        }
    }
}

impl Drop for KillTarget {
    fn drop(&mut self) {
        self.change_kills(|kills| kills - 1);
    }
}
