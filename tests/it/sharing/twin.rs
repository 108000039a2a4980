//! One session twice: through a proxy that parks it between statements, and on a direct connection.
//! Each side has a database and accounts of its own, whose names differ only in their number.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::support::raw::{Caps, Command, length_encoded};
use crate::support::*;

/// The error for a value that a move has lost.
const LOST: u16 = 1235;
/// What a side's number follows in a name.
const STEMS: [&str; 6] = ["db", "app", "bi", "other", "role", "lock"];

/// In every text, `{n}` stands for a side's number.
pub struct Sides {
    /// The proxied side, and the direct one.
    pub dbs: [Db; 2],
    pub proxy: Proxy,
}

pub struct Twin<'a> {
    sides: &'a Sides,
    clients: [Raw; 2],
    /// By name: their ids, and their number of parameters.
    prepared: HashMap<String, ([u32; 2], usize)>,
}

#[derive(Debug, PartialEq)]
pub enum Place {
    Parked,
    Pinned(String),
}

pub enum Outcome {
    Same(Vec<Packet>),
    /// The proxy has refused to read a lost value, and the direct side was not asked.
    Lost,
    Different(String),
}

impl Sides {
    /// On a server that can show who holds a named lock.
    pub async fn start(flavor: Flavor, connections: usize) -> Self {
        static WITH_PLUGIN: OnceCell<Arc<Server>> = OnceCell::const_new();
        let start = async || {
            Arc::new(Server::start(flavor, &["--plugin-load-add=metadata_lock_info"]).await)
        };
        let server = match flavor {
            Flavor::MariaDb => WITH_PLUGIN.get_or_init(start).await.clone(),
            Flavor::MySql => Server::shared(flavor).await,
        };
        Self::on(server, connections).await
    }

    pub async fn on(server: Arc<Server>, connections: usize) -> Self {
        let dbs = [Db::on(server.clone()).await, Db::on(server).await];
        let launch = dbs[0].proxy().args(["--park-between-statements"]);
        let proxy = launch
            .args(["--server-connections", &connections.to_string()])
            .start()
            .await;
        // The admin logs in while no session can have the last connection.
        proxy.wlm("wlm status").await;
        Self { dbs, proxy }
    }

    pub async fn run_as_root(&self, sql: &str) {
        for db in &self.dbs {
            db.run(&numbered(sql, db)).await;
        }
    }

    /// `account` is `app` or `bi`.
    pub async fn connect(&self, account: &str, capabilities: Caps) -> Twin<'_> {
        let login = |db| Login::new(user(db, account)).with(capabilities);
        let logins = self.dbs.each_ref().map(login);
        let clients = [
            logins[0].at(&self.proxy).await,
            logins[1].at(&self.dbs[1].direct()).await,
        ];
        let mut twin = Twin {
            sides: self,
            clients,
            prepared: HashMap::new(),
        };
        twin.begin().await;
        twin
    }
}

impl Twin<'_> {
    /// Sends SQL, or one of these commands:
    ///
    /// | Command | Sends |
    /// |---|---|
    /// | `\prepare NAME SQL`, `\close NAME`, `\fetch NAME`, `\reset_statement NAME` | What it says |
    /// | `\execute NAME VALUE…` | An execute, whose parameters are strings |
    /// | `\repeat NAME VALUE…` | The same without their types |
    /// | `\cursor NAME VALUE…` | The same as `\execute`, with a cursor |
    /// | `\long_data NAME VALUE`, `\finish NAME` | A part of the only parameter, and its execute |
    /// | `\use DATABASE`, `\ping`, `\reset`, `\change_user ACCOUNT` | What it says |
    /// | `\change_user ACCOUNT PASSWORD` | The same with a wrong password |
    pub async fn send(&mut self, text: &str) -> Outcome {
        let ours = self.send_on(0, text).await;
        let is_lost =
            |it: &Packet| it.is_error() && it.error().code == LOST && it.contains(b"wlm:");
        if ours.first().is_some_and(is_lost) {
            return Outcome::Lost;
        }
        let theirs = self.send_on(1, text).await;
        if text == "\\reset" || text.starts_with("\\change_user") {
            self.begin().await;
        }
        // A value that stands in for a call is of the same type, but not of the same width.
        let has_stand_in = text.contains("ROW_COUNT") || text.contains("FOUND_ROWS");
        // MySQL repeats there the count of the statement before.
        let has_stale_warnings = text.starts_with("\\use") || text == "\\ping";
        let [ours, theirs] = [(ours, 0), (theirs, 1)].map(|(mut reply, side)| {
            for packet in &mut reply {
                forget_number(packet, &self.sides.dbs[side]);
                if has_stale_warnings && packet.is_ok() {
                    packet.payload[5..7].fill(0);
                }
                if has_stand_in && packet.payload.starts_with(b"\x03def") {
                    let end = packet.payload.len();
                    packet.payload[end - 10..end - 6].fill(0);
                }
            }
            reply
        });
        match (0..ours.len().max(theirs.len())).find(|at| ours.get(*at) != theirs.get(*at)) {
            None => Outcome::Same(ours),
            Some(at) => Outcome::Different(format!(
                "proxied {:?}, but direct {:?}",
                ours.get(at),
                theirs.get(at)
            )),
        }
    }

    /// The proxy has work of its own after the OK to a login or a reset. This waits for that, and
    /// gives `ROW_COUNT()` and `FOUND_ROWS()` their first defined values.
    async fn begin(&mut self) {
        for client in &mut self.clients {
            assert_eq!(client.value("SELECT 1").await, "1");
        }
    }

    async fn send_on(&mut self, side: usize, text: &str) -> Vec<Packet> {
        let (db, client) = (&self.sides.dbs[side], &mut self.clients[side]);
        let text = numbered(text, db);
        let Some(command) = text.strip_prefix('\\') else {
            return client.query(text).await;
        };
        let mut words = command.splitn(3, ' ');
        let [verb, name, rest] = [(); 3].map(|()| words.next().unwrap_or(""));
        let (ids, parameters) = self.prepared.get(name).copied().unwrap_or_default();
        let id = ids[side];
        let plain = |command: Command, body: &[u8]| [&[command as u8], body].concat();
        let about = |command, body: &[u8]| plain(command, &[&id.to_le_bytes(), body].concat());
        let values = rest.split(' ').take(parameters).map(str::as_bytes);
        let payload = match verb {
            "prepare" => plain(Command::COM_STMT_PREPARE, rest.as_bytes()),
            "execute" | "cursor" => {
                client.execute_payload(id, verb == "cursor", &Vec::from_iter(values.map(Some)))
            }
            "repeat" => {
                // No cursor, one iteration, none of up to eight parameters NULL, and no types.
                let mut body = vec![0, 1, 0, 0, 0, 0, 0];
                body.extend(values.flat_map(length_encoded));
                about(Command::COM_STMT_EXECUTE, &body)
            }
            "long_data" => about(
                Command::COM_STMT_SEND_LONG_DATA,
                &[&[0, 0], rest.as_bytes()].concat(),
            ),
            "finish" => client.execute_payload(id, false, &[None]),
            "fetch" => about(Command::COM_STMT_FETCH, &100_u32.to_le_bytes()),
            "reset_statement" => about(Command::COM_STMT_RESET, &[]),
            "close" => about(Command::COM_STMT_CLOSE, &[]),
            "use" => plain(Command::COM_INIT_DB, name.as_bytes()),
            "ping" => plain(Command::COM_PING, &[]),
            "reset" => plain(Command::COM_RESET_CONNECTION, &[]),
            "change_user" => {
                let mut login = Login::new(user(db, name));
                login.user.password += rest;
                return vec![login.change_user(client, &db.name).await];
            }
            _ => panic!("no such command: {text}"),
        };
        let mut reply = client.command(&payload).await;
        if verb == "prepare" && reply[0].is_ok() {
            let (ids, parameters) = self.prepared.entry(name.into()).or_default();
            (ids[side], *parameters) = (reply[0].statement_id(), rest.matches('?').count());
            reply[0].payload[1..5].fill(0);
        }
        reply
    }

    /// Waits until the proxy has parked the session, or has found why it cannot.
    pub async fn place(&self) -> Place {
        let id = self.clients[0].id().to_string();
        eventually_some("the session to be parked or pinned", async || {
            let sessions = self.sides.proxy.wlm("wlm list_session").await;
            let session = sessions.find("id", &id)?;
            match (session.get("server_thread"), session.get("pinned")) {
                (None, _) => Some(Place::Parked),
                (_, reason) => reason.map(|it| Place::Pinned(it.into())),
            }
        })
        .await
    }

    /// Returns once the servers have let go of all that the session has held.
    pub async fn close(mut self) {
        let may_hold_locks = self.place().await != Place::Parked;
        for side in 0..2 {
            assert!(!may_hold_locks || self.send_on(side, "\\reset").await[0].is_ok());
            let quit = [Command::COM_QUIT as u8];
            self.clients[side].send_command(&quit).await;
        }
    }
}

fn user<'a>(db: &'a Db, account: &str) -> &'a User {
    if account == "bi" { &db.bi } else { &db.app }
}

fn numbered(text: &str, db: &Db) -> String {
    text.replace("{n}", &db.unique(""))
}

fn forget_number(packet: &mut Packet, db: &Db) {
    for stem in STEMS {
        let name = db.unique(stem);
        while let Some(at) = memchr::memmem::find(&packet.payload, name.as_bytes()) {
            packet.payload[at + stem.len()..at + name.len()].fill(b'#');
        }
    }
}
