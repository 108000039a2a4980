//! The policy in force, and the only way to change it.
//!
//! | File | Job |
//! |---|---|
//! | `snapshot` | One revision: what was declared, and the [`Policy`] compiled from it. |
//! | `draft` | An edited copy of a snapshot, and its validation. |
//! | `grants` | Whether the control account could enforce a draft. |
//! | `replicas` | Whether the replicas that groups name are configured. |
//! | `manager` | Commits a draft: compare revisions, write, swap, tell the watchers. |
//! | `groups_file`, `file_watcher` | Reading the `--groups` file, and noticing that it has changed. |
//! | `reload` | Reading the settings and the groups file again. |
//!
//! Whatever changes the policy blocks on the disk, so it belongs on a thread that may.

mod draft;
mod error;
mod file_watcher;
mod grants;
mod groups_file;
mod manager;
mod reload;
mod replicas;
mod snapshot;
#[cfg(test)]
mod tests;

pub use draft::Draft;
pub use error::Error;
pub use file_watcher::GroupsFileWatcher;
pub use groups_file::{GroupsFile, check_groups_file};
pub use manager::{Change, PolicyManager, Watcher};
pub use reload::{ReadSettings, Reloaded, Reloader};
pub use snapshot::{Policy, Snapshot};
