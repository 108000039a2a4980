//! The parts of the proxy that verbs read and change.

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;

use super::error::Error;
use super::request::Request;
use super::table::{Row, line};
use crate::admission::{Admission, WaitGraph};
use crate::backend::{Backend, Replicas};
use crate::policy::{Change, Draft, GroupsFileWatcher, PolicyManager, Reloader};
use crate::pool::Pools;
use crate::store::{HistorySaver, Store};
use crate::telemetry::Telemetry;

pub struct Services {
    pub policy: Arc<PolicyManager>,
    pub groups_file: Arc<GroupsFileWatcher>,
    pub reloader: Arc<Reloader>,
    pub store: Arc<Store>,
    pub history: Arc<HistorySaver>,
    pub admission: Arc<Admission>,
    pub backend: Arc<Backend>,
    pub replicas: Arc<Replicas>,
    pub pools: Arc<Pools>,
    pub telemetry: Arc<Telemetry>,
    pub started: Instant,
}

impl Services {
    /// Who waits for whom now, if the server says so soon enough.
    pub(super) fn wait_graph(&self) -> Option<Arc<WaitGraph>> {
        Handle::current().block_on(self.admission.read_wait_graph())
    }

    /// Changes the policy in the caller's name. The reply is the detail of the change.
    pub(super) fn change(
        &self,
        request: &Request,
        edit: impl Fn(&mut Draft) -> Result<Change, Error>,
    ) -> Result<Vec<Row>, Error> {
        self.policy.change(Some(request.user()), edit).map(line)
    }
}
