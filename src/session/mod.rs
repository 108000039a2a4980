//! One client: login, command loop, relay. A session is one task, and reads top to bottom.
//!
//! | File | Job |
//! |---|---|
//! | `listener`, `acceptor`, `files` | Taking clients on, and giving each to a worker thread |
//! | `login`, `certificate`, `password_key` | Logging in and changing user |
//! | `command_loop` | The session itself: one command at a time |
//! | `dispatch`, `processor`, `control` | What each command needs |
//! | `request` | Reading a command whole |
//! | `query` | A query from admission to the end of its reply |
//! | `relay`, `backlog`, `upload` | Forwarding a command, and relaying its reply |
//! | `prepared` | Binary prepared statements |
//! | `sharing` | Parking and resuming, and the choice of a server |
//! | `local` | What the proxy answers itself |
//! | `idle_close` | Ending an idle session on a rule's order |
//! | `state` | What the proxy follows of the session's state on the server |
//! | `connections` | The session's two connections |
//! | `shared`, `budget` | What all sessions have in common, and draw on |

mod acceptor;
mod backlog;
mod budget;
mod certificate;
mod command_loop;
mod connections;
mod control;
mod dispatch;
mod files;
mod idle_close;
mod listener;
mod local;
mod login;
mod password_key;
mod prepared;
mod processor;
mod query;
mod relay;
mod request;
mod shared;
mod sharing;
mod state;
mod upload;

pub use certificate::Certificate;
pub use files::FileLimit;
pub use listener::Listener;
pub use shared::{Reloadable, Shared};
