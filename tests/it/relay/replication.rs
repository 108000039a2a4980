//! Binary log streams, as replicas and change-data-capture tools read them.

use futures_util::StreamExt;
use mysql_async::BinlogStreamRequest;

use super::*;

async fn a_binlog_stream_follows_new_writes_and_takes_no_slot(flavor: Flavor) {
    let mut flags = vec!["--log-bin=binlog", "--server-id=1"];
    if flavor == Flavor::MySql {
        flags.extend(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
    }
    let db = Db::private(flavor, &flags).await;
    let proxy = one_slot(&db, 10).start().await;

    // The driver registers as a replica, and then asks for the log by position or by GTID.
    let mut requests = vec![BinlogStreamRequest::new(2)];
    requests.extend((flavor == Flavor::MySql).then(|| BinlogStreamRequest::new(3).with_gtid()));
    for (index, request) in requests.into_iter().enumerate() {
        let mut replica = proxy.connect(&db.server.dba()).await;
        replica.run("SET @mariadb_slave_capability = 4").await;
        let id = replica.id();
        let mut stream = replica.get_binlog_stream(request).await.unwrap();
        let mut next = async || within("an event", stream.next()).await.unwrap().unwrap();
        next().await;

        let table = format!("made_while_streaming_{index}");
        proxy
            .connect(&db.app)
            .await
            .run(&format!("CREATE TABLE {table} (a INT)"))
            .await;
        while memchr::memmem::find(next().await.data(), table.as_bytes()).is_none() {}

        db.run(&format!("KILL CONNECTION {id}")).await;
        while let Some(Ok(_)) = within("the stream to end", stream.next()).await {}
    }
}

async fn a_refused_binlog_request_leaves_the_session_under_the_rules(db: Db) {
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    let mut raw = proxy.raw(&db.app).await;
    let dump = payload(
        Command::COM_BINLOG_DUMP,
        &[&4_u32.to_le_bytes(), &[0, 0], &[2, 0, 0, 0]],
    );
    raw.write(&pipelined(&[dump, raw.query_payload("SELECT 'forbidden'")]))
        .await;
    assert_eq!(error_code(&raw.reply().await), 1227);
    // Closing the session would be as safe as refusing the statement.
    if let Some(packet) = raw.try_receive().await {
        assert_eq!(packet.error().code, KILLED);
    }
}

on_each_server!(
    a_binlog_stream_follows_new_writes_and_takes_no_slot,
    a_refused_binlog_request_leaves_the_session_under_the_rules,
);
