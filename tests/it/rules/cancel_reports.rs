//! A cancelled query's client learns what was written, what ran and what was cut.

use super::*;

const SPIN: &str = "BENCHMARK(1e11, SHA2('x', 256))";
const PARTLY: &str = "may have partly run";

async fn with_time_limit(db: Db, limit: &str) -> Rig {
    let rig = Rig::new(db).await;
    rig.db
        .run(
            "CREATE FUNCTION book(n INT, pause DOUBLE) RETURNS INT DETERMINISTIC BEGIN \
               INSERT INTO u VALUES (n); DO SLEEP(pause); RETURN n; END; \
             CREATE VIEW booking AS SELECT book(0, 600) AS n",
        )
        .await;
    rig.wlm(&format!(
        "wlm update_group name=default max_execution_time={limit}"
    ))
    .await;
    rig
}

/// The cancel and the end of each statement race, and either may win.
async fn a_select_that_writes_is_never_reported_as_a_cancelled_read(db: Db) {
    let rig = with_time_limit(db, "10ms").await;
    let mut app = rig.app().await;
    let mut outcomes = [Vec::new(), Vec::new()];
    for number in 0.. {
        let sql = format!("SELECT book({number}, {})", f64::from(number % 60) / 1000.0);
        let error = app.try_rows(&sql).await.err();
        if let Some(error) = &error {
            assert!(error.message.contains(PARTLY), "{error}");
        }
        outcomes[usize::from(error.is_some())].push(number.to_string());
        if number >= 60
            && rig
                .wlm("wlm list_event")
                .await
                .find("kind", "cancelled")
                .is_some()
        {
            break;
        }
    }
    let booked = rig.db.rows("SELECT a FROM u").await;
    assert!(!outcomes[0].is_empty());
    for number in &outcomes[0] {
        assert!(
            booked.find("a", number).is_some(),
            "{number} was reported as done"
        );
    }
}

async fn only_a_read_of_base_tables_gets_the_plain_wording(db: Db) {
    let rig = with_time_limit(db, "100ms").await;
    let mut app = rig.app().await;
    let mut locker = rig.db.root().await;
    locker
        .run("CREATE VIEW v AS SELECT * FROM t; LOCK TABLES t WRITE, u WRITE")
        .await;
    for (sql, may_have_written) in [
        ("SELECT * FROM t", false),
        ("SELECT * FROM booking", true),
        ("SELECT book(1, 0)", true),
        ("DO book(1, 0)", true),
        ("SELECT * FROM t JOIN v", true),
    ] {
        let error = app.error(sql).await;
        assert_eq!(
            error.message.contains(PARTLY),
            may_have_written,
            "{sql}: {error}"
        );
    }
    locker.run("UNLOCK TABLES").await;
    // MySQL answers this with a row in which the count is NULL.
    let error = app
        .error("SELECT SLEEP(600), (SELECT COUNT(*) FROM v)")
        .await;
    assert!(error.message.contains(PARTLY), "{error}");
    locker.run("LOCK TABLES t WRITE").await;
    app.run("START TRANSACTION READ ONLY").await;
    assert!(!app.error("SELECT * FROM v").await.message.contains(PARTLY));
}

async fn a_vanished_clients_select_is_cancelled_only_if_it_cannot_write(db: Db) {
    let rig = with_time_limit(db, "1h").await;
    rig.db
        .run("CREATE VIEW one_booking AS SELECT book(2, 0) AS n")
        .await;
    let mut locker = rig.db.root().await;
    locker.run("LOCK TABLES t WRITE, u WRITE").await;
    let mut ids = Vec::new();
    for sql in [
        "SELECT book(1, 0)",
        "SELECT * FROM one_booking",
        "SELECT * FROM t",
    ] {
        let mut client = rig.raw(&rig.db.app).await;
        client.send_query(sql).await;
        eventually("it to run", async || {
            rig.db.running(client.id()).await.is_some()
        })
        .await;
        ids.push(client.id());
    }
    eventually("the read to end", async || {
        !rig.db.is_connected(ids[2]).await
    })
    .await;
    locker.run("UNLOCK TABLES").await;
    eventually("all to end", async || {
        rig.wlm("wlm list_query").await.is_empty()
    })
    .await;
    let events = rig.wlm("wlm list_event").await;
    assert_eq!(
        events
            .iter()
            .filter(|it| &it["kind"] == "cancelled")
            .count(),
        1
    );
}

async fn a_packet_of_several_says_what_ran_and_what_was_cut(db: Db) {
    let rig = with_time_limit(db, "300ms").await;
    let mut app = rig.app().await;
    let error = app
        .error(&format!("INSERT INTO u VALUES (1); SELECT {SPIN}"))
        .await;
    assert!(
        error.message.ends_with("of 2 statements, 1 ran, 2 was cut"),
        "{error}"
    );
    assert!(error.message.contains(PARTLY), "{error}");
    assert_eq!(rig.db.value("SELECT COUNT(*) FROM u").await, "1");

    // Whether the server goes on after an interrupted read depends on the read.
    for read in [
        format!("SELECT {SPIN}"),
        "DO SLEEP(600)".into(),
        "SELECT SLEEP(600) FROM t".into(),
    ] {
        rig.db.run("DELETE FROM u").await;
        let error = app
            .error(&format!("{read}; INSERT INTO u VALUES (2)"))
            .await;
        let account = match &*rig.db.value("SELECT COUNT(*) FROM u").await {
            "1" => "1 to 2 ran, but the result of 1 may be cut short",
            _ if error.message.contains("1 ran") => {
                "1 ran, but the result of 1 may be cut short, 2 was cut"
            }
            _ => "1 was cut, 2 did not run",
        };
        assert!(error.message.ends_with(account), "{read}: {error}");
        assert_eq!(app.value("SELECT 'in step'").await, "in step");
    }
}

on_each_server!(
    a_select_that_writes_is_never_reported_as_a_cancelled_read,
    only_a_read_of_base_tables_gets_the_plain_wording,
    a_vanished_clients_select_is_cancelled_only_if_it_cannot_write,
    a_packet_of_several_says_what_ran_and_what_was_cut,
);
