//! What a server lacks for all its sessions to be movable.

use super::lock_visibility::LockVisibility;
use super::pin::Pin;
use super::question::{NO_INSTRUMENT, NO_PLUGIN};
use crate::backend::Backend;
use crate::sql::Flavor;

/// The pins that sessions would meet for want of a server setting or a grant.
pub async fn avoidable_pins(backend: &Backend, flavor: Flavor) -> Vec<Pin> {
    let count = async |sql: &str| {
        let rows = backend.ask(sql.into()).await.ok()?;
        rows.first()?.first()?.parse::<u64>().ok()
    };
    if flavor == Flavor::MariaDb {
        let locks = count("SELECT COUNT(*) FROM information_schema.METADATA_LOCK_INFO").await;
        return Vec::from_iter(locks.is_none().then_some(Pin::UnseenLock(NO_PLUGIN)));
    }
    let threads = count("SELECT COUNT(*) FROM performance_schema.threads").await;
    if threads.unwrap_or(0) == 0 {
        return vec![Pin::UnseenVariables];
    }
    let shows_locks = count(LockVisibility::QUERY).await == Some(1);
    Vec::from_iter((!shows_locks).then_some(Pin::UnseenLock(NO_INSTRUMENT)))
}
