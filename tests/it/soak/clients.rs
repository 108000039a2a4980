//! What the clients do, and which answers they accept.

use std::time::Duration;

use tokio::time::sleep;

use super::Soak;
use super::bank::{ACCOUNTS, Fate, TOTAL};
use super::operator::{REPORTS, TRANSFERS};
use crate::support::*;

/// Of all clients together. It keeps both groups busy, and the whole soak within about one core.
const ACTIONS_PER_SECOND: u32 = 160;
/// Longer than an idle lock holder keeps its slot, so the next statement may need an overdraft.
const DAWDLE: Duration = Duration::from_millis(1200);
const INTERRUPTED: u16 = 1317;
const LIMIT_REACHED: u16 = 1226;

struct Client<'a> {
    soak: &'a Soak<'a>,
    user: &'a User,
    group: &'static str,
    conn: Conn,
}

/// Half of the clients move money and half report on it. Some encrypt.
pub async fn run(soak: &Soak<'_>, number: u32) {
    let (user, group) = [(&soak.db.app, TRANSFERS), (&soak.db.bi, REPORTS)][number as usize % 2];
    let opts = match number % 5 {
        0 => soak.proxy.tls_opts(user),
        _ => soak.proxy.opts(user),
    };
    let connect = async || within("a login", Conn::new(opts.clone())).await.unwrap();
    let think = || pause(u64::from(2000 * soak.clients / ACTIONS_PER_SECOND));
    think().await;
    let mut client = Client {
        soak,
        user,
        group,
        conn: connect().await,
    };
    while soak.goes_on() {
        match (group, fastrand::u8(..100)) {
            (_, 0) => {
                let old = std::mem::replace(&mut client.conn, connect().await);
                old.disconnect().await.unwrap();
            }
            (_, 1) => assert!(client.conn.reset().await.unwrap()),
            (TRANSFERS, ..10) => client.abandon_transfer().await,
            (TRANSFERS, _) => client.transfer().await,
            (_, ..8) => client.abandon_report().await,
            (_, ..12) => client.abandon_write().await,
            (_, ..20) => client.interrupt_report().await,
            (_, ..30) => client.list_accounts().await,
            _ => client.report().await,
        }
        think().await;
    }
    client.conn.disconnect().await.unwrap();
}

/// For a random time of up to `millis`.
pub async fn pause(millis: u64) {
    sleep(Duration::from_micros(fastrand::u64(..millis * 1000))).await;
}

/// Its alias makes it one of endless patterns, and its team one of endless groups.
fn report(beats: u32) -> String {
    let (team, alias) = (fastrand::u16(..), fastrand::u16(..));
    let team = match fastrand::bool() {
        true => format!("/* team={team} */"),
        false => String::new(),
    };
    format!("SELECT (SELECT SUM(balance) FROM accounts) AS a{alias}, linger({beats}) {team}")
}

impl Client<'_> {
    async fn transfer(&mut self) {
        let transfer = self.soak.bank.new_transfer();
        let mut commits = fastrand::u8(..10) > 0;
        for (step, sql) in transfer.statements.iter().enumerate() {
            if step == 3 && fastrand::u8(..100) == 0 {
                sleep(DAWDLE).await;
            }
            let result = self.conn.try_rows(sql).await;
            if self.accept(result).is_none() {
                commits = false;
                break;
            }
        }
        if commits {
            self.conn.run("COMMIT").await;
            self.soak.bank.settle(&transfer, Fate::Committed);
            self.soak.count("transfer committed");
        } else {
            self.conn.run("ROLLBACK").await;
            self.soak.count("transfer rolled back");
        }
        self.note_span().await;
    }

    /// Vanishes while some statement of the transfer is on its way, the COMMIT included.
    async fn abandon_transfer(&self) {
        let transfer = self.soak.bank.new_transfer();
        let last = fastrand::usize(1..=transfer.statements.len());
        let mut raw = self.soak.proxy.raw(self.user).await;
        for sql in &transfer.statements[..last] {
            if raw.query(sql).await[0].is_error() {
                return;
            }
        }
        let sql = transfer.statements.get(last).map_or("COMMIT", |sql| sql);
        if sql == "COMMIT" {
            self.soak.bank.settle(&transfer, Fate::Unknown);
        }
        raw.send_query(sql).await;
        pause(5).await;
        self.soak.count("transfer abandoned");
    }

    async fn report(&mut self) {
        let result = self.conn.try_rows(&report(fastrand::u32(1..20))).await;
        if let Some(rows) = self.accept(result) {
            assert_eq!(rows[0][0], TOTAL.to_string());
            self.soak.count("report complete");
        }
        self.note_span().await;
    }

    /// A prepared statement with a long reply, which is whole or ends in an error.
    async fn list_accounts(&mut self) {
        let sql = "SELECT balance, REPEAT('x', ?) FROM accounts";
        let rows = self.conn.exec(sql, (fastrand::u16(..1000),));
        let result = within("the accounts", rows).await.map_err(server_error);
        if let Some(rows) = self.accept::<Vec<(i64, Vec<u8>)>>(result) {
            let total = rows.iter().map(|(balance, _)| balance).sum();
            assert_eq!((rows.len(), total), (ACCOUNTS, TOTAL as i64));
            self.soak.count("list complete");
        }
    }

    /// As Ctrl-C does, whether the report is queued, running or just done.
    async fn interrupt_report(&mut self) {
        let (sql, kill) = (report(30), format!("KILL QUERY {}", self.conn.id()));
        let (result, ()) = tokio::join!(self.conn.try_rows(&sql), async {
            let mut other = self.soak.proxy.connect(self.user).await;
            pause(100).await;
            other.run(&kill).await;
            other.disconnect().await.unwrap();
        });
        // Even without a proxy, a KILL that comes as a statement ends can hit the next one.
        let next = self.conn.try_rows("SELECT 1").await;
        for result in [result, next] {
            match result {
                Err(error) if error.code == INTERRUPTED && !error.message.contains("rule") => {
                    self.soak.count("interrupted by a client");
                }
                result => drop(self.accept(result)),
            }
        }
        self.note_span().await;
    }

    /// It would hold its slot for many minutes if nobody cancelled it.
    async fn abandon_report(&self) {
        self.abandon("SELECT (SELECT SUM(balance) FROM accounts), SLEEP(600)")
            .await;
        self.soak.count("report abandoned");
    }

    async fn abandon_write(&self) {
        self.abandon("INSERT INTO abandoned VALUES (linger(20))")
            .await;
        self.soak.count("write abandoned");
    }

    async fn abandon(&self, sql: &str) {
        let mut raw = self.soak.proxy.raw(self.user).await;
        raw.send_query(sql).await;
        pause(80).await;
    }

    async fn note_span(&mut self) {
        let result = self.conn.try_rows("SELECT @span").await;
        if let Some(rows) = self.accept(result) {
            self.soak.spans.note(self.group, &rows.value());
        }
    }

    /// Only the proxy may fail a statement, and it says so. An error from the server would be, for
    /// one, a cancel that hit the wrong statement.
    fn accept<T>(&self, result: Result<T, ServerError>) -> Option<T> {
        let outcome = |error: ServerError| {
            self.soak.count(match (error.code, &error.message) {
                (INTERRUPTED | LIMIT_REACHED, text) if text.starts_with("wlm: not run") => {
                    "refused by the proxy"
                }
                (INTERRUPTED, text) if text.starts_with("wlm: cancelled") => {
                    "cancelled by the proxy"
                }
                _ => panic!("a client of {} got: {error}", self.group),
            });
        };
        result.map_err(outcome).ok()
    }
}
