//! Connections, logins and replies.

use super::*;

async fn assert_lets_in_again(proxy: &Proxy) {
    eventually("a place", async || Raw::dial(proxy.address).await.is_ok()).await;
}

async fn one_connection_too_many_is_turned_away(db: Db) {
    let proxy = capped(&db, "connections = 20").start().await;
    let mut crowd = Vec::new();
    for _ in 0..20 {
        crowd.push(proxy.raw(&db.app).await);
    }
    let error = Raw::dial(proxy.address).await.err().unwrap().error();
    assert_eq!(error.code, 1040);
    assert_names(&error, "limits.connections=20");
    assert_eq!(crowd[0].value("SELECT 1").await, "1");
    proxy.console().await.run("wlm status").await;
    crowd.pop();
    assert_lets_in_again(&proxy).await;
}

async fn half_sent_logins_cost_little_and_one_too_many_is_turned_away(db: Db) {
    let limits = "pending_logins = 100\nlogin_time = '90s'";
    let proxy = capped(&db, limits).start().await;
    let mut old = proxy.raw(&db.app).await;
    // Answered only once the login has given its place back.
    old.query("SELECT 1").await;
    let before = proxy.memory("VmData");
    let mut crowd = Vec::new();
    for index in 0..100 {
        let mut raw = Raw::dial(proxy.address).await.unwrap();
        // Half a head, or the start of the longest packet.
        raw.write(&[0, 0, 2, 1, 0][..2 + index % 2 * 3]).await;
        crowd.push(raw);
    }
    let error = Raw::dial(proxy.address).await.err().unwrap().error();
    assert_eq!(error.code, 1040);
    assert_names(&error, "limits.pending_logins=100");
    assert_eq!(old.value("SELECT 1").await, "1");
    let grown = proxy.memory("VmData").saturating_sub(before);
    assert!(grown < 100 * (128 << 10), "grew by {grown} bytes");
    crowd.pop();
    assert_lets_in_again(&proxy).await;
}

async fn a_login_packet_may_be_as_long_as_the_limit_and_no_longer(db: Db) {
    let proxy = capped(&db, "").start().await;
    let answer = async |length: usize, sent: usize| {
        let mut raw = Raw::dial(proxy.address).await.unwrap();
        let mut login = [&[0x01, 0x82, 0, 0][..], &[0; 28], b"nobody\0\0"].concat();
        login.resize(length, 0);
        raw.write(&raw::frames(1, &login)[..4 + sent]).await;
        raw.receive().await
    };
    assert!(!answer(128 << 10, 128 << 10).await.contains(b"wlm:"));
    let past = answer((128 << 10) + 1, 0).await;
    assert_names(&past.error(), "limits.login_packet=131072");
}

async fn a_login_that_takes_too_long_is_ended(db: Db) {
    let proxy = capped(&db, "login_time = '3s'").start().await;
    let mut prompt = proxy.raw(&db.app).await;
    let mut silent = Raw::dial(proxy.address).await.unwrap();
    assert_names(
        &silent.until_closed().await[0].error(),
        "limits.login_time=3s",
    );
    assert_eq!(prompt.value("SELECT 1").await, "1");
}

async fn readers_that_stall_cost_one_reply_buffer_each(db: Db) {
    let proxy = capped(&db, "").start().await;
    proxy.wlm("wlm list_query").await;
    proxy.connect(&db.app).await.run("DO 1").await;
    let before = proxy.memory("VmHWM");
    let mut readers = Vec::new();
    for _ in 0..8 {
        let mut raw = proxy.raw(&db.app).await;
        raw.send_query("SELECT REPEAT('x', 20000000)").await;
        readers.push(raw);
    }
    eventually("the server to wait for them", async || {
        let live = proxy.wlm("wlm list_query").await;
        live.column("waits_for") == ["the client"; 8]
    })
    .await;
    assert_grew_less(&proxy, before, 8 * MIB);
    assert_eq!(readers[0].reply().await[3].payload.len(), 20_000_009);
}

on_each_server!(
    one_connection_too_many_is_turned_away,
    half_sent_logins_cost_little_and_one_too_many_is_turned_away,
    a_login_packet_may_be_as_long_as_the_limit_and_no_longer,
    a_login_that_takes_too_long_is_ended,
    readers_that_stall_cost_one_reply_buffer_each,
);
