//! A client that sends and receives exact packets. It shares no code with the proxy's own reading
//! of the protocol, so that the two cannot agree on a mistake.

mod login;
mod packet;
mod tls;

use std::io;
use std::net::SocketAddr;

pub use login::{Greeting, Login};
pub use mysql_common::constants::{
    CapabilityFlags as Caps, Command, MariadbCapabilities as Extended, StatusFlags as Status,
};
pub use packet::{Packet, frames, length_encoded};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::within;

/// A frame of this length is followed by another.
pub const FULL_FRAME: usize = 0xFF_FFFF;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Dropping it closes the socket without a word, as a client that vanishes does.
pub struct Raw {
    stream: BufReader<Box<dyn Stream>>,
    /// What both ends agreed on.
    pub capabilities: Caps,
    pub extended: Extended,
    pub greeting: Greeting,
    /// The one that the other end presented, in DER.
    pub certificate: Option<Vec<u8>>,
    /// Once set, it gathers every reply, with prepared statements' ids zeroed.
    pub transcript: Option<Vec<Packet>>,
    /// The sequence id after that of the last frame sent or received.
    sequence: u8,
}

impl Raw {
    /// Connects and reads the greeting, or the error that came in its place.
    pub async fn dial(address: SocketAddr) -> Result<Self, Packet> {
        Self::greeted(TcpStream::connect(address).await.unwrap()).await
    }

    /// The same on a socket that the test has bound or written to itself.
    pub async fn greeted(socket: TcpStream) -> Result<Self, Packet> {
        socket.set_nodelay(true).unwrap();
        let mut raw = Self {
            stream: BufReader::new(Box::new(socket)),
            capabilities: Caps::empty(),
            extended: Extended::empty(),
            greeting: Greeting::default(),
            certificate: None,
            transcript: None,
            sequence: 0,
        };
        let first = raw.receive().await;
        if first.is_error() {
            return Err(first);
        }
        raw.greeting = Greeting::parse(&first);
        Ok(raw)
    }

    pub fn id(&self) -> u32 {
        self.greeting.id
    }

    /// Writes bytes as they are, in one write.
    pub async fn write(&mut self, bytes: &[u8]) {
        self.try_write(bytes).await.unwrap();
    }

    pub async fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        within("a write", self.stream.write_all(bytes)).await?;
        self.stream.flush().await
    }

    /// Closes the sending half only.
    pub async fn shut_down(&mut self) {
        self.stream.shutdown().await.unwrap();
    }

    /// Sends the next packet of the exchange that is under way.
    pub async fn send(&mut self, payload: &[u8]) {
        let bytes = frames(self.sequence, payload);
        self.sequence = self
            .sequence
            .wrapping_add(1 + (payload.len() / FULL_FRAME) as u8);
        self.write(&bytes).await;
    }

    /// Begins a new exchange.
    pub async fn send_command(&mut self, payload: &[u8]) {
        self.sequence = 0;
        self.send(payload).await;
    }

    pub async fn send_query(&mut self, sql: impl AsRef<[u8]>) {
        self.send_command(&self.query_payload(sql)).await;
    }

    /// The next packet with its frames joined, or `None` if the connection ends first.
    pub async fn try_receive(&mut self) -> Option<Packet> {
        let mut packet = Packet::default();
        loop {
            let header = within("a packet", self.stream.read_u32_le()).await.ok()?;
            let (length, sequence) = (header as usize & FULL_FRAME, (header >> 24) as u8);
            let start = packet.payload.len();
            if start == 0 {
                packet.sequence = sequence;
            } else {
                assert_eq!(sequence, self.sequence, "frames out of order");
            }
            self.sequence = sequence.wrapping_add(1);
            packet.payload.resize(start + length, 0);
            let body = self.stream.read_exact(&mut packet.payload[start..]);
            within("the rest of a packet", body).await.ok()?;
            if length < FULL_FRAME {
                return Some(packet);
            }
        }
    }

    pub async fn receive(&mut self) -> Packet {
        self.try_receive().await.expect("the connection was closed")
    }

    /// Every packet up to the end of the connection.
    pub async fn until_closed(&mut self) -> Vec<Packet> {
        let mut packets = Vec::new();
        while let Some(packet) = self.try_receive().await {
            packets.push(packet);
        }
        packets
    }

    pub fn query_payload(&self, sql: impl AsRef<[u8]>) -> Vec<u8> {
        let attributes = self.capabilities.contains(Caps::CLIENT_QUERY_ATTRIBUTES);
        let no_attributes: &[u8] = if attributes { &[0, 1] } else { &[] };
        [&[Command::COM_QUERY as u8], no_attributes, sql.as_ref()].concat()
    }

    /// A COM_STMT_EXECUTE whose parameters are strings. `None` is one sent as long data.
    pub fn execute_payload(&self, id: u32, cursor: bool, parameters: &[Option<&[u8]>]) -> Vec<u8> {
        let attributes = self.capabilities.contains(Caps::CLIENT_QUERY_ATTRIBUTES);
        let mut payload = vec![Command::COM_STMT_EXECUTE as u8];
        payload.extend(id.to_le_bytes());
        payload.extend([cursor.into(), 1, 0, 0, 0]);
        if parameters.is_empty() {
            return payload;
        }
        payload.extend(attributes.then_some(parameters.len() as u8));
        payload.extend(vec![0; parameters.len().div_ceil(8)]);
        payload.push(1);
        for parameter in parameters {
            // The type is STRING or BLOB, and the name is empty.
            payload.extend([if parameter.is_some() { 0xFE } else { 0xFC }, 0]);
            payload.extend(attributes.then_some(0));
        }
        payload.extend(
            parameters
                .iter()
                .flatten()
                .flat_map(|value| length_encoded(value)),
        );
        payload
    }

    /// Sends a command and returns its whole reply.
    pub async fn command(&mut self, payload: &[u8]) -> Vec<Packet> {
        self.send_command(payload).await;
        let expected = self.sequence;
        let reply = self.reply_to(payload[0]).await;
        if let Some(first) = reply.first() {
            assert_eq!(first.sequence, expected, "out of order: {first:?}");
        }
        reply
    }

    pub async fn query(&mut self, sql: impl AsRef<[u8]>) -> Vec<Packet> {
        self.command(&self.query_payload(sql)).await
    }

    /// The first cell of a query's last row.
    pub async fn value(&mut self, sql: impl AsRef<[u8]>) -> String {
        let reply = self.query(sql).await;
        let [.., row, _end] = &reply[..] else {
            panic!("no rows: {reply:?}")
        };
        row.first_cell()
    }

    /// Prepares a statement and returns its id.
    pub async fn prepare(&mut self, sql: &str) -> u32 {
        let payload = [&[Command::COM_STMT_PREPARE as u8], sql.as_bytes()].concat();
        self.command(&payload).await[0].statement_id()
    }

    /// The reply to a query or an execute that was sent earlier.
    pub async fn reply(&mut self) -> Vec<Packet> {
        self.reply_to(Command::COM_QUERY as u8).await
    }

    /// Reads a reply of the shape that `command` has. A request for a file ends it.
    pub async fn reply_to(&mut self, command: u8) -> Vec<Packet> {
        let is = |commands: &[Command]| commands.iter().any(|&known| known as u8 == command);
        let mut reply = Vec::new();
        if is(&[
            Command::COM_QUERY,
            Command::COM_STMT_EXECUTE,
            Command::COM_PROCESS_INFO,
            Command::COM_STMT_BULK_EXECUTE,
        ]) {
            while self.read_result(&mut reply).await {}
        } else if is(&[Command::COM_STMT_FETCH, Command::COM_FIELD_LIST]) {
            self.read_rows(&mut reply).await;
        } else if is(&[Command::COM_STMT_PREPARE]) {
            let first = self.read(&mut reply).await.clone();
            if first.is_ok() {
                for offset in [7, 5] {
                    let count = first.u16_at(offset);
                    let eof = count > 0 && !self.deprecates_eof();
                    for _ in 0..count + u16::from(eof) {
                        self.read(&mut reply).await;
                    }
                }
            }
        } else if !is(&[Command::COM_STMT_CLOSE, Command::COM_STMT_SEND_LONG_DATA]) {
            self.read(&mut reply).await;
        }
        if let Some(transcript) = &mut self.transcript {
            let start = transcript.len();
            transcript.extend_from_slice(&reply);
            if is(&[Command::COM_STMT_PREPARE]) && reply[0].is_ok() {
                transcript[start].payload[1..5].fill(0);
            }
        }
        reply
    }

    /// Reads one result, and says whether another follows.
    async fn read_result(&mut self, reply: &mut Vec<Packet>) -> bool {
        let first = self.read(reply).await;
        if first.is_progress() {
            return true;
        }
        if !first.is_ok() && !first.is_error() && !first.asks_for_file() {
            let cached = self
                .extended
                .contains(Extended::MARIADB_CLIENT_CACHE_METADATA)
                && first.payload.ends_with(&[0]);
            for _ in 0..if cached { 0 } else { first.column_count() } {
                self.read(reply).await;
            }
            let mut flags = Status::empty();
            if !self.deprecates_eof() {
                flags = self.read(reply).await.status();
            }
            if !flags.contains(Status::SERVER_STATUS_CURSOR_EXISTS) {
                self.read_rows(reply).await;
            }
            // MySQL's EOF after a procedure's OUT parameters does not say that an OK follows.
            if flags.contains(Status::SERVER_PS_OUT_PARAMS) {
                return !reply.last().unwrap().is_error();
            }
        }
        reply
            .last()
            .unwrap()
            .status()
            .contains(Status::SERVER_MORE_RESULTS_EXISTS)
    }

    async fn read_rows(&mut self, reply: &mut Vec<Packet>) {
        while !self.read(reply).await.ends_rows() {}
    }

    async fn read<'a>(&mut self, reply: &'a mut Vec<Packet>) -> &'a Packet {
        let expected = self.sequence;
        let packet = self.receive().await;
        assert!(
            reply.is_empty() || packet.sequence == expected,
            "out of order: {packet:?}"
        );
        reply.push(packet);
        reply.last().unwrap()
    }

    fn deprecates_eof(&self) -> bool {
        self.capabilities.contains(Caps::CLIENT_DEPRECATE_EOF)
    }
}
