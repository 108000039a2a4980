//! Whether a read is as plain as its text: a view can call a function that writes or locks. Each
//! pattern remembers the server's last answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use crate::backend::Backend;
use crate::workload::Pattern;

/// Short beside a migration that swaps in a view.
const FRESH: Duration = Duration::from_millis(500);
/// For a caller that cannot wait.
const USABLE: Duration = Duration::from_secs(10);

/// So that a flood of new patterns starts no flood of tasks.
static RENEWALS: Semaphore = Semaphore::const_new(8);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The answer, and its age.
fn recall(pattern: &Pattern) -> Option<(bool, Duration)> {
    if pattern.shape().tables.is_empty() {
        return Some((true, Duration::ZERO));
    }
    // The milliseconds since the epoch plus one, and then the answer.
    let note = pattern.base_tables().load(Relaxed);
    let at = Duration::from_millis((note / 2).checked_sub(1)?);
    Some((note % 2 == 1, EPOCH.elapsed().saturating_sub(at)))
}

/// Whether the server confirms that no table of this pattern is a view.
pub async fn names_base_tables(pattern: &Pattern, backend: &Backend) -> bool {
    if let Some((answer, _)) = recall(pattern).filter(|(_, age)| *age < FRESH) {
        return answer;
    }
    let tables = pattern.shape().tables.iter();
    let names = tables.map(|it| {
        (
            it.database.as_deref().unwrap_or(pattern.database()),
            &*it.name,
        )
    });
    let answer = Box::pin(backend.are_base_tables(&Vec::from_iter(names))).await;
    if let Some(answer) = answer {
        let at = EPOCH.elapsed().as_millis() as u64 + 1;
        pattern
            .base_tables()
            .store(2 * at + u64::from(answer), Relaxed);
    }
    answer == Some(true)
}

/// The same at once, by an answer that is renewed in the background.
pub fn named_base_tables(pattern: &Arc<Pattern>, backend: &Arc<Backend>) -> bool {
    let recalled = recall(pattern);
    if recalled.is_none_or(|(_, age)| age >= USABLE / 2)
        && let Ok(turn) = RENEWALS.try_acquire()
    {
        let (pattern, backend) = (Arc::clone(pattern), Arc::clone(backend));
        tokio::spawn(async move {
            names_base_tables(&pattern, &backend).await;
            drop(turn);
        });
    }
    recalled.is_some_and(|(answer, age)| answer && age < USABLE)
}
