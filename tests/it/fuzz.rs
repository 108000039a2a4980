//! The checks of `make fuzz`, on the seeds and on the same few mutations of them each time.

use std::panic::catch_unwind;

use fastrand::Rng;

#[path = "../fuzz/src/lib.rs"]
mod checks;

macro_rules! targets {
    ($($target:ident: $mutations:literal),+) => {
        $(#[test]
        fn $target() {
            let seeds = include_str!(concat!("../fuzz/seeds/", stringify!($target), ".txt"));
            run(checks::$target::check, seeds, $mutations);
        })+
    };
}

targets!(handshake: 5000, commands: 5000, replies: 1000, sharing: 3000, sql: 1000, wlm: 200, groups: 500);

fn run(check: fn(&[u8]), seeds: &str, mutations: usize) {
    let seeds = seeds.lines().filter(|line| !line.starts_with("//"));
    let seeds: Vec<_> = seeds.map(unescape).collect();
    let mut random = Rng::with_seed(1);
    let mutated = (0..mutations).map(|_| mutate(&seeds, &mut random));
    for input in seeds.iter().cloned().chain(mutated) {
        let held = catch_unwind(|| check(&input)).is_ok();
        assert!(held, "on this input: {}", input.escape_ascii());
    }
}

/// Replaces a few bytes of one seed by a few of another, or by any one byte.
fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let [(mut input, gone), (donor, taken)] = [(); 2].map(|()| {
        let seed = random.choice(seeds).unwrap().clone();
        let start = random.usize(..seed.len());
        let end = seed.len().min(start + random.usize(..8));
        (seed, start..end)
    });
    match random.bool() {
        true => drop(input.splice(gone, donor[taken].to_vec())),
        false => input[gone.start] = random.u8(..),
    }
    input
}

/// Reads a line as `printf %b` does for the fuzzer.
fn unescape(line: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), line.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return bytes,
            [b'\\', b'x', digits @ ..] => {
                let digits = str::from_utf8(&digits[..2]).unwrap();
                (u8::from_str_radix(digits, 16).unwrap(), 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] => panic!("an unknown escape in {line}"),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
