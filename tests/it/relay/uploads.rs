//! LOAD DATA LOCAL, where the client sends packets that are not commands.

use super::*;

const LOAD: &str = "LOAD DATA LOCAL INFILE 'rows.csv' INTO TABLE loaded";
const TABLE: &str = "CREATE TABLE loaded (line LONGTEXT)";

/// Answers a request for a file, and returns the rest of the reply.
async fn upload(raw: &mut Raw, request: Vec<Packet>, packets: &[&[u8]]) -> Vec<Packet> {
    assert!(request.last().unwrap().asks_for_file(), "{request:?}");
    for packet in packets {
        raw.send(packet).await;
    }
    raw.send(b"").await;
    let mut reply = raw.reply().await;
    reply.retain(|packet| !packet.is_progress());
    reply
}

async fn uploaded_packets_are_data_even_when_they_look_like_commands(db: Db) {
    db.run(TABLE).await;
    // Enough of them for the sequence id to pass 0 twice.
    let packets = [&b"\x03wlm pause\n"[..], b"\x01\n"].repeat(300);
    alike(&db, async |raw| {
        let request = raw.query(LOAD).await;
        assert_eq!(upload(raw, request, &packets).await[0].affected_rows(), 600);
    })
    .await;
}

async fn an_upload_may_be_empty_or_one_of_several_in_a_batch(db: Db) {
    db.run(TABLE).await;
    alike(&db, async |raw| {
        let first = raw
            .query(format!("SELECT 1; {LOAD}; {LOAD}; SELECT 'after'"))
            .await;
        let second = upload(raw, first, &[]).await;
        assert_eq!(second[0].affected_rows(), 0);
        let rest = upload(raw, second, &[b"a\nb", b"c\n"]).await;
        assert_eq!(rest[0].affected_rows(), 2);
        assert!(holds(&rest, "after"));
    })
    .await;
}

async fn the_empty_frame_that_closes_a_full_one_does_not_end_the_upload(db: Db) {
    db.run(TABLE).await;
    let full = vec![b'a'; raw::FULL_FRAME];
    alike_under(&db, vec![Login::new(&db.app)], async |raw| {
        let request = raw
            .query(format!("{LOAD} (@line) SET line = LENGTH(@line)"))
            .await;
        assert_eq!(
            upload(raw, request, &[&full, b"\nsecond\n"]).await[0].affected_rows(),
            2
        );
    })
    .await;
}

async fn a_load_that_fails_leaves_the_session_usable(db: Db) {
    db.run(
        "CREATE TABLE loaded (line TEXT); \
            CREATE TRIGGER refuse BEFORE INSERT ON loaded FOR EACH ROW SIGNAL SQLSTATE '45000'",
    )
    .await;
    alike(&db, async |raw| {
        assert_eq!(
            error_code(&raw.query(format!("{LOAD}_nowhere")).await),
            1146
        );
        let request = raw.query(LOAD).await;
        assert_eq!(
            error_code(&upload(raw, request, &[&b"line\n"[..]; 20]).await),
            1644
        );
    })
    .await;
}

async fn both_clis_upload_their_own_file(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;
    let dir = scratch();
    std::fs::write(
        dir.path().join("rows.csv"),
        "a line of a file\n".repeat(20_000),
    )
    .unwrap();
    for flavor in Flavor::installed() {
        let mut cli = proxy.cli(flavor, &db.app);
        cli.args([
            "--local-infile=1",
            "-N",
            "-e",
            &format!("{LOAD}; SELECT ROW_COUNT()"),
        ]);
        assert_eq!(run(cli.current_dir(&dir)).await.success(), "20000\n");
    }
}

on_each_server!(
    uploaded_packets_are_data_even_when_they_look_like_commands,
    an_upload_may_be_empty_or_one_of_several_in_a_batch,
    the_empty_frame_that_closes_a_full_one_does_not_end_the_upload,
    a_load_that_fails_leaves_the_session_usable,
    both_clis_upload_their_own_file,
);
