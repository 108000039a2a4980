//! A server whose connections are scarce, with and without sharing.
//!
//! | File | Subject |
//! |---|---|
//! | `shedding` | Waiters that are sent away, so that others can log in |
//! | `scarcity` | Many clients on few shared connections |
//! | `kill` | KILL, Ctrl-C, pings and `wait_timeout` |
//! | `restart` | A server that restarts, or is replaced |
//! | `credentials` | The secrets that sharing keeps |

mod credentials;
mod kill;
mod restart;
mod scarcity;
mod shedding;

use serde_json::{Value, json};

use crate::support::*;

/// The default of both servers.
const MAX_CONNECTIONS: usize = 151;
const CHARTS: usize = 300;
const READ: &str = "SELECT a FROM t";

/// On a server that no other test uses meanwhile, which has the table of [`READ`].
async fn on_server_of(max_connections: usize, flavor: Flavor, test: impl AsyncFnOnce(&Db)) {
    on_spare_server(flavor, async |db| {
        let usual = db.value("SELECT @@max_connections").await;
        create_table(db).await;
        db.run(&format!("SET GLOBAL max_connections = {max_connections}"))
            .await;
        test(db).await;
        db.run(&format!("SET GLOBAL max_connections = {usual}"))
            .await;
    })
    .await;
}

async fn create_table(db: &Db) {
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (7)")
        .await;
}

/// Every user whose name starts with `bi` shares these slots, and has room in their queue.
fn reports(slots: usize) -> Value {
    json!({
        "rootGroups": [
            {"name": "reports", "hardConcurrencyLimit": slots, "maxQueued": 1000},
            {"name": "rest", "hardConcurrencyLimit": 1000, "maxQueued": 1000},
        ],
        "selectors": [{"user": "bi.*", "group": "reports"}, {"group": "rest"}],
    })
}

fn sharing(db: &Db) -> Launch {
    db.proxy().args(["--share-connections"])
}

fn sharing_at_most(db: &Db, connections: usize) -> Launch {
    sharing(db).args(["--server-connections", &connections.to_string()])
}

fn always_parking(db: &Db) -> Launch {
    db.proxy().args(["--park-between-statements"])
}

/// Asks over the console socket, which takes no server connection.
struct Observer(Conn);

impl Observer {
    /// Returns once the proxy has counted the server's connections.
    async fn of(proxy: &Proxy) -> Self {
        let mut observer = Self(proxy.console().await);
        let counted = async || observer.status("server_max_connections").await > 0;
        eventually("a count of the connections", counted).await;
        observer
    }

    /// 0 for NULL.
    async fn status(&mut self, name: &str) -> usize {
        let rows = self.0.rows("wlm status").await;
        let row = rows.find(&rows.columns[0], name).unwrap();
        row.cells[1].as_ref().map_or(0, |it| it.parse().unwrap())
    }

    async fn sees(&mut self, name: &str, value: usize) {
        let what = format!("{name} to be {value}");
        eventually(&what, async || self.status(name).await == value).await;
    }

    /// `None` for NULL, and for a session that has no such row.
    async fn cell(&mut self, verb: &str, id: u32, column: &str) -> Option<String> {
        let rows = self.0.rows(&format!("wlm {verb}")).await;
        Some(rows.find("id", &id.to_string())?.get(column)?.into())
    }

    async fn sees_parked(&mut self, id: u32) {
        let thread = async || {
            self.cell("list_session", id, "server_thread")
                .await
                .is_none()
        };
        eventually("the session to be parked", thread).await;
    }

    async fn sees_query_of(&mut self, id: u32) {
        let state = async || self.cell("list_query", id, "state").await.is_some();
        eventually("the query to arrive", state).await;
    }
}

/// The server's ids of this user's connections.
async fn threads_of(db: &Db, user: &User) -> Vec<String> {
    let list = db.flavor.processlist();
    let rows = db
        .rows(&format!(
            "SELECT id AS id FROM {list} WHERE user = '{user}'"
        ))
        .await;
    rows.column("id").into_iter().map(String::from).collect()
}

/// Waits until each connection of the user has slept for two seconds. The proxy has then asked it for
/// its session's state, which it does after one.
async fn await_rest(db: &Db, user: &User) {
    let sql = format!(
        "SELECT COUNT(*) FROM {} WHERE user = '{user}' AND (time < 2 OR command <> 'Sleep')",
        db.flavor.processlist()
    );
    eventually("the sessions to rest", async || db.value(&sql).await == "0").await;
}

/// Sessions that each know their number as `@n`.
async fn numbered_sessions(proxy: &Proxy, user: &User, count: usize) -> Vec<Conn> {
    let mut sessions = Vec::new();
    for number in 0..count {
        let mut session = proxy.connect(user).await;
        session.run(&format!("SET @n = {number}")).await;
        sessions.push(session);
    }
    sessions
}

async fn assert_numbered(sessions: &mut [Conn]) {
    for (number, session) in sessions.iter_mut().enumerate() {
        assert_eq!(session.value("SELECT @n FROM t").await, number.to_string());
    }
}

/// Charts arrive, each on its own connection, and none ends meanwhile. Checkout logs in and reads
/// all the while.
async fn storm(db: &Db, proxy: &Proxy, gate: &Gate) -> Vec<Pending> {
    let mut charts = Vec::new();
    for number in 0..CHARTS {
        charts.push(proxy.connect(&db.bi).await.start(&gate.sql()));
        if number % 5 == 0 {
            let mut checkout = proxy.connect(&db.app).await;
            assert_eq!(checkout.value(READ).await, "7");
            checkout.disconnect().await.unwrap();
        }
    }
    charts
}

async fn is_closed(session: &mut Conn) -> bool {
    let outcome = within("a reply", session.query_drop(READ)).await;
    matches!(
        outcome,
        Err(mysql_async::Error::Io(_) | mysql_async::Error::Driver(_))
    )
}

#[track_caller]
fn assert_error(error: &ServerError, code: u16, text: &str) {
    assert!(
        error.code == code && error.message.contains(text),
        "{error}"
    );
}
