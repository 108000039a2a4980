//! What the server knows of who waits for whom.
//!
//! Each file uses only those above it.
//!
//! | File | Job |
//! |---|---|
//! | `report` | What a reading says |
//! | `questions` | Putting one reading's queries to the server |
//! | `statement` | What a waiter's text tells of the lock that it wants |
//! | `process_list` | Threads, and the waits that show in their state |
//! | `innodb_trx` | InnoDB's cached views, and whether they are fresh |
//! | `innodb_status` | The same from the monitor's text, for when they are not |
//! | `row_locks` | Row waits and their blockers, from those two |
//! | `lock_mode` | Which metadata locks conflict |
//! | `metadata_locks` | Blockers by MySQL's table of that name |
//! | `metadata_lock_info` | Blockers by MariaDB's plugin of that name |
//! | `reader` | One whole reading, and what it hands to the next |
//! | `shared` | Sharing readings between callers, and pacing them |

mod innodb_status;
mod innodb_trx;
mod lock_mode;
mod metadata_lock_info;
mod metadata_locks;
mod process_list;
mod questions;
mod reader;
mod report;
mod row_locks;
mod shared;
mod statement;

pub use report::{Lock, LockWait, LockWaits, ThreadInfo, WaitsUnseen};
pub(super) use shared::SharedReader;
