use opensrv_mysql::ErrorKind;
use proptest::prelude::*;

use super::answer::{Answer, Encoding};
use super::table::{Column, ColumnKind};
use super::*;

const QUERY: ReplyShape = ReplyShape::Results { cursor: false };

fn framings() -> impl Iterator<Item = Capabilities> {
    let eof = Capabilities::DEPRECATE_EOF;
    let maria = Capabilities::CACHE_METADATA | Capabilities::EXTENDED_METADATA;
    [Capabilities::empty(), eof, maria, eof | maria]
        .into_iter()
        .map(|c| c | Capabilities::PROTOCOL_41)
}

fn packets(payloads: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    payloads.iter().fold(1, |sequence, payload| {
        frame::put(&mut bytes, payload, sequence)
    });
    bytes
}

/// Feeds `bytes` in pieces, as the relay does. Returns what was passed, and each stop on the way.
fn follow(reply: &mut Reply, bytes: &[u8], piece: usize) -> (usize, Vec<Step>) {
    let (mut passed, mut arrived, mut steps) = (0, 0, Vec::new());
    loop {
        let Ok((used, step)) = reply.advance(&bytes[passed..arrived]) else {
            return (passed, steps);
        };
        match step {
            Step::More if arrived == bytes.len() => return (passed + used, steps),
            Step::More => arrived = bytes.len().min(arrived + piece),
            Step::Done { ending, last } => {
                steps.push(Step::Done {
                    ending,
                    last: last.map(|at| passed + at),
                });
                return (passed + used, steps);
            }
            step => steps.push(step),
        }
        passed += used;
    }
}

#[test]
fn a_reply_ends_at_the_same_byte_however_it_is_cut() {
    for capabilities in framings() {
        let mut answer = Answer::new(1, capabilities);
        let columns = [Column {
            name: "a",
            kind: ColumnKind::Text,
        }];
        let rows = [
            vec![Some(String::new())],
            vec![None],
            vec![Some("x".repeat(9000))],
        ];
        answer.result_set(&columns, &rows, Encoding::Text, Status::MORE_RESULTS);
        let last = Some(answer.bytes().len());
        answer.error(ErrorKind::ER_QUERY_INTERRUPTED, "stopped");
        let bytes = [answer.bytes(), b"the next reply"].concat();

        for piece in [1, 2, 3, 5, 7, 64, 4099, bytes.len()] {
            let (passed, steps) = follow(&mut Reply::new(QUERY, capabilities), &bytes, piece);
            assert_eq!(passed, answer.bytes().len());
            let first = Finished {
                had_rows: true,
                status: Status::MORE_RESULTS,
                rows: 3,
            };
            let ending = Ending::Error { code: 1317 };
            assert_eq!(steps, [Step::Finished(first), Step::Done { ending, last }]);
        }
    }
}

#[test]
fn a_huge_row_that_starts_like_an_eof_is_a_row() {
    for length in [frame::MAX_PAYLOAD, frame::MAX_PAYLOAD + 5] {
        let bytes = packets(&[&vec![0xFE; length], &[0xFE, 0, 0, 2, 0]]);
        let mut reply = Reply::new(ReplyShape::Rows, Capabilities::empty());
        assert_eq!(follow(&mut reply, &bytes, 1 << 16).0, bytes.len());
        assert_eq!(reply.rows(), 1);
    }
}

#[test]
fn a_progress_report_does_not_end_the_reply() {
    let bytes = packets(&[
        &[0xFF, 0xFF, 0xFF, 1, 1, 2, 0, 0, 0, 0],
        &[0, 0, 0, 2, 0, 0, 0],
    ]);
    let (_, steps) = follow(&mut Reply::new(QUERY, Capabilities::PROGRESS), &bytes, 64);
    let ending = Ending::Ok(Some(Status::AUTOCOMMIT));
    assert_eq!(
        steps,
        [Step::Done {
            ending,
            last: Some(14)
        }]
    );
}

#[test]
fn the_sql_is_found_behind_typed_query_attributes() {
    let payload = [
        &[0x03, 3, 1, 0b010, 1][..],
        &[0x08, 0, 1, b'n', 0x06, 0, 1, b'z', 0xFE, 0, 1, b's'],
        &7u64.to_le_bytes(),
        b"\x02hiSELECT 1",
    ]
    .concat();
    let command = Command::parse(&payload, Capabilities::QUERY_ATTRIBUTES);
    assert_eq!(command, Ok(Command::Query(b"SELECT 1")));
}

#[test]
fn a_login_keeps_only_what_was_offered() {
    let offered =
        Capabilities::PROTOCOL_41 | Capabilities::SECURE_CONNECTION | Capabilities::PLUGIN_AUTH;
    let mut payload = Login::placeholder("'ann'");
    Login::set_capabilities(&mut payload, offered | Capabilities::QUERY_ATTRIBUTES);
    let login = Login::parse(&payload, offered).unwrap();
    assert_eq!((login.capabilities, login.user), (offered, &b"ann"[..]));
}

proptest! {
    #[test]
    fn no_bytes_cause_a_panic(
        bytes in prop::collection::vec(prop_oneof![any::<u8>(), 0..4u8, 0xFA..=0xFFu8], 0..120),
        bits: u64,
        piece in 1..40usize,
    ) {
        let capabilities = Capabilities::from_bits_truncate(bits);
        let _ = Command::parse(&bytes, capabilities);
        let _ = Greeting::parse(&bytes).map(|greeting| greeting.offering(1, capabilities));
        let _ = AuthStep::parse(&bytes, capabilities);
        for login in [Login::parse(&bytes, capabilities), Login::parse_change_user(&bytes, capabilities)] {
            let _ = login.map(|login| (login.without_proof(), login.attribute("a")));
        }
        for shape in [QUERY, ReplyShape::Results { cursor: true }, ReplyShape::Prepared, ReplyShape::Rows, ReplyShape::Text] {
            let payloads: Vec<_> = bytes.chunks(piece).collect();
            for stream in [bytes.clone(), packets(&payloads)] {
                let (passed, _) = follow(&mut Reply::new(shape, capabilities), &stream, piece);
                prop_assert!(passed <= stream.len());
            }
        }
    }
}
