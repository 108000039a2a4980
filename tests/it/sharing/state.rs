//! Plays the scripts of `cases/`. Each line goes to a [`Twin`], must get the same reply on both sides,
//! and must leave the session parked.
//!
//! | Line | Meaning |
//! |---|---|
//! | `== title` | New sessions from here on |
//! | `root> SQL` | Runs directly, for each side |
//! | `second> …`, `bi> …` | Goes to another session of the same account, or of another |
//! | `mariadb: …`, `mysql: …` | Only on that server, also before a title |
//! | `… -- gives VALUE` | The first cell of the last row |
//! | `… -- error CODE` | Any other line must succeed |
//! | `… -- lost` | The proxy refuses to read a value that a move has lost |
//! | `… -- pinned WORDS` | The session stays, for a reason that has these words |
//! | `… -- anywhere` | The session may be parked or pinned |

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::twin::{Outcome, Place, Sides, Twin};
use crate::support::raw::Caps;
use crate::support::*;

async fn play(sides: Sides, name: &str) {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/sharing/cases");
    let script = std::fs::read_to_string(cases.join(name)).unwrap();
    let (own, other) = match sides.dbs[0].flavor {
        Flavor::MariaDb => ("mariadb: ", "mysql: "),
        Flavor::MySql => ("mysql: ", "mariadb: "),
    };
    let (mut sessions, mut faults) = (HashMap::<&str, Twin>::new(), Vec::new());
    let (mut is_skipping, mut played) = (false, 0);
    for (index, line) in script.lines().enumerate() {
        let is_for_other = line.starts_with(other);
        let line = line.trim_start_matches(own).trim_start_matches(other);
        if line.starts_with("== ") {
            is_skipping = is_for_other;
            for (_, twin) in sessions.drain() {
                twin.close().await;
            }
        } else if is_skipping || is_for_other || line.is_empty() || line.starts_with('#') {
        } else if let Some(sql) = line.strip_prefix("root> ") {
            sides.run_as_root(sql).await;
        } else {
            let named = line.split_once("> ");
            let named = named.filter(|(who, _)| ["second", "bi"].contains(who));
            let (who, step) = named.unwrap_or(("app", line));
            if !sessions.contains_key(who) {
                sessions.insert(who, sides.connect(who, Caps::empty()).await);
            }
            if let Err(fault) = check(sessions.get_mut(who).unwrap(), step).await {
                faults.push(format!("{name}:{}: {line}\n    {fault}", index + 1));
            }
            played += 1;
        }
    }
    assert!(played > 0 && faults.is_empty(), "{}", faults.join("\n"));
}

async fn check(twin: &mut Twin<'_>, step: &str) -> Result<(), String> {
    let mut parts = step.split(" -- ");
    let text = parts.next().unwrap();
    let expected =
        HashMap::<_, _>::from_iter(parts.map(|it| it.split_once(' ').unwrap_or((it, ""))));
    let known = ["gives", "error", "lost", "pinned", "anywhere"];
    assert!(expected.keys().all(|it| known.contains(it)), "{step}");

    match (twin.send(text).await, expected.contains_key("lost")) {
        (Outcome::Different(how), _) => return Err(how),
        (Outcome::Lost, true) => {}
        (Outcome::Lost, false) => return Err("the value was lost".into()),
        (Outcome::Same(_), true) => return Err("the value was not lost".into()),
        (Outcome::Same(reply), false) => {
            let error = reply.last().filter(|it| it.is_error()).map(Packet::error);
            let code = error.as_ref().map(|it| it.code.to_string());
            if code.as_deref() != expected.get("error").copied() {
                return Err(format!("both sides ended with {:?}", reply.last()));
            }
            if let Some(value) = expected.get("gives") {
                let row = &reply[reply.len().saturating_sub(2)];
                let is_null = row.payload.starts_with(&[0xFB]);
                let cell = if is_null {
                    "NULL".into()
                } else {
                    row.first_cell()
                };
                if cell != *value {
                    return Err(format!("both sides gave {cell}"));
                }
            }
        }
    }
    match (twin.place().await, expected.get("pinned")) {
        _ if expected.contains_key("anywhere") => Ok(()),
        (Place::Parked, None) => Ok(()),
        (Place::Pinned(reason), Some(words)) if reason.contains(words) => Ok(()),
        (place, _) => Err(format!("the session is {place:?}")),
    }
}

macro_rules! scripts {
    ($($test:ident: $file:literal on $connections:literal,)+) => {
        $(async fn $test(flavor: Flavor) {
            play(Sides::start(flavor, $connections).await, $file).await;
        })+
        on_each_server!($($test),+);
    };
}

// With one server connection, each session gets the one that the last has left. With three, one
// session can look on while another is pinned.
scripts! {
    user_variables_are_carried_however_they_were_set: "user_variables.txt" on 1,
    settings_are_carried_or_pin: "settings.txt" on 1,
    a_lock_pins_and_keeps_a_rival_out: "locks.txt" on 3,
    what_a_failed_procedure_has_done_is_kept: "failures.txt" on 3,
    what_only_a_connection_can_hold_pins: "pins.txt" on 3,
    a_role_is_carried_and_reaches_nobody_else: "roles.txt" on 1,
    what_a_statement_leaves_is_exact_or_an_error: "leftovers.txt" on 1,
    no_setting_makes_the_server_hide_state: "lying.txt" on 1,
    a_prepared_statement_keeps_its_database_mode_and_types: "prepared.txt" on 1,
}

/// Its script changes what the whole server counts and shows.
async fn a_session_is_pinned_where_the_server_cannot_show_its_state(flavor: Flavor) {
    let flags = ["--log-bin-trust-function-creators=1"];
    let server = Arc::new(Server::start(flavor, &flags).await);
    play(Sides::on(server, 3).await, "blind.txt").await;
}

on_each_server!(a_session_is_pinned_where_the_server_cannot_show_its_state);
