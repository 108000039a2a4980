//! What the tests of blockers and of idle sessions share.

use crate::support::*;

pub const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1,0), (2,0)";

pub async fn session(proxy: &Proxy, user: &User, sql: &str) -> Conn {
    let mut conn = proxy.connect(user).await;
    conn.run(sql).await;
    conn
}

/// The session's row in `list_session`, once it passes.
pub async fn listed(proxy: &Proxy, id: u32, passes: impl Fn(&Row) -> bool) -> Row {
    eventually_some("the session to be listed so", async || {
        let sessions = proxy.wlm("wlm list_session").await;
        let row = sessions.find("id", &id.to_string());
        row.filter(|row| passes(row)).cloned()
    })
    .await
}

/// The event of closing one of this user's sessions, once there is one.
pub async fn closed(proxy: &Proxy, user: &User) -> Row {
    eventually_some("a session to be closed", async || {
        let events = proxy.wlm("wlm list_event").await;
        let is_it = |it: &&Row| &it["kind"] == "closed" && it["user"] == user.name;
        events.iter().find(is_it).cloned()
    })
    .await
}
