//! The usual set-up of real pools and ORMs leaves their sessions free to move.

use std::path::Path;
use std::process::Command;

use crate::clients::environment;
use crate::support::*;

async fn pins_nothing(framework: &str, db: Db) {
    db.run("CREATE TABLE notes (id INT PRIMARY KEY AUTO_INCREMENT, body TEXT)")
        .await;
    let proxy = db.proxy().args(["--park-between-statements"]).start().await;
    let dir = scratch();
    let idle = dir.path().join("idle");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/frameworks/run");
    let mut command = Command::new(script);
    command
        .arg(framework)
        .envs(environment(&proxy, &db.app))
        .env("IDLE", &idle)
        .env("PYTHONDONTWRITEBYTECODE", "1");

    let all_parked = async {
        eventually("the client to be idle", async || idle.exists()).await;
        eventually("its sessions to be parked", async || {
            let sessions = proxy.wlm("wlm list_session").await;
            let own = Vec::from_iter(sessions.iter().filter(|it| it["user"] == db.app.name));
            assert!(!own.is_empty());
            // A pool may still be setting up a connection, within a transaction.
            let is_free = |it: &&Row| {
                it.get("pinned")
                    .is_none_or(|it| it.contains("transaction open"))
            };
            assert!(own.iter().all(is_free), "{own:?}");
            own.iter().all(|it| it.get("server_thread").is_none())
        })
        .await;
        std::fs::remove_file(&idle).unwrap();
    };
    let (read, ()) = tokio::join!(async { run(&mut command).await.success() }, all_parked);
    assert_eq!(read, "hello\n");
}

macro_rules! frameworks {
    ($($name:ident),+) => {
        clients! { $($name: async |db| pins_nothing(stringify!($name), db).await;)+ }
    };
}

frameworks!(hikari, sqlalchemy, django, mysql2, go, pdo, wordpress);
