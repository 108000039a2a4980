//! What all sessions have in common.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::budget::{Budget, BufferPool, ParseTurns};
use super::certificate::Certificate;
use super::files::FileLimit;
use super::password_key::PasswordKey;
use crate::admission::Admission;
use crate::backend::Backend;
use crate::config::Settings;
use crate::pool::Pools;
use crate::telemetry::Telemetry;
use crate::wlm::Wlm;

/// What a reload replaces. A session keeps the limits that it logged in under.
pub struct Reloadable {
    pub settings: Arc<Settings>,
    pub certificate: Certificate,
}

pub struct Shared {
    pub current: Arc<ArcSwap<Reloadable>>,
    pub backend: Arc<Backend>,
    pub pools: Arc<Pools>,
    pub admission: Arc<Admission>,
    pub wlm: Arc<Wlm>,
    pub telemetry: Arc<Telemetry>,
    pub file_limit: FileLimit,
    pub resources: Resources,
}

/// What sessions share among themselves only.
#[derive(Default)]
pub struct Resources {
    pub(super) connections: Budget,
    pub(super) logins: Budget,
    pub(super) statement_bytes: Budget,
    pub(super) parse_turns: ParseTurns,
    pub(super) buffers: Arc<BufferPool>,
    pub(super) password_key: PasswordKey,
}
