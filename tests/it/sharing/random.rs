//! Sessions of two accounts take random turns on a few server connections, each beside a direct twin.

use fastrand::Rng;

use super::twin::{Outcome, Place, Sides, Twin};
use crate::support::raw::Caps;
use crate::support::*;

const SESSIONS: usize = 8;
/// One is kept for logins.
const CONNECTIONS: usize = 4;

/// `{t}` is the session's own table, `{v}` a small number, and `<a|b>` one of the two.
/// Sessions that keep to these are alike enough to be handed each other's connections as they are.
const READS: &[&str] = &[
    "SELECT * FROM {t} ORDER BY id DESC LIMIT 3",
    "SELECT id FROM {t} WHERE v > {v}",
    "SELECT DATABASE(), CURRENT_USER(), CURRENT_ROLE(), @@autocommit, @@identity",
    "SELECT @@time_zone, @@sql_mode, @@foreign_key_checks, @@div_precision_increment, 1/3",
    "SELECT @@character_set_client, @@character_set_results, @@collation_connection, 'é'",
    "SELECT ROW_COUNT()",
    "SELECT FOUND_ROWS()",
    "SHOW <WARNINGS|WARNINGS|ERRORS>",
    "SELECT <1/0|CAST('{v}x' AS SIGNED)>",
    "SELECT * FROM <missing|other{n}.secret>",
    "\\ping",
];
const CHANGES: &[&str] = &[
    "SELECT @a, @b, LAST_INSERT_ID()",
    "SET @<a|b> = <{v}|'é{v}'|{v}.50|{v}e-1|NULL|X'00ff'|CAST({v} AS UNSIGNED)|_latin1'x'>",
    "SELECT @a := {v}",
    "SELECT COUNT(*) INTO @b FROM {t}",
    "CALL db{n}.twice({v}, @<a|b>)",
    "SET time_zone = <'+0{v}:00'|DEFAULT|'nowhere'>",
    "SET sql_mode = <''|'ANSI'|'TRADITIONAL'|'NO_BACKSLASH_ESCAPES'|DEFAULT>",
    "SET <foreign_key_checks = 0|foreign_key_checks = 1|div_precision_increment = {v}|unknown = 1>",
    "SET NAMES <latin1|utf8mb4|utf8mb4 COLLATE utf8mb4_bin>",
    "SET SESSION TRANSACTION ISOLATION LEVEL <READ COMMITTED|REPEATABLE READ>",
    "SET ROLE <role{n}|NONE>",
    "<USE|\\use> <db{n}|db{n}|other{n}>",
    "INSERT INTO {t} (v) VALUES ({v}), (<1|'x'>)",
    "INSERT <IGNORE|> INTO {t} VALUES ({v}, 0)",
    "UPDATE {t} SET v = v + 1 WHERE id > {v}",
    "DELETE FROM {t} WHERE v > {v}",
    "SELECT SQL_CALC_FOUND_ROWS id FROM {t} ORDER BY id LIMIT 1",
    "DO {v}; SELECT <@a|FOUND_ROWS()|ROW_COUNT()>",
    "SELECT @@warning_count",
    "\\prepare read SELECT CONCAT(?, 'a' || 'b'), COUNT(*) FROM {t}",
    "\\prepare write INSERT INTO {t} (v) VALUES (?)",
    "\\<execute|repeat> <read|write> {v}",
    "\\<execute|repeat> <read|write> {v}",
    "<COMMIT|ROLLBACK>",
    "SET autocommit = <0|1|1>",
];
const PINS: &[&str] = &[
    "BEGIN",
    "SET TRANSACTION READ ONLY",
    "CREATE TEMPORARY TABLE {t} (id INT PRIMARY KEY AUTO_INCREMENT, v INT)",
    "SELECT GET_LOCK('lock{n}', 0)",
    "CALL db{n}.unchecked()",
];
const RELEASES: &[&str] = &[
    "<COMMIT|ROLLBACK>",
    "<COMMIT|ROLLBACK>",
    "DO RELEASE_LOCK('lock{n}')",
    "\\reset",
    "\\change_user <app|bi>",
];

struct Session<'a> {
    twin: Twin<'a>,
    is_pinned: bool,
    /// The prepared statements that it has, each with whether it has been given types.
    prepared: Vec<(String, bool)>,
    history: Vec<String>,
}

async fn random_sessions_see_what_their_direct_twins_see(flavor: Flavor) {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let seed = number("WLM_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    let steps = number("WLM_TEST_MOVES").unwrap_or(600);
    println!("WLM_TEST_SEED={seed}");
    let mut random = Rng::with_seed(seed);

    let sides = Sides::start(flavor, CONNECTIONS).await;
    create_schema(&sides).await;
    let mut sessions = Vec::new();
    for index in 0..SESSIONS {
        sessions.push(Session::open(&sides, index).await);
    }
    let (mut moves, mut losses) = (0, 0);
    for _ in 0..steps {
        // With every connection pinned, only a session that has one can go on.
        let pinned = Vec::from_iter((0..SESSIONS).filter(|it| sessions[*it].is_pinned));
        let is_full = pinned.len() == CONNECTIONS - 1;
        let index = match random.choice(pinned) {
            Some(index) if is_full => index,
            _ => random.usize(..SESSIONS),
        };
        if random.u8(..100) == 0 {
            sessions.remove(index).twin.close().await;
            sessions.insert(index, Session::open(&sides, index).await);
            continue;
        }
        let session = &mut sessions[index];
        let menu = match random.u8(..100) {
            ..25 if session.is_pinned => RELEASES,
            _ if index < SESSIONS / 2 => READS,
            ..40 => READS,
            40..44 => PINS,
            44 => RELEASES,
            _ => CHANGES,
        };
        let text = fill(random.choice(menu).unwrap(), index, &mut random);
        if !session.may_send(&text) {
            continue;
        }
        match session.twin.send(&text).await {
            Outcome::Same(reply) => session.note(&text, &reply),
            Outcome::Lost if may_be_lost(&text) => losses += 1,
            Outcome::Lost => session.fail(seed, &text, "the value was lost"),
            Outcome::Different(how) => session.fail(seed, &text, &how),
        }
        let place = session.twin.place().await;
        session.is_pinned = place != Place::Parked;
        session.history.push(format!("{text} -- {place:?}"));
        moves += u64::from(!session.is_pinned);
    }
    println!("{steps} steps, {moves} moves, {losses} lost values");
    assert!(moves > steps / 4 && losses < steps / 10);
}

on_each_server!(random_sessions_see_what_their_direct_twins_see);

async fn create_schema(sides: &Sides) {
    let setup = "CREATE DATABASE other{n}; CREATE TABLE other{n}.secret (a INT); \
        CREATE ROLE role{n}; GRANT SELECT ON other{n}.secret TO role{n}; \
        GRANT role{n} TO app{n}; GRANT role{n} TO bi{n}; \
        CREATE PROCEDURE twice(a INT, OUT b INT) SELECT 2 * a INTO b; \
        CREATE PROCEDURE unchecked() SET foreign_key_checks = 0";
    sides.run_as_root(setup).await;
    for index in 0..SESSIONS {
        for (database, rows) in [("db{n}", "(1), (5), (9)"), ("other{n}", "(7)")] {
            let table = format!("{database}.t{index}");
            let create = format!(
                "CREATE TABLE {table} (id INT PRIMARY KEY AUTO_INCREMENT, v INT); \
                 INSERT INTO {table} (v) VALUES {rows}; GRANT ALL ON {table} TO app{{n}}, bi{{n}}"
            );
            sides.run_as_root(&create).await;
        }
    }
}

fn fill(template: &str, session: usize, random: &mut Rng) -> String {
    let mut text = template.replace("{t}", &format!("t{session}"));
    while let Some((before, rest)) = text.split_once('<') {
        let (choices, after) = rest.split_once('>').unwrap();
        let choice = random.choice(Vec::from_iter(choices.split('|'))).unwrap();
        text = [before, choice, after].concat();
    }
    text.replace("{v}", &random.u8(1..10).to_string())
}

fn may_be_lost(text: &str) -> bool {
    ["ROW_COUNT", "FOUND_ROWS", "warning_count", "SHOW"]
        .iter()
        .any(|it| text.contains(it))
}

impl<'a> Session<'a> {
    async fn open(sides: &'a Sides, index: usize) -> Self {
        let modern = Caps::CLIENT_DEPRECATE_EOF | Caps::CLIENT_SESSION_TRACK;
        let capabilities = if index == SESSIONS - 1 {
            modern
        } else {
            Caps::empty()
        };
        let twin = sides.connect(["app", "bi"][index % 2], capabilities).await;
        Self {
            is_pinned: twin.place().await != Place::Parked,
            twin,
            prepared: Vec::new(),
            history: Vec::new(),
        }
    }

    /// No driver executes what it has not prepared, or leaves out types that it has never sent.
    fn may_send(&self, text: &str) -> bool {
        let has = |name, needs_types: bool| {
            let mut prepared = self.prepared.iter();
            prepared.any(|(own, has_types)| own == name && (*has_types || !needs_types))
        };
        match Vec::from_iter(text.split(' '))[..] {
            ["\\execute", name, _] => has(name, false),
            ["\\repeat", name, _] => has(name, true),
            _ => true,
        }
    }

    fn note(&mut self, text: &str, reply: &[Packet]) {
        match Vec::from_iter(text.split(' '))[..] {
            _ if reply[0].is_error() => {}
            [verb @ ("\\prepare" | "\\execute"), name, ..] => {
                self.prepared.retain(|(own, _)| own != name);
                self.prepared.push((name.into(), verb == "\\execute"));
            }
            ["\\reset" | "\\change_user", ..] => self.prepared.clear(),
            _ => {}
        }
    }

    fn fail(&self, seed: u64, text: &str, how: &str) -> ! {
        let recent = self.history[self.history.len().saturating_sub(12)..].join("\n");
        panic!("WLM_TEST_SEED={seed}: {text}\n{how}\nafter:\n{recent}");
    }
}
