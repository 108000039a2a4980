//! Rules in front of real servers: each property, operator and action, where it changes what
//! happens to a statement and where it must not.

mod actions;
mod cancel_reports;
mod cancelling;
mod history;
mod late;
mod precedence;
mod predicates;
mod progress;
mod queues;

use std::ops::Deref;

use crate::support::*;

const KILLED: u16 = 1317;
const OVER_LIMIT: u16 = 1226;
const READ: &str = "SELECT * FROM t";

/// A proxy, and a database with the tables `t` and `u`. Derefs to the proxy.
struct Rig {
    proxy: Proxy,
    db: Db,
}

impl Deref for Rig {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Rig {
    async fn new(db: Db) -> Self {
        db.run(
            "CREATE TABLE t (a INT); CREATE TABLE u (a INT); INSERT INTO t VALUES (1), (2), (3)",
        )
        .await;
        Self {
            proxy: db.proxy().start().await,
            db,
        }
    }

    /// Everybody shares one slot, and the group `side` has another.
    async fn with_one_slot(db: Db) -> Self {
        let rig = Self::new(db).await;
        rig.wlm(
            "wlm update_group name=default hard_concurrency_limit=1; \
                 wlm add_group name=side hard_concurrency_limit=1",
        )
        .await;
        rig
    }

    async fn app(&self) -> Conn {
        self.connect(&self.db.app).await
    }

    async fn bi(&self) -> Conn {
        self.connect(&self.db.bi).await
    }

    /// In `predicate`, `{app}`, `{bi}` and `{db}` stand for this test's names.
    async fn add(&self, name: &str, keys: &str, predicate: &str) {
        let Db {
            app, bi, name: db, ..
        } = &self.db;
        let predicate = predicate
            .replace("{app}", &app.name)
            .replace("{bi}", &bi.name)
            .replace("{db}", db);
        self.wlm(&format!(
            "wlm add_rule name={name} {keys} predicate='{predicate}'"
        ))
        .await;
    }

    async fn delete(&self, name: &str) {
        self.wlm(&format!("wlm delete_rule name={name}")).await;
    }

    async fn hits(&self, name: &str) -> i64 {
        let stats = self.wlm("wlm list_rule_stat").await;
        stats.find("name", name).unwrap().number("hits")
    }

    /// Waits until `list_query` shows the statement so, and gives its row.
    async fn shown(&self, pending: &Pending, state: &str, group: &str) -> Row {
        eventually_some(&format!("a statement {state} in {group}"), async || {
            assert!(
                !pending.is_finished(),
                "it ended before it was {state} in {group}"
            );
            let live = self.wlm("wlm list_query").await;
            let row = live.find("id", &pending.id.to_string())?;
            (row["state"].eq_ignore_ascii_case(state) && &row["resource_group"] == group)
                .then(|| row.clone())
        })
        .await
    }

    async fn queue(&self, conn: Conn, sql: &str) -> Pending {
        let pending = conn.start(sql);
        self.shown(&pending, "queued", "default").await;
        pending
    }

    /// A statement of `app` that keeps its slot until the gate opens.
    async fn occupy(&self) -> (Gate, Pending) {
        let mut gate = self.db.gate().await;
        let pending = self.app().await.start(&gate.sql());
        gate.reached_by(1).await;
        (gate, pending)
    }

    /// Waits until today's rules have been tried on `count` live statements that pass `predicate`,
    /// so that a test can tell "did not fire" from "not yet".
    async fn reviewed(&self, count: i64, predicate: &str) {
        self.add("probe", "action=log priority=1000", predicate)
            .await;
        eventually(predicate, async || self.hits("probe").await >= count).await;
        self.delete("probe").await;
    }

    async fn pattern(&self, sql: &str) -> Row {
        let hash = self.wlm(&format!("wlm calc_pattern_hash {sql}")).await;
        let patterns = self.wlm("wlm list_pattern").await;
        patterns
            .find("pattern_hash", &hash[0]["pattern_hash"])
            .unwrap()
            .clone()
    }
}

fn set(properties: &str) -> String {
    format!(r#"action=add_properties attrs='{{"add_prop":{{{properties}}}}}'"#)
}

fn resubmit(group: &str) -> String {
    format!(
        r#"action=resubmit_resource_group attrs='{{"resubmit":{{"resource_group":"{group}"}}}}'"#
    )
}

/// Returns the message.
#[track_caller]
fn assert_killed(error: ServerError, rule: &str) -> String {
    assert_eq!((error.code, &*error.state), (KILLED, "70100"), "{error}");
    assert!(
        error.message.starts_with("wlm: ") && error.message.contains(&format!("rule '{rule}'")),
        "{error}"
    );
    error.message
}

/// Any error but a kill fails the test.
async fn is_killed(conn: &mut Conn, sql: &str) -> bool {
    let error = conn.try_rows(sql).await.err();
    error
        .inspect(|error| assert_eq!(error.code, KILLED, "{sql}: {error}"))
        .is_some()
}
