//! Command packets: the SQL that is judged is the SQL that the server will run.

use wlm_proxy::wire::frame::{self, HEAD, Head};
use wlm_proxy::wire::{Capabilities, Command, ControlCommand, Execute};

const ATTRIBUTES: Capabilities = Capabilities::QUERY_ATTRIBUTES;
const SQL: &[u8] = b"DELETE FROM t";

pub fn check(packet: &[u8]) {
    let [plain, attributed] =
        [Capabilities::empty(), ATTRIBUTES].map(|flags| Command::parse(packet, flags));
    match packet {
        [0x03, sql @ ..] => assert_eq!(plain, Ok(Command::Query(sql))),
        [0x16, sql @ ..] => assert_eq!(
            [plain, attributed],
            [Ok(Command::Control(ControlCommand::Prepare(sql))); 2]
        ),
        _ => assert_eq!(plain, attributed),
    }
    if let Ok(Command::Query(sql)) = attributed {
        sql_follows(packet.strip_suffix(sql).unwrap());
    }
    sql_follows(&attributes_from(packet));
    types_carry_over(packet);

    let mut framed = Vec::new();
    assert_eq!(frame::put(&mut framed, packet, u8::MAX), 0);
    assert_eq!(Head::parse(&framed).unwrap().length, packet.len());
    assert_eq!(&framed[HEAD..], packet);
}

/// The first line is a refused execute, and the second the one after it.
fn types_carry_over(bytes: &[u8]) -> Option<()> {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let (refused, next) = (lines.next()?, lines.next()?);
    let count = 1 + u16::from(*refused.get(1)?) % 20;
    let flags = if bytes.len().is_multiple_of(2) {
        ATTRIBUTES
    } else {
        Capabilities::empty()
    };
    let types = Execute::parse(refused, count, flags).ok()?.types().ok()??;
    let next = Execute::parse(next, count, flags)
        .ok()
        .filter(|it| !it.has_types())?;
    let mut amended = Vec::new();
    next.put_with(&types, &mut amended);
    assert_eq!(amended.len(), next.length_with(&types));
    assert_eq!(
        Execute::parse(&amended, count, flags).unwrap().types(),
        Ok(Some(types))
    );
    Some(())
}

/// Where the SQL starts does not depend on the SQL, and a packet that ends before it is refused.
fn sql_follows(start: &[u8]) {
    let whole = [start, SQL].concat();
    assert_eq!(Command::parse(&whole, ATTRIBUTES), Ok(Command::Query(SQL)));
    for cut in [start.len() / 2, start.len() - 1] {
        assert!(Command::parse(&start[..cut], ATTRIBUTES).is_err());
    }
}

/// The start of a well-formed query, with an attribute for each line of `bytes`.
fn attributes_from(bytes: &[u8]) -> Vec<u8> {
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').take(250).collect();
    let mut nulls = vec![0; lines.len().div_ceil(8)];
    let (mut types, mut values) = (Vec::new(), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let text = match line.len() {
            length @ ..=250 => [&[length as u8], *line].concat(),
            length => [&[0xFE], &(length as u64).to_le_bytes()[..], line].concat(),
        };
        let (kind, value) = match line.first().map(|byte| byte % 8) {
            None => {
                nulls[index / 8] |= 1 << (index % 8);
                (0x06, Vec::new())
            }
            Some(0) => (0x01, vec![0xFB]),
            Some(1) => (0x02, vec![0xFC; 2]),
            Some(2) => (0x03, vec![0xFD; 4]),
            Some(3) => (0x05, vec![0xFE; 8]),
            Some(_) => (0xFE, text.clone()),
        };
        types.extend([kind, 0x80].iter().chain(&text));
        values.extend(value);
    }
    let head = [0x03, lines.len() as u8, 1];
    [&head[..], &nulls, &[1], &types, &values].concat()
}
