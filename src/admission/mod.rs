//! Decides when each query may reach the server, and watches it while it does. A query is one
//! packet of statements, and is admitted as a whole.
//!
//! | File | Job |
//! |---|---|
//! | `parser`, `template_cache`, `named`, `statement` | A packet's text to the statements that it would really run |
//! | `judge`, `query`, `placement` | Selectors and rules, and the limits that come of them |
//! | `lifecycle` | The pure core: queued, running, cancelling, done |
//! | `registry` | What each session shares of that with the drivers below |
//! | `session`, `permit` | A session's own way in, and the guard for its slot |
//! | `connecting` | The way from a slot to a server connection |
//! | `session_caps` | `max_connections`, and the guard for a session's place under it |
//! | `victims` | A client's KILL QUERY of a waiter |
//! | `attachment`, `link` | Which server thread a session has, and how it changes that |
//! | `shedder` | Keeping waiters from a server's last connections |
//! | `queues` | The scheduler's lock and timer |
//! | `abandonment` | Telling the scheduler of clients that give up |
//! | `watchdog` | Time limits and later-stage rules |
//! | `canceller`, `cancel_report` | Stopping a query, and what its client is then told |
//! | `sampler`, `meter` | What running queries use on the server |
//! | `holdings`, `wait_graph` | The locks that a session may hold, and those that the server shows |
//! | `lock_monitor`, `awaited` | Starting the waiters that others wait for |
//! | `demoter`, `demotion` | Long reads to their `server_resource_group`, and back |
//! | `last_statement`, `session_facts` | What rules know of a session as a whole |
//! | `idle_monitor` | Rules on idle sessions |
//! | `pacer` | Telling the scheduler how far the replicas lag |
//! | `liveness` | Closing sessions when the server answers nobody |
//! | `protection`, `siting`, `lanes` | Long statements to their lane and server |
//! | `adaptive_limits` | The lanes' limits |
//! | `journal`, `refusal` | History, counters, events, and the words for a refusal |
//! | `view`, `session_view`, `explain` | What operators see |
//! | `service` | [`Admission`], which holds these together |
//!
//! A session's lock is taken before the scheduler's, and never together with another session's.

mod abandonment;
mod adaptive_limits;
mod attachment;
mod awaited;
mod cancel_report;
mod canceller;
mod connecting;
mod demoter;
mod demotion;
mod explain;
mod holdings;
mod idle_monitor;
mod journal;
mod judge;
mod lanes;
mod last_statement;
mod lifecycle;
mod link;
mod liveness;
mod lock_monitor;
mod meter;
mod named;
mod pacer;
mod parser;
mod permit;
mod placement;
mod protection;
mod query;
mod queues;
mod refusal;
mod registry;
mod sampler;
mod service;
mod session;
mod session_caps;
mod session_facts;
mod session_view;
mod shedder;
mod siting;
mod statement;
mod template_cache;
mod victims;
mod view;
mod wait_graph;
mod watchdog;

pub use attachment::SessionThread;
pub use cancel_report::{CancelReport, Mark, ReportPlace};
pub use connecting::Itinerary;
pub use explain::Explanation;
pub use holdings::{Held, Holdings, StatementOutcome};
pub use lifecycle::{Clearance, Directive, LiveState, Safety, Stopped};
pub use link::{KillPlace, KillTarget, SessionLink};
pub use parser::{PreparedSql, QueryContent, QueryParser};
pub use permit::{Permit, ReplyEnd};
pub use refusal::Refusal;
pub use service::{Admission, Load, Mobility};
pub use session::{AdmitRequest, Aftermath, SessionHandle};
pub use session_caps::{CountedSession, SessionCaps};
pub use session_facts::IdleSession;
pub use session_view::{SessionActivity, SessionView};
pub use statement::{MAX_NAME, ParsedStatement, effort, weight};
pub use view::LiveQuery;
pub use wait_graph::{Blocking, WaitGraph};
