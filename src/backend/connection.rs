//! The proxy's only MySQL client. A session relays over its stream and asks its own questions
//! through it; a control connection only asks.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::dialer::Dialer;
use super::error::{Error, ErrorReply};
use crate::config::Limits;
use crate::net::{Fault, PacketStream, Party, Stream};
use crate::sql::{Dialect, Flavor};
use crate::wire::frame::{self, HEAD};
use crate::wire::{
    Capabilities, Command, Cursor, Ending, Greeting, Malformed, Reply, ReplyShape, ServerError,
    StatementId, Status, Step,
};

/// Far more than the longest reply to any of the proxy's own commands.
const MAX_REPLY: usize = 8 << 20;

const RESULTS: ReplyShape = ReplyShape::Results { cursor: false };

/// How every column definition begins.
const CATALOG: &[u8] = b"\x03def";

/// A reply as text, with `None` for NULL. After an OK it has no columns.
#[derive(Default)]
pub struct ResultSet {
    pub columns: Vec<String>,
    pub types: Vec<ColumnType>,
    pub rows: Vec<Vec<Option<String>>>,
    pub status: Status,
    /// What the reply to a prepare gives.
    pub statement: Option<StatementId>,
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnType {
    /// As the protocol numbers them.
    pub code: u8,
    pub collation: u16,
    pub is_unsigned: bool,
}

impl ColumnType {
    /// From the fixed fields that end a column's definition.
    pub fn read(fields: &[u8; 12]) -> Self {
        const UNSIGNED: u8 = 0x20;
        Self {
            code: fields[6],
            collation: u16::from_le_bytes([fields[0], fields[1]]),
            is_unsigned: fields[7] & UNSIGNED != 0,
        }
    }
}

/// NULL reads as the empty string.
pub type Row = Vec<String>;

/// The rows of all the results of a command, or the server's error.
pub type Outcome = Result<Vec<Row>, ErrorReply>;

/// Since when some connections have been waiting for the server to send any of them anything.
pub(super) type Unanswered = Arc<Mutex<Option<Instant>>>;

/// The thread that serves one connection. A restarted server gives the same ids out again, so an
/// id names a thread only together with a moment at which it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerThread {
    pub id: u32,
    pub opened: Instant,
}

/// What the server says to a new connection.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Dialled {
    Greeted(ServerConnection, Greeting),
    /// With this ERR packet: it is full, or has blocked this host.
    TurnedAway(Vec<u8>),
}

pub struct ServerConnection {
    pub stream: PacketStream,
    /// As agreed at login, but for TLS.
    pub capabilities: Capabilities,
    thread: ServerThread,
    dialect: Dialect,
    version: Box<[u8]>,
    /// The newest that the server has sent; a change of user goes on with it.
    pub(super) nonce: Vec<u8>,
    pub(super) dialer: Arc<Dialer>,
    unanswered: Option<Unanswered>,
}

impl ServerConnection {
    /// Reads the first packet of a stream that `dialer` has just connected.
    pub(super) async fn open(
        dialer: Arc<Dialer>,
        stream: Stream,
        limits: &Limits,
        unanswered: Option<Unanswered>,
    ) -> Result<Dialled, Fault> {
        let mut stream = PacketStream::new(stream, Party::Server, limits.reply_buffer, None);
        let packet = timed(&unanswered, stream.read_packet(limits.login_packet)).await?;
        if ServerError::parse(&packet).is_some() {
            return Ok(Dialled::TurnedAway(packet));
        }
        let greeting = Greeting::parse(&packet).map_err(Party::Server.blame())?;
        let connection = Self {
            stream,
            capabilities: Capabilities::PROTOCOL_41,
            thread: ServerThread {
                id: greeting.connection_id,
                opened: Instant::now(),
            },
            dialect: dialect_of(&greeting),
            version: greeting.version.as_slice().into(),
            nonce: greeting.nonce.clone(),
            dialer,
            unanswered,
        };
        Ok(Dialled::Greeted(connection, greeting))
    }

    /// Takes the connection away, and leaves one that is closed but tells the same of the server.
    pub fn take(&mut self) -> Self {
        let closed = Self {
            stream: PacketStream::new(Stream::closed(), Party::Server, 0, None),
            version: self.version.clone(),
            nonce: Vec::new(),
            dialer: Arc::clone(&self.dialer),
            unanswered: None,
            ..*self
        };
        std::mem::replace(self, closed)
    }

    pub fn thread(&self) -> ServerThread {
        self.thread
    }

    pub fn flavor(&self) -> Flavor {
        self.dialect.flavor()
    }

    /// By the greeting, whose version may be a false one; see [`Self::release`].
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Whether the greeting had this `@@version`, before which MariaDB 10 puts a prefix.
    pub fn shows_version(&self, version: &str) -> bool {
        self.version.ends_with(version.as_bytes())
    }

    /// The version that the server was built as. MariaDB can be told to show any other
    /// (`--version=8.0.36`), yet runs version comments by its own, which InnoDB still carries.
    pub async fn release(&mut self) -> Result<Result<String, ErrorReply>, Fault> {
        self.value(match self.flavor() {
            Flavor::MySql => "SELECT CAST(@@version AS BINARY) LIMIT 1",
            Flavor::MariaDb => {
                "SELECT CAST(COALESCE(MAX(PLUGIN_AUTH_VERSION), @@version) AS BINARY) \
                 FROM information_schema.PLUGINS WHERE PLUGIN_NAME = 'InnoDB' LIMIT 1"
            }
        })
        .await
    }

    /// The one that made this connection.
    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Runs a statement of the proxy's own.
    pub async fn query(&mut self, sql: &str) -> Result<Outcome, Fault> {
        self.command(&Command::query(sql, self.capabilities)).await
    }

    /// Runs a statement of the proxy's own that gives one value.
    pub async fn value(&mut self, sql: &str) -> Result<Result<String, ErrorReply>, Fault> {
        let first = |rows: Vec<Row>| rows.into_iter().flatten().next().unwrap_or_default();
        Ok(self.query(sql).await?.map(first))
    }

    /// Runs a command of the proxy's own. If this fails or is dropped, the connection is out of step.
    pub async fn command(&mut self, payload: &[u8]) -> Result<Outcome, Fault> {
        let plain =
            |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect();
        let result = self.exchange(payload, MAX_REPLY).await?;
        Ok(result.map(|it| it.rows.into_iter().map(plain).collect()))
    }

    /// Runs a statement for a person, whose reply may be of any length.
    pub async fn result_set(&mut self, sql: &str) -> Result<Result<ResultSet, ErrorReply>, Fault> {
        let payload = Command::query(sql, self.capabilities);
        self.exchange(&payload, usize::MAX).await
    }

    async fn exchange(
        &mut self,
        payload: &[u8],
        allowance: usize,
    ) -> Result<Result<ResultSet, ErrorReply>, Fault> {
        self.send_commands([payload]).await?;
        self.read_reply(RESULTS, allowance, None).await
    }

    /// Sends commands of the proxy's own in one write. Their replies are then to be read in order.
    pub async fn send_commands(
        &mut self,
        payloads: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), Fault> {
        let mut bytes = Vec::new();
        for payload in payloads {
            frame::put(&mut bytes, payload.as_ref(), 0);
        }
        self.stream.send(&bytes).await
    }

    /// The reply to the next of [`Self::send_commands`].
    pub async fn next_reply(&mut self) -> Result<Result<ResultSet, ErrorReply>, Fault> {
        self.read_reply(RESULTS, MAX_REPLY, None).await
    }

    /// The same, and appends its frames to `frames`.
    pub async fn record_reply(
        &mut self,
        frames: &mut Vec<u8>,
    ) -> Result<Result<ResultSet, ErrorReply>, Fault> {
        self.read_reply(RESULTS, MAX_REPLY, Some(frames)).await
    }

    /// The same, for a prepare.
    pub async fn next_prepared(&mut self) -> Result<Result<StatementId, ErrorReply>, Fault> {
        match self
            .read_reply(ReplyShape::Prepared, MAX_REPLY, None)
            .await?
        {
            Ok(ResultSet {
                statement: Some(id),
                ..
            }) => Ok(Ok(id)),
            Ok(_) => Err(Party::Server.fault(Malformed("reply to a prepare").to_string())),
            Err(error) => Ok(Err(error)),
        }
    }

    async fn read_reply(
        &mut self,
        shape: ReplyShape,
        mut allowance: usize,
        mut frames: Option<&mut Vec<u8>>,
    ) -> Result<Result<ResultSet, ErrorReply>, Fault> {
        let mut reply = Reply::new(shape, self.capabilities);
        let mut result = ResultSet::default();
        let mut packet = Vec::new();
        loop {
            let head = timed(&self.unanswered, self.stream.read_head()).await?;
            allowance = allowance
                .checked_sub(HEAD + head.length)
                .ok_or_else(|| Party::Server.fault("a reply to the proxy is too long"))?;
            let mut frame = head.to_bytes().to_vec();
            self.stream.read_into(&mut frame, head.length).await?;
            let (_, step) = reply.advance(&frame).map_err(Party::Server.blame())?;
            frames
                .iter_mut()
                .for_each(|it| it.extend_from_slice(&frame));
            packet.extend_from_slice(&frame[HEAD..]);
            match step {
                Step::Done { ending, .. } => {
                    match ending {
                        Ending::Ok(status) => result.status = status.unwrap_or_default(),
                        Ending::Prepared { id, .. } => result.statement = Some(id),
                        Ending::Error { .. } => {}
                    }
                    return Ok(ErrorReply::parse(&packet).map_or(Ok(result), Err));
                }
                Step::ClientFile => return Err(Party::Server.fault("asked the proxy for a file")),
                _ if head.is_continued() => continue,
                _ if reply.rows() > result.rows.len() as u64 => {
                    result
                        .rows
                        .push(parse_row(&packet).map_err(Party::Server.blame())?);
                }
                _ if packet.starts_with(CATALOG) => {
                    let name = column_name(&packet).map_err(Party::Server.blame())?;
                    result.columns.push(name);
                    result
                        .types
                        .extend(packet.last_chunk().map(ColumnType::read));
                }
                _ => {}
            }
            packet.clear();
        }
    }

    /// Without this the server counts an aborted connection.
    pub async fn quit(&mut self) {
        self.stream.sequence = 0;
        let _ = self.stream.send_packet(Command::QUIT).await;
    }

    pub(super) async fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N], Error> {
        let row = self.query(sql).await??.pop();
        let row = row.and_then(|row| row.try_into().ok());
        Ok(row.ok_or(Malformed("answer about the server"))?)
    }

    pub(super) async fn read_packet(&mut self, limit: usize) -> Result<Vec<u8>, Fault> {
        timed(&self.unanswered, self.stream.read_packet(limit)).await
    }
}

/// The one place that decides which server this is. Whatever version MariaDB shows, it clears the
/// first capability bit.
fn dialect_of(greeting: &Greeting) -> Dialect {
    let shown = Dialect::of_server(&greeting.version);
    if shown.flavor() == Flavor::MariaDb || greeting.capabilities.contains(Capabilities::MYSQL) {
        return shown;
    }
    Dialect::of_release(Flavor::MariaDb, &String::from_utf8_lossy(&greeting.version))
}

/// A read that is dropped by a timeout leaves the clock running.
async fn timed<T>(unanswered: &Option<Unanswered>, read: impl Future<Output = T>) -> T {
    if let Some(since) = unanswered {
        since.lock().get_or_insert_with(Instant::now);
    }
    let read = read.await;
    if let Some(since) = unanswered {
        *since.lock() = None;
    }
    read
}

fn column_name(definition: &[u8]) -> Result<String, Malformed> {
    let mut cursor = Cursor::new(definition, "column definition");
    for _ in ["catalog", "schema", "table", "original table"] {
        cursor.string()?;
    }
    Ok(String::from_utf8_lossy(cursor.string()?).into())
}

fn parse_row(packet: &[u8]) -> Result<Vec<Option<String>>, Malformed> {
    let mut cursor = Cursor::new(packet, "row");
    let mut row = Vec::new();
    while !cursor.is_empty() {
        if cursor.rest().starts_with(&[0xFB]) {
            cursor.u8()?;
            row.push(None);
        } else {
            row.push(Some(String::from_utf8_lossy(cursor.string()?).into()));
        }
    }
    Ok(row)
}

pub(super) fn number(text: &str) -> Result<u64, Malformed> {
    text.parse()
        .map_err(|_| Malformed("number from the server"))
}
