//! Real servers, the real proxy and real clients, for the tests and the benchmarks.
//!
//! ```ignore
//! use crate::support::*;
//!
//! async fn a_kill_rule_refuses_a_statement(db: Db) {
//!     db.run("CREATE TABLE t (a INT)").await;
//!     let proxy = db.proxy().start().await;
//!     proxy.wlm(&format!("wlm add_rule name=r action=kill predicate='user={}'", db.bi)).await;
//!
//!     let mut bi = proxy.connect(&db.bi).await;
//!     assert_eq!(bi.error("SELECT * FROM t").await.code, 1317);
//! }
//!
//! on_each_server!(a_kill_rule_refuses_a_statement, another_test);
//! ```
//!
//! `on_each_server!` makes the tests `NAME::mariadb` and `NAME::mysql`; `on_mariadb!` and
//! `on_mysql!` make one of them. A test whose server is missing is reported as ignored, or fails
//! with `CI=true`. The type of the function's argument says what it is given:
//!
//! | Argument | Gives |
//! |---|---|
//! | [`Db`] | A database and the users `app`, `bi` and `admin`, on the server that all tests share. |
//! | [`Cluster`] | The same on a private primary, with a replica. `Cluster::start(flavor, n)` has `n`. |
//! | [`Flavor`] | Nothing yet. `Db::private(flavor, flags)` starts a server to kill, freeze or fill. |
//!
//! | To | Use |
//! |---|---|
//! | Set up and inspect as root | `db.run(sql)`, `db.rows(sql)`, `db.value(sql)`, `db.root()`, `db.user(stem)`, `db.user_as(stem, identified)`, `db.unique(stem)` |
//! | Hold a statement on the server | `db.gate()`, then `gate.sql()`, `gate.reached_by(n)`, `gate.open()`; `db.running(id)` |
//! | Disturb a private server | `on_spare_server(flavor, test)` or `Db::private`, then `db.server`: `kill()`, `restart()`, `signal("STOP")`, `signal("CONT")` |
//! | Use replicas | `cluster.launch()`, `cluster.caught_up()`; `cluster.replica()`, then `stop_replication()`, `start_replication()`, `delay(seconds)`, `follow(&server)`, `run(sql)`, `direct()`, and all that disturbs a server |
//! | Describe a proxy | `db.proxy()` or `Launch::new(url)`, then `groups(json)`, `config(toml)`, `presenting(&certificates)`, `args([..])`, `env(k, v)`, `backend(url)`, `backend_options("ssl-mode=required")`, `http()`, `under(["prlimit", ..])` |
//! | Run it | `start()`; `fail()` for one that must not start; `subcommand("check")`; `run(binary().args(..))` |
//! | Drive it | [`Proxy`]: `wlm(text)`, `try_wlm(text)`, `console()`, `get(path)`, `log()`, `logged(text)`, `signal("HUP")`, `exited()`, `kill()`, `stop()`, `restart()`, `write_groups(json)`, `write_config(toml)`, `data_dir()`, `pid()`, `memory("VmRSS")` |
//! | Connect | `proxy` and `db.direct()` are both an [`Endpoint`]: `connect(&user)`, `try_connect(&user)`, `opts(&user)`, `tls_opts(&user)`, `cli(flavor, &user)`, `tool(flavor, "dump", &user)`, `raw(&user)` |
//! | Query | [`Sql`] on a connection: `run`, `rows`, `value`, `error`, `try_rows`, and `start` for a statement left running. `rows[0]["name"]` is a `str`. |
//! | Send exact packets | [`Raw`], with [`Login`] for capabilities, TLS and attributes |
//! | Do without an optional tool | `skip_without("chromium")`, then return |
//! | See what the proxy sends the server | [`Tap`] |
//! | Wait | `eventually("what", async \|\| condition)`, `eventually_some`, `within("what", future)` |
//!
//! Every process and file made here is gone when the test program ends, even by SIGKILL.

#[macro_use]
mod each;
mod certificates;
mod client;
mod cluster;
mod db;
mod haproxy;
mod process;
mod proxy;
pub mod raw;
mod rows;
mod server;
mod skip;
mod spare;
mod tap;
mod wait;

pub use certificates::Certificates;
pub use client::{Endpoint, User};
pub use cluster::{Cluster, ReplicaServer};
pub use db::{Db, Gate};
pub use each::{Private, Undisturbed, run_test};
pub use haproxy::HaProxy;
pub use mysql_async::prelude::Queryable;
pub use mysql_async::{Conn, ServerError};
pub use process::{Output, Process, free_port, run, run_with_input, scratch};
pub use proxy::{Launch, Proxy, binary};
pub use raw::{Login, Packet, Raw};
pub use rows::{Pending, Row, Rows, Sql, server_error};
pub use server::{Flavor, Server};
pub use skip::skip_without;
pub use spare::on_spare_server;
pub use tap::Tap;
pub use wait::{eventually, eventually_some, within};
