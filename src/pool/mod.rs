//! Who holds which server connection, and how a session moves from one to another.
//!
//! To *park* a session is to ask its connection what it holds, and to give that up only on a complete
//! answer. To *resume* it is to log in again and put that state back. What cannot be carried *pins* it.
//!
//! | File | Job |
//! |---|---|
//! | `pin` | Why a session cannot move |
//! | `detour` | Why a statement does not run on a replica |
//! | `credential`, `vault` | The secrets that were learnt from logins |
//! | `passport` | What it takes to log a session in again |
//! | `base_tables` | Whether a read is as plain as its text |
//! | `trail` | What a session has done since it was last asked |
//! | `leftovers` | `ROW_COUNT()`, `FOUND_ROWS()` and the warnings, which asking destroys |
//! | `saved_state` | A session's state, and the commands that put it back |
//! | `syntax` | The settings under which a statement was prepared |
//! | `counters`, `lock_visibility`, `user_variables`, `question` | Asking the server for that state |
//! | `holder` | What a session shows of its connection, for choosing whom to park |
//! | `holders` | That choice |
//! | `bounds` | How many connections there may be |
//! | `ledger` | The pure core: who has a connection, and who gets the next |
//! | `server_pool` | One server's ledger under its lock, and the [`Lease`] |
//! | `keeper` | The driver that counts the server's connections and has sessions parked |
//! | `resume` | From a lease to a connection that has the session's state |
//! | `readiness` | What a server lacks for sharing, for `wlm-proxy check` |
//! | `pools` | [`Pools`], which is what the rest of the proxy holds |

mod base_tables;
mod bounds;
mod counters;
mod credential;
mod detour;
mod holder;
mod holders;
mod keeper;
mod ledger;
mod leftovers;
mod lock_visibility;
mod passport;
mod pin;
mod pools;
mod question;
mod readiness;
mod resume;
mod saved_state;
mod server_pool;
mod syntax;
mod trail;
mod user_variables;
mod vault;

pub use base_tables::{named_base_tables, names_base_tables};
pub use bounds::{ConnectionUse, ServerCount};
pub use counters::Counters;
pub use credential::Credential;
pub use detour::Detour;
pub use holder::Order;
pub use ledger::{Purpose, Spare};
pub use leftovers::{Leftovers, Recall};
pub use passport::Passport;
pub use pin::Pin;
pub use pools::{PRIMARY, Pools};
pub use question::Question;
pub use readiness::avoidable_pins;
pub use resume::{ResumeError, Resumed, resume};
pub use saved_state::{SavedState, literal};
pub use server_pool::{Grant, Lease, ServerPool};
pub use syntax::Syntax;
pub use trail::{Step, Trail};
pub use user_variables::UserVariables;
pub use vault::{AccountRecord, Vault};
