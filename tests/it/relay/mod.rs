//! After login, a client cannot tell the proxy from the server.
//!
//! Most tests here play one script on a direct and on a proxied connection, under each combination
//! of the capabilities that change framing, and require the same packets back.

mod commands;
mod large;
mod lifetime;
mod own_replies;
mod prepared;
mod queries;
mod replication;
mod slots;
mod tools;
mod uploads;

use serde_json::json;

use crate::support::raw::{Caps, Command, Extended, Status, frames, length_encoded};
use crate::support::*;

const KILLED: u16 = 1317;
const QUEUE_FULL: u16 = 1226;

const THREE_ROWS: &str = "CREATE TABLE t (a INT PRIMARY KEY, b VARCHAR(20)); \
                          INSERT INTO t VALUES (1, 'one'), (2, ''), (3, NULL)";

/// With a single slot, a reply whose end the proxy misses stops every other session.
fn one_slot(db: &Db, max_queued: u32) -> Launch {
    db.proxy().groups(json!({
        "rootGroups": [{"name": "only", "hardConcurrencyLimit": 1, "maxQueued": max_queued}],
        "selectors": [{"group": "only"}],
    }))
}

/// Refuses statements that hold the word `forbidden`.
async fn forbid(proxy: &Proxy) {
    proxy
        .wlm("wlm add_rule name=forbid action=kill predicate='sql like %forbidden%'")
        .await;
}

/// Every combination of no EOF packets, session tracking, TLS, and each server's own extensions.
/// The first has none of them and the last has all.
fn framings(user: &User) -> Vec<Login> {
    let switches = [
        Caps::CLIENT_DEPRECATE_EOF,
        Caps::CLIENT_SESSION_TRACK,
        Caps::CLIENT_SSL,
        Caps::CLIENT_QUERY_ATTRIBUTES,
    ];
    let mut logins = vec![Login::new(user)];
    for switch in switches {
        logins.extend(logins.clone().into_iter().map(|login| login.with(switch)));
    }
    for login in &mut logins {
        if login.capabilities.contains(Caps::CLIENT_QUERY_ATTRIBUTES) {
            login.extended = Extended::all();
        }
    }
    logins
}

/// The plainest framing and the richest, for scripts that are costly.
fn extremes(user: &User) -> Vec<Login> {
    let mut logins = framings(user);
    logins.drain(1..logins.len() - 1);
    logins
}

async fn alike(db: &Db, script: impl AsyncFn(&mut Raw)) {
    alike_under(db, framings(&db.app), script).await;
}

async fn alike_under(db: &Db, logins: Vec<Login>, script: impl AsyncFn(&mut Raw)) {
    let proxy = one_slot(db, 10).start().await;
    let mut bystander = proxy.connect(&db.bi).await;
    for login in logins {
        let play = async |endpoint: &Endpoint| {
            println!(
                "at {}: {:?}",
                endpoint.address,
                login.capabilities - Login::new(&db.app).capabilities
            );
            let mut raw = login.at(endpoint).await;
            raw.transcript = Some(Vec::new());
            script(&mut raw).await;
            (raw.transcript.take().unwrap(), raw)
        };
        let (direct, _) = play(&db.direct()).await;
        let (proxied, mut raw) = play(&proxy).await;
        for (index, (proxied, direct)) in proxied.iter().zip(&direct).enumerate() {
            assert_eq!(proxied, direct, "packet {index}");
        }
        assert_eq!(proxied.len(), direct.len());

        bystander.run("DO SLEEP(0)").await;
        assert_in_step(&mut raw).await;
    }
}

/// Only a proxy that knows where the next command begins can answer this itself.
async fn assert_in_step(raw: &mut Raw) {
    assert_eq!(
        raw.value("wlm calc_pattern_hash SELECT 1").await,
        "SELECT 1"
    );
}

fn payload(command: Command, rest: &[&[u8]]) -> Vec<u8> {
    [&[command as u8][..], &rest.concat()].concat()
}

/// Several commands as the bytes of one write.
fn pipelined(commands: &[Vec<u8>]) -> Vec<u8> {
    commands
        .iter()
        .flat_map(|command| frames(0, command))
        .collect()
}

#[track_caller]
fn succeeded(reply: Vec<Packet>) -> Vec<Packet> {
    assert!(!reply.last().unwrap().is_error(), "{reply:?}");
    reply
}

#[track_caller]
fn error_code(reply: &[Packet]) -> u16 {
    reply.last().unwrap().error().code
}

fn status(reply: &[Packet]) -> Status {
    reply.last().unwrap().status()
}

fn holds(reply: &[Packet], text: &str) -> bool {
    reply.iter().any(|packet| packet.contains(text.as_bytes()))
}
