//! What a tree takes from outside its own declaration.

use std::time::Duration;

/// The proxy's settings that bear on groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// What a memory percentage is a percentage of.
    pub backend_memory: Option<u64>,
    /// How long a statement may wait if no group on its path says.
    pub queue_time: Duration,
    /// How many instances of template groups may exist.
    pub max_instances: usize,
    pub max_depth: usize,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            backend_memory: None,
            queue_time: Duration::from_secs(300),
            max_instances: 10_000,
            max_depth: 16,
        }
    }
}
