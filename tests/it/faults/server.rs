//! The server is killed, frozen or full.

use super::*;

/// A client in each phase of a session, on a proxy with three slots.
struct Phases {
    logging_in: Raw,
    logged_in: Vec<Raw>,
    gate: Gate,
}

impl Phases {
    async fn enter(db: &Db, proxy: &Proxy) -> Self {
        let mut gate = db.gate().await;
        let running = format!("INSERT INTO runs VALUES ('running'); {}", gate.sql());
        let mut running = sent(db, proxy, &running).await;
        gate.reached_by(1).await;
        assert!(running.receive().await.is_ok());
        let logged_in = vec![
            proxy.raw(&db.app).await,
            running,
            mid_result(db, proxy).await,
            mid_upload(db, proxy).await,
            sent(db, proxy, "INSERT INTO runs VALUES ('queued')").await,
        ];
        reach(proxy, 3, 1).await;
        Self {
            logging_in: Raw::dial(proxy.address).await.unwrap(),
            logged_in,
            gate,
        }
    }

    async fn assert_cut_off(&mut self) {
        for raw in self.logged_in.iter_mut().chain([&mut self.logging_in]) {
            assert_cut_off(raw).await;
        }
    }
}

async fn a_killed_server_cuts_off_every_phase_and_its_restart_needs_no_help(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        create_tables(db).await;
        let proxy = with_slots(db, 3).start().await;
        let mut phases = Phases::enter(db, &proxy).await;

        db.server.kill();
        phases.logging_in.send(&nobody()).await;
        phases.assert_cut_off().await;
        reach(&proxy, 0, 0).await;
        let error = Raw::dial(proxy.address).await.err().unwrap().error();
        assert!(error.message.contains("cannot reach the server"), "{error}");

        db.server.restart().await;
        assert_recovered(db, &proxy).await;
        assert_eq!(db.value("SELECT what FROM runs").await, "running");
        assert_eq!(db.value("SELECT COUNT(*) FROM loaded").await, "0");
        // Cancelling is back too.
        doom(&proxy).await;
        let mut client = proxy.connect(&db.app).await;
        assert_eq!(client.error(DOOMED).await.code, 1317);
    })
    .await;
}

/// A well-formed answer to a greeting.
fn nobody() -> Vec<u8> {
    [&[0x01, 0x82, 0, 0][..], &[0; 28], b"nobody\0\0"].concat()
}

const DOOMED: &str = "SELECT SLEEP(600) AS doomed";

async fn doom(proxy: &Proxy) {
    let predicate = "sql like %doomed% && query_execution_time>100";
    let rule = format!("wlm add_rule name=doom action=kill predicate='{predicate}'");
    proxy.console().await.run(&rule).await;
}

async fn a_server_that_stays_frozen_cuts_off_every_phase(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        create_tables(db).await;
        let limits = "[limits]\nserver_silence = '3s'\nlogin_time = '5s'";
        let proxy = with_slots(db, 3).config(limits).start().await;
        let mut phases = Phases::enter(db, &proxy).await;
        let mut pinging = proxy.raw(&db.app).await;

        db.server.signal("STOP");
        pinging.send_command(&[raw::Command::COM_PING as u8]).await;
        phases.logging_in.send(&nobody()).await;
        let (late, ()) = tokio::join!(Raw::dial(proxy.address), phases.assert_cut_off());
        let error = late.err().unwrap().error();
        assert!(error.message.contains("limits.login_time"), "{error}");
        assert_cut_off(&mut pinging).await;
        reach(&proxy, 0, 0).await;
        proxy.logged("limits.server_silence").await;

        db.server.signal("CONT");
        phases.gate.open().await;
        assert_recovered(db, &proxy).await;
        for raw in &phases.logged_in {
            eventually("the server to drop it", async || {
                !db.is_connected(raw.id()).await
            })
            .await;
        }
        assert_eq!(db.value("SELECT what FROM runs").await, "running");
        assert_eq!(db.value("SELECT COUNT(*) FROM loaded").await, "0");
    })
    .await;
}

async fn a_short_freeze_ends_only_the_read_whose_time_ran_out(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        create_tables(db).await;
        let limits = "[limits]\ncancel_wait = '1s'";
        let proxy = with_slots(db, 3).config(limits).start().await;
        doom(&proxy).await;
        let (mut doomed, patient) = (proxy.raw(&db.app).await, proxy.connect(&db.app).await);

        db.server.signal("STOP");
        let patient = patient.start("INSERT INTO runs VALUES ('patient')");
        let error = doomed.query(DOOMED).await[0].error();
        assert_eq!(error.code, 1317);
        assert!(error.message.contains("limits.cancel_wait"), "{error}");
        assert!(doomed.until_closed().await.is_empty());
        // The server has not stopped it, so it keeps its slot.
        reach(&proxy, 2, 0).await;

        db.server.signal("CONT");
        patient.rows().await;
        assert_recovered(db, &proxy).await;
        assert_eq!(db.value("SELECT what FROM runs").await, "patient");
    })
    .await;
}

async fn a_write_whose_cancel_is_lost_is_reported_as_it_ended(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        create_tables(db).await;
        let limits = "[limits]\ncancel_wait = '1s'";
        let proxy = with_slots(db, 3).config(limits).start().await;
        doom(&proxy).await;
        let mut raw = proxy.raw(&db.app).await;

        db.server.signal("STOP");
        raw.send_query("INSERT INTO runs VALUES ('doomed')").await;
        proxy.logged("cannot cancel a statement").await;
        reach(&proxy, 1, 0).await;
        db.server.signal("CONT");

        // The write and its cancel race in the server.
        let rows = if raw.reply().await[0].is_ok() {
            "1"
        } else {
            "0"
        };
        assert_eq!(db.value("SELECT COUNT(*) FROM runs").await, rows);
        let error = raw.query("INSERT INTO runs VALUES ('next')").await[0].error();
        assert!(error.message.contains("limits.cancel_wait"), "{error}");
        assert!(raw.until_closed().await.is_empty());
        assert_recovered(db, &proxy).await;
        assert_eq!(db.value("SELECT COUNT(*) FROM runs").await, rows);
    })
    .await;
}

async fn a_long_statement_is_not_taken_for_a_frozen_server(db: Db) {
    let limits = "[limits]\nserver_silence = '5s'";
    let locked_out = db.server.url(&User::new("wlm", "wrong"));
    let watched = db.proxy().config(limits).start().await;
    let unwatched = db.proxy().config(limits).backend(&locked_out).start().await;
    let sleep = async |proxy: &Proxy| proxy.connect(&db.app).await.value("SELECT SLEEP(8)").await;
    let slept = tokio::join!(sleep(&watched), sleep(&unwatched));
    assert_eq!(slept, ("0".into(), "0".into()));
}

async fn a_full_server_turns_away_only_new_clients(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        create_tables(db).await;
        let proxy = with_slots(db, 1).start().await;
        let mut gate = db.gate().await;
        let running = format!("{} AS doomed", gate.sql());
        let running = proxy.connect(&db.app).await.start(&running);
        gate.reached_by(1).await;
        let queued = proxy.connect(&db.app).await;
        let queued = queued.start("SELECT COUNT(*) FROM digits");
        reach(&proxy, 1, 1).await;

        db.run("SET GLOBAL max_connections = 10").await;
        let mut crowd = Vec::new();
        let refusal = loop {
            match Login::new(&db.bi).try_at(&proxy).await {
                Ok(raw) => crowd.push(raw),
                Err(packet) => break packet.error(),
            }
        };
        assert_eq!(refusal.code, 1040);
        doom(&proxy).await;
        assert_eq!(running.error().await.code, 1317);
        assert_eq!(queued.rows().await.value(), "10");

        db.run("SET GLOBAL max_connections = 1000").await;
        assert_recovered(db, &proxy).await;
    })
    .await;
}

async fn a_flow_that_a_balancer_drops_gives_its_slot_back(db: Db) {
    create_tables(&db).await;
    let tap = Tap::before(&db.server).await;
    let proxy = with_slots(&db, 1).backend(&tap.url).start().await;

    // Dropped while idle: the statement never arrives, and its client leaves.
    let mut raw = proxy.raw(&db.app).await;
    tap.drop_flow(raw.id());
    eventually("the thread to end", async || {
        !db.is_connected(raw.id()).await
    })
    .await;
    raw.send_query("INSERT INTO runs VALUES ('lost')").await;
    reach(&proxy, 1, 0).await;
    drop(raw);
    assert_recovered(&db, &proxy).await;

    // Dropped while it runs, and its client stays.
    let mut gate = db.gate().await;
    let mut raw = sent(&db, &proxy, &gate.sql()).await;
    gate.reached_by(1).await;
    eventually("a sample", async || {
        proxy.wlm("wlm list_query").await[0]
            .get("waits_for")
            .is_some()
    })
    .await;
    tap.drop_flow(raw.id());
    gate.open().await;
    assert_cut_off(&mut raw).await;
    assert_recovered(&db, &proxy).await;
}

on_each_server!(
    a_flow_that_a_balancer_drops_gives_its_slot_back,
    a_killed_server_cuts_off_every_phase_and_its_restart_needs_no_help,
    a_server_that_stays_frozen_cuts_off_every_phase,
    a_short_freeze_ends_only_the_read_whose_time_ran_out,
    a_write_whose_cancel_is_lost_is_reported_as_it_ended,
    a_long_statement_is_not_taken_for_a_frozen_server,
    a_full_server_turns_away_only_new_clients,
);
