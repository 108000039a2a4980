//! Telling which server has run a statement, by a table that differs on each.

use crate::support::*;

pub const WHERE: &str = "SELECT name FROM place";

/// Makes the table `place`, and starts a proxy that puts `bi` in the group `bi` with these keys.
pub async fn proxy_with(cluster: &Cluster, keys: &str) -> Proxy {
    start(cluster, cluster.launch(), keys).await
}

pub async fn start(cluster: &Cluster, launch: Launch, keys: &str) -> Proxy {
    cluster
        .run("CREATE TABLE place (name VARCHAR(20)); INSERT INTO place VALUES ('primary')")
        .await;
    cluster.caught_up().await;
    for replica in &cluster.replicas {
        let (database, name) = (&cluster.name, &replica.name);
        let rename = format!("UPDATE {database}.place SET name = '{name}'");
        replica.run(&rename).await;
    }
    let proxy = launch.start().await;
    proxy.wlm(&format!("wlm add_group name=bi {keys}")).await;
    select(&proxy, &cluster.bi).await;
    all_in_use(&proxy).await;
    proxy
}

pub async fn select(proxy: &Proxy, user: &User) {
    let selector = format!("wlm add_selector group=bi user={user}");
    proxy.wlm(&selector).await;
}

pub async fn all_in_use(proxy: &Proxy) {
    eventually("every replica to be in use", async || {
        let servers = proxy.wlm("wlm list_server").await;
        servers[1..]
            .iter()
            .all(|it| it["health"].contains("in use"))
    })
    .await;
}

pub async fn left_out(proxy: &Proxy, name: &str) {
    eventually("the replica to be left out", async || {
        let servers = proxy.wlm("wlm list_server").await;
        !servers.find("name", name).unwrap()["health"].contains("in use")
    })
    .await;
}

/// On a loaded machine any one read may find no replica in time.
pub async fn reaches(conn: &mut Conn, server: &str) {
    gives(conn, WHERE, server).await;
}

pub async fn gives(conn: &mut Conn, sql: &str, value: &str) {
    let what = format!("{sql} to give {value}");
    eventually(&what, async || conn.value(sql).await == value).await;
}

/// Keeps all reads of `place` waiting, on every server, until it is dropped.
pub async fn lock_place(cluster: &Cluster) -> Vec<Conn> {
    let mut keepers = vec![cluster.server.root().await];
    for replica in &cluster.replicas {
        keepers.push(replica.root().await);
    }
    let lock = format!("LOCK TABLES {}.place WRITE", cluster.name);
    for keeper in &mut keepers {
        keeper.run(&lock).await;
    }
    keepers
}

/// Its row of `list_query`, once that has something in `column`.
pub async fn listed(proxy: &Proxy, statement: &Pending, column: &str) -> Row {
    eventually_some(&format!("a statement's {column}"), async || {
        assert!(!statement.is_finished(), "it has ended");
        let queries = proxy.wlm("wlm list_query").await;
        let row = queries.find("id", &statement.id.to_string())?;
        row.get(column).is_some().then(|| row.clone())
    })
    .await
}

/// How many statements that hold this text a server is running.
pub async fn running(server: &Server, text: &str) -> usize {
    let table = server.flavor.processlist();
    let sql = format!("SELECT 1 FROM {table} WHERE info LIKE '%{text}%' AND id <> CONNECTION_ID()");
    server.root().await.rows(&sql).await.len()
}
