//! Sessions that had nothing under way outlive a restart of their server, and no others do.

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::*;

async fn outlive(flavor: Flavor, stop: impl AsyncFnOnce(&Db)) {
    on_spare_server(flavor, async |db| {
        create_table(db).await;
        db.run("CREATE TABLE orders (a INT)").await;
        let proxy = sharing_at_most(db, 8).start().await;
        let (mut observer, mut gate) = (Observer::of(&proxy).await, db.gate().await);
        let mut sessions = numbered_sessions(&proxy, &db.app, 12).await;
        let prepared = sessions[0].prep("SELECT a + ? FROM t").await.unwrap();
        let mut writer = proxy.connect(&db.bi).await;
        writer.run("BEGIN; INSERT INTO orders VALUES (1)").await;
        let running = proxy.connect(&db.bi).await.start(&gate.sql());
        gate.reached_by(1).await;
        await_rest(db, &db.app).await;
        assert!((1..12).contains(&observer.status("parked_sessions").await));

        stop(db).await;
        assert!(is_closed(&mut running.finish().await.0).await);
        observer.sees("parked_sessions", 12).await;
        let meanwhile = sessions
            .pop()
            .unwrap()
            .start("INSERT INTO orders VALUES (@n)");
        observer.sees_query_of(meanwhile.id).await;
        // MySQL comes back with no password in its cache.
        db.server.restart().await;

        meanwhile.rows().await;
        assert!(writer.query_drop("COMMIT").await.is_err());
        assert_eq!(db.value("SELECT GROUP_CONCAT(a) FROM orders").await, "11");
        assert_numbered(&mut sessions).await;
        assert_eq!(
            sessions[0].exec_first(&prepared, (1,)).await.unwrap(),
            Some(8)
        );
    })
    .await;
}

async fn parked_and_idle_sessions_outlive_a_crash(flavor: Flavor) {
    outlive(flavor, async |db| {
        db.run("FLUSH ENGINE LOGS").await;
        db.server.kill();
    })
    .await;
}

async fn parked_and_idle_sessions_outlive_a_shutdown(flavor: Flavor) {
    outlive(flavor, async |db| db.server.signal("TERM")).await;
}

async fn another_server_at_the_same_address_closes_them(db: Db) {
    on_spare_server(db.flavor, async |other| {
        let twin = format!(
            "CREATE DATABASE {0}; GRANT ALL ON {0}.* TO '{1}'",
            db.name, db.app
        );
        other.create_user(&db.app).await;
        other
            .run(&format!("{twin}; CREATE TABLE {}.t (a INT)", db.name))
            .await;

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (control, address) = (db.server.control(), listener.local_addr().unwrap());
        let (switch, mut target) = watch::channel(db.server.address);
        tokio::spawn(async move {
            let mut flows = JoinSet::new();
            loop {
                tokio::select! {
                    Ok(()) = target.changed() => flows.abort_all(),
                    Ok((mut near, _)) = listener.accept() => {
                        let address = *target.borrow();
                        let mut far = TcpStream::connect(address).await.unwrap();
                        near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                        flows.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
                    }
                }
            }
        });
        let url = format!("mysql://{control}:{}@{address}", control.password);
        let proxy = sharing_at_most(&db, 2).backend(&url).start().await;
        let mut sessions = numbered_sessions(&proxy, &db.app, 4).await;
        await_rest(&db, &db.app).await;
        switch.send(other.server.address).unwrap();

        let error = sessions[0].error("INSERT INTO t VALUES (1)").await;
        assert_error(&error, 1152, "the server has been replaced by another");
        for session in &mut sessions {
            assert!(
                session
                    .query_drop("INSERT INTO t VALUES (1)")
                    .await
                    .is_err()
            );
        }
        let mut newcomer = proxy.connect(&db.app).await;
        assert_eq!(newcomer.value("SELECT COUNT(*) FROM t").await, "0");
    })
    .await;
}

on_each_server!(
    parked_and_idle_sessions_outlive_a_crash,
    parked_and_idle_sessions_outlive_a_shutdown,
    another_server_at_the_same_address_closes_them,
);
