//! One [`Backend`] per server: its connections, its facts, and the cancelling and sampling of its
//! statements.
//!
//! Each file uses only those above it.
//!
//! | File | Job |
//! |---|---|
//! | `error` | What can go wrong |
//! | `password`, `secret` | The RSA envelope of the SHA-2 logins, and the proofs of the others |
//! | `x509`, `tls` | Reading and checking the server's certificate |
//! | `dialer` | Opening and encrypting sockets, as the backend URL says |
//! | `connection` | [`ServerConnection`], the only MySQL client, for sessions and control alike |
//! | `authentication` | The server's side of a login under way |
//! | `grants`, `facts`, `incarnation`, `sample`, `tables` | Each asks the server one kind of question |
//! | `control_connection` | One connection of the control account |
//! | `control_pool` | The control connections that are kept open |
//! | `cancel` | One cancel, over whichever of them answers |
//! | `lock_waits` | Who waits for whom |
//! | `resource_groups` | Moving a thread to one of MySQL's resource groups, and back |
//! | `server` | [`Backend`], which is what the rest of the proxy holds |
//! | `replicas` | A `Backend` for each replica, and the clock that says how fresh it is |

mod authentication;
mod cancel;
mod connection;
mod control_connection;
mod control_pool;
mod dialer;
mod error;
mod facts;
mod grants;
mod incarnation;
mod lock_waits;
pub mod password;
mod replicas;
mod resource_groups;
mod sample;
mod secret;
mod server;
mod tables;
mod tls;
mod x509;

pub use authentication::Authentication;
pub use connection::{
    ColumnType, Dialled, Outcome, ResultSet, Row, ServerConnection, ServerThread,
};
pub use control_connection::connect;
pub use dialer::Dialer;
pub use error::{Error, ErrorReply, SetupError};
pub use facts::ServerFacts;
pub use grants::{Grants, MissingGrant, Need};
pub use lock_waits::{Lock, LockWait, LockWaits, ThreadInfo, WaitsUnseen};
pub use replicas::{LeftOut, Replica, ReplicaDialers, Replicas};
pub use resource_groups::{GroupUnusable, Origin, ResourceGroups};
pub use sample::{Activity, Sample};
pub use secret::Secret;
pub use server::{Backend, Health};
