//! The reply tracker: it stops at the end of a packet, and at the same one however the bytes arrive.

use wlm_proxy::wire::answer::{Answer, Encoding};
use wlm_proxy::wire::frame::{self, HEAD, Head};
use wlm_proxy::wire::table::{Column, ColumnKind};
use wlm_proxy::wire::{Capabilities, Ending, Malformed, Reply, ReplyShape, Status, Step};

const QUERY: ReplyShape = ReplyShape::Results { cursor: false };
const SHAPES: [ReplyShape; 6] = [
    QUERY,
    ReplyShape::Results { cursor: true },
    ReplyShape::Prepared,
    ReplyShape::Rows,
    ReplyShape::Binlog,
    ReplyShape::Text,
];
/// More than the tracker waits for before it judges a packet.
const LONG: usize = 4200;

/// The first byte chooses the shape and the framing. The rest is taken as the stream itself, as
/// the payloads of packets with `|` between them, and as the cells of a reply of the proxy's own.
pub fn check(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else {
        return;
    };
    let shape = SHAPES[usize::from(choice & 7) % SHAPES.len()];
    let mut flags = Capabilities::PROTOCOL_41;
    flags.set(Capabilities::DEPRECATE_EOF, choice & 8 != 0);
    flags.set(Capabilities::CACHE_METADATA, choice & 16 != 0);
    let payloads: Vec<_> = bytes.split(|&byte| byte == b'|').take(64).collect();

    let mut packets = Vec::new();
    for payload in &payloads {
        let padding = if payload.ends_with(b"+") { LONG } else { 0 };
        frame::put(&mut packets, &[payload, &[0; LONG][..padding]].concat(), 0);
    }
    for stream in [bytes, &packets] {
        let whole = follow(Reply::new(shape, flags), stream, stream.len());
        for piece in [1 + stream.len() / 256, 5 + usize::from(choice)] {
            assert_eq!(follow(Reply::new(shape, flags), stream, piece), whole);
        }
    }
    own_reply(&payloads, flags, bytes);
}

#[derive(Debug, Default, PartialEq)]
struct Followed {
    /// Each with the start of its packet.
    steps: Vec<(usize, Step)>,
    ending: Option<Result<(usize, Ending), Malformed>>,
    rows: u64,
}

/// Presents `stream` as the relay does, with `piece` more bytes each time.
fn follow(mut reply: Reply, stream: &[u8], piece: usize) -> Followed {
    let mut followed = Followed::default();
    let (mut passed, mut arrived) = (0, 0);
    while followed.ending.is_none() {
        let before = passed;
        let step = reply.advance(&stream[passed..arrived]).map(|(used, step)| {
            passed += used;
            step
        });
        assert!(passed <= arrived);
        match step {
            Err(malformed) => followed.ending = Some(Err(malformed)),
            Ok(Step::More) if arrived == stream.len() => break,
            Ok(Step::More) => {
                assert!(arrived - passed < LONG, "the tracker holds back too much");
                arrived = stream.len().min(arrived + piece);
            }
            Ok(Step::Done { ending, last }) => {
                let start = last_packet(&stream[..passed]);
                let length = Head::parse(&stream[start..]).unwrap().length;
                assert_eq!(start + HEAD + length, passed, "it ends inside a packet");
                // The relay can replace a final packet only if none of it has gone out.
                match last {
                    Some(at) => assert_eq!(before + at, start),
                    None => assert!(passed - start > 4096),
                }
                followed.ending = Some(Ok((passed, ending)));
            }
            Ok(step) => {
                assert!(passed > before, "the tracker stands still");
                followed.steps.push((last_packet(&stream[..passed]), step));
            }
        }
    }
    followed.rows = reply.rows();
    followed
}

/// Where the last packet that begins in `stream` does so.
fn last_packet(stream: &[u8]) -> usize {
    let next = |&at: &usize| Some(at + HEAD + Head::parse(stream.get(at..)?)?.length);
    let starts = std::iter::successors(Some(0), next);
    starts.take_while(|&at| at < stream.len()).last().unwrap()
}

/// It ends where it ends, whatever the cells hold and whatever comes after it.
fn own_reply(cells: &[&[u8]], flags: Capabilities, next: &[u8]) {
    let columns = [ColumnKind::Integer, ColumnKind::Text].map(|kind| Column { name: "c", kind });
    let text = |cell: &[u8]| (!cell.is_empty()).then(|| String::from_utf8_lossy(cell).into());
    let rows: Vec<_> = cells.iter().map(|cell| vec![text(cell); 2]).collect();
    for encoding in [Encoding::Text, Encoding::Binary] {
        let mut answer = Answer::new(1, flags);
        answer.result_set(&columns, &rows, encoding, Status::AUTOCOMMIT);
        let stream = [answer.bytes(), next].concat();
        let ending = Ending::Ok(Some(Status::AUTOCOMMIT));
        let expected = Followed {
            steps: Vec::new(),
            ending: Some(Ok((answer.bytes().len(), ending))),
            rows: rows.len() as u64,
        };
        assert_eq!(follow(Reply::new(QUERY, flags), &stream, 61), expected);
    }
}
