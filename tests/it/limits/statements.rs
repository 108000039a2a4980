//! The size of one statement, and what all sessions hold together.

use super::*;

const BUDGET: &str = "statement_bytes = '8MB'";
const SPENT: &str = "limits.statement_bytes=8388608";

async fn a_statement_past_max_allowed_packet_is_refused_and_the_session_goes_on(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        let set = async |bytes| {
            db.run(&format!("SET GLOBAL max_allowed_packet = {bytes}"))
                .await
        };
        set(MIB).await;
        let proxy = capped(db, "").start().await;
        let mut raw = proxy.raw(&db.app).await;
        // With the command's own byte, one less than the limit: the most that both servers take.
        assert_eq!(raw.value(padded("SELECT 1", MIB - 2)).await, "1");

        let before = proxy.memory("VmHWM");
        for length in [MIB, 40 * MIB] {
            let error = raw.query(padded("SELECT 1", length)).await[0].error();
            assert_eq!(error.code, 1153);
            assert_names(&error, "max_allowed_packet=1048576");
            assert_eq!(raw.value("SELECT 2").await, "2");
        }
        assert_grew_less(&proxy, before, 8 * MIB);
        set(64 * MIB).await;
    })
    .await;
}

async fn when_statement_bytes_are_spent_only_small_statements_pass(db: Db) {
    let proxy = capped(&db, BUDGET).groups(one_slot()).start().await;
    let mut client = proxy.connect(&db.app).await;
    assert_names(&client.error(&padded("DO 1", 8 * MIB)).await, SPENT);

    let mut gate = db.gate().await;
    let holder = proxy.connect(&db.app).await;
    let holder = holder.start(&padded(&gate.sql(), 8 * MIB - 2048));
    gate.reached_by(1).await;
    let large = padded("SELECT 1", 64 << 10);
    assert_names(&client.error(&large).await, SPENT);
    client.run(&padded("SELECT 1", (64 << 10) - 4)).await;

    gate.open().await;
    holder.finish().await.0.ping().await.unwrap();
    client.run(&large).await;
}

async fn a_length_that_is_only_claimed_takes_nothing_from_others(db: Db) {
    let proxy = capped(&db, BUDGET).start().await;
    let mut claimants = Vec::new();
    for _ in 0..8 {
        let mut raw = proxy.raw(&db.app).await;
        raw.write(&[0, 0, 0x10, 0, 3]).await;
        claimants.push(raw);
    }
    let mut client = proxy.connect(&db.app).await;
    client.run(&padded("DO 1", 7 * MIB)).await;
}

async fn the_statements_of_a_batch_count_towards_statement_bytes(db: Db) {
    let proxy = capped(&db, BUDGET).start().await;
    let mut raw = proxy.raw(&db.app).await;
    assert_names(&raw.query("DO 1;".repeat(17_000)).await[0].error(), SPENT);
    assert_eq!(raw.query("DO 1;".repeat(2_000)).await.len(), 2_000);
}

async fn what_a_session_keeps_prepared_counts_until_it_lets_go(db: Db) {
    let proxy = capped(&db, "statement_bytes = '1MB'").start().await;
    let mut raw = proxy.raw(&db.app).await;
    let by_name = |index| format!("\x03PREPARE s{index} FROM '{}'", padded("DO 1", 50_000));
    let ours = |_| format!("\x16{}", padded("wlm help", 50_000));
    let commands: [&dyn Fn(usize) -> String; 2] = [&by_name, &ours];
    for command in commands {
        for index in 0..20 {
            assert!(raw.command(command(index).as_bytes()).await[0].is_ok());
        }
        let error = raw.command(command(20).as_bytes()).await[0].error();
        assert_names(&error, "limits.statement_bytes");
        assert_eq!(raw.value("SELECT 1").await, "1");
        let reset = [raw::Command::COM_RESET_CONNECTION as u8];
        assert!(raw.command(&reset).await[0].is_ok());
    }
    for index in 0..30 {
        let sql = format!("{}; DEALLOCATE PREPARE s{index}", by_name(index));
        assert!(raw.command(sql.as_bytes()).await[1].is_ok());
    }
}

on_each_server!(
    a_statement_past_max_allowed_packet_is_refused_and_the_session_goes_on,
    when_statement_bytes_are_spent_only_small_statements_pass,
    a_length_that_is_only_claimed_takes_nothing_from_others,
    the_statements_of_a_batch_count_towards_statement_bytes,
    what_a_session_keeps_prepared_counts_until_it_lets_go,
);
