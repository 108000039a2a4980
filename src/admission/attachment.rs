//! Where on the servers a session is, for those who act on its thread.

use std::sync::Arc;

use crate::backend::ServerThread;
use crate::pool::{Passport, Pin, SavedState, ServerPool};

#[derive(Clone)]
pub struct SessionThread {
    pub pool: Arc<ServerPool>,
    pub thread: ServerThread,
}

pub(super) enum Attachment {
    Attached {
        thread: SessionThread,
        /// As last found.
        pin: Option<Box<Pin>>,
        /// How many clients' KILLs are on their way to the thread. Until they are answered, nobody
        /// else may have it.
        kills: u32,
    },
    Parked(Arc<Passport>, Arc<SavedState>),
}

impl Attachment {
    pub fn to(thread: SessionThread) -> Self {
        Self::Attached {
            thread,
            pin: None,
            kills: 0,
        }
    }

    pub fn thread(&self) -> Option<&SessionThread> {
        match self {
            Self::Attached { thread, .. } => Some(thread),
            Self::Parked(..) => None,
        }
    }

    /// A session has its thread's `id` only if it logged in before a reload turned sharing on.
    pub fn pin(&self, id: u32) -> Option<&Pin> {
        match self {
            Self::Attached { thread, .. } if thread.thread.id == id => {
                thread.pool.sharing().map(|_| &Pin::Unshared)
            }
            Self::Attached { pin, .. } => pin.as_deref(),
            Self::Parked(..) => None,
        }
    }
}
