//! What a statement leaves for the next one to read: `ROW_COUNT()`, `FOUND_ROWS()` and the warnings.
//! No command puts these back, and any question destroys them, so the proxy keeps them itself.

use crate::backend::ServerConnection;
use crate::net::Fault;
use crate::sql::{Class, Flavor, Kind, SessionUse, Shape};
use crate::wire::frame::{HEAD, Head};
use crate::wire::{Command, Status, change_status};

const COUNTS: &str = "SELECT CAST(ROW_COUNT() AS BINARY), CAST(FOUND_ROWS() AS BINARY) LIMIT 1";
/// A parked session keeps no longer a list.
const MOST_WARNING_BYTES: usize = 64 << 10;

/// Where the true value is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recall<T> {
    #[default]
    OnServer,
    Saved(T),
    Lost,
}

#[derive(Default)]
pub struct Leftovers {
    pub row_count: Recall<i64>,
    pub found_rows: Recall<i64>,
    /// `None` if there are none. What is saved is the reply to `SHOW WARNINGS`.
    warnings: Option<Recall<Box<[u8]>>>,
    /// It has left a connection on which it may have drawn from a sequence.
    pub has_lost_sequences: bool,
}

impl Leftovers {
    /// For each statement that was started. An error counts among `has_warnings`, which is not known
    /// of any but the last statement of a packet.
    #[inline]
    pub fn follow(
        &mut self,
        shape: &Shape,
        has_failed: bool,
        has_warnings: Option<bool>,
        had_inner_rows: bool,
        flavor: Flavor,
    ) {
        self.row_count = Recall::OnServer;
        if is_diagnostic(shape) && !has_failed {
            return;
        }
        if self.found_rows != Recall::OnServer {
            self.found_rows = match shape.kind {
                // Only its results show that a procedure has run a SELECT.
                _ if shape.is_program && !had_inner_rows => Recall::Lost,
                _ if finds_rows(shape, flavor) && !has_failed => Recall::OnServer,
                _ if shape.tables.is_empty() && !shape.is_program => self.found_rows,
                _ => Recall::Lost,
            };
        }
        match has_warnings {
            Some(false) if self.warnings.is_none() || keeps_warnings(shape, flavor) => {}
            // Only the server knows whether stored code has used a table.
            Some(false)
                if flavor == Flavor::MariaDb
                    && shape.tables.is_empty()
                    && shape.kind != Kind::Show =>
            {
                if !self.has_warnings_on_server() {
                    self.warnings = Some(Recall::Lost);
                }
            }
            Some(false) => self.warnings = None,
            None if !self.has_warnings_on_server() && keeps_warnings(shape, flavor) => {
                self.warnings = Some(Recall::Lost);
            }
            _ => self.warnings = Some(Recall::OnServer),
        }
    }

    /// What a packet reads of that which earlier packets have left. Each statement comes with its ordinal.
    pub fn read_by<'a>(
        statements: impl Iterator<Item = (usize, &'a Shape)>,
        flavor: Flavor,
    ) -> SessionUse {
        let [mut read, mut renewed, mut renewing] = [SessionUse::empty(); 3];
        let mut present = 0;
        for (ordinal, shape) in statements {
            if std::mem::replace(&mut present, ordinal) != ordinal {
                renewed = renewing | SessionUse::ROW_COUNT;
            }
            read |= shape.session - renewed;
            if !is_diagnostic(shape) && finds_rows(shape, flavor) {
                renewing |= SessionUse::FOUND_ROWS;
            }
            if !is_diagnostic(shape) && !keeps_warnings(shape, flavor) {
                renewing |= SessionUse::WARNINGS;
            }
        }
        read
    }

    /// For a command that is no statement, and that the server has answered.
    pub fn follow_command(&mut self, has_warnings: bool) {
        self.row_count = Recall::OnServer;
        if has_warnings {
            self.warnings = Some(Recall::OnServer);
        }
    }

    /// For a statement that the server has prepared.
    pub fn follow_prepare(&mut self, shape: &Shape, flavor: Flavor) {
        if !keeps_warnings(shape, flavor) {
            self.warnings = Some(Recall::OnServer);
        }
    }

    /// Whether the connection has the true warnings.
    pub fn has_warnings_on_server(&self) -> bool {
        matches!(self.warnings, None | Some(Recall::OnServer))
    }

    /// The reply to `SHOW WARNINGS` or to `SHOW ERRORS`, if the warnings were saved.
    pub fn saved_warnings(&self, only_errors: bool, status: Status) -> Option<Vec<u8>> {
        let Some(Recall::Saved(frames)) = &self.warnings else {
            return None;
        };
        let (mut reply, mut rest, mut last, mut sequence) = (Vec::new(), &frames[..], 0, 0u8);
        while let Some(head) = Head::parse(rest) {
            let frame = rest.split_off(..HEAD + head.length)?;
            let is_of = |level: &[u8]| frame[HEAD..].starts_with(level);
            if !(only_errors && (is_of(b"\x07Warning") || is_of(b"\x04Note"))) {
                (last, sequence) = (reply.len(), sequence.wrapping_add(1));
                reply.extend_from_slice(frame);
                reply[last + HEAD - 1] = sequence;
            }
        }
        change_status(reply.get_mut(last + HEAD..)?, |_| status);
        Some(reply)
    }

    /// Takes from the connection what is still there, and gives the server's status if it had to ask.
    pub async fn save(
        &mut self,
        connection: &mut ServerConnection,
    ) -> Result<Option<Status>, Fault> {
        // On MySQL the one question destroys what the other asks for.
        let has_warnings = self.warnings == Some(Recall::OnServer);
        if has_warnings && connection.flavor() == Flavor::MySql {
            self.save_warnings(connection).await?;
            self.row_count.lose();
        } else if self.row_count != Recall::OnServer
            && self.found_rows != Recall::OnServer
            && !has_warnings
        {
            return Ok(None);
        }
        // MySQL warns that one of the functions is deprecated, and forgets that at any next statement.
        let queries = &[COUNTS, "DO 0"][..1 + usize::from(connection.flavor() == Flavor::MySql)];
        let capabilities = connection.capabilities;
        connection
            .send_commands(queries.iter().map(|it| Command::query(it, capabilities)))
            .await?;
        let answer = connection.next_reply().await?.ok();
        for _ in 1..queries.len() {
            let _ = connection.next_reply().await?;
        }
        let row = answer.as_ref().and_then(|it| it.rows.first());
        for (index, count) in [&mut self.row_count, &mut self.found_rows]
            .into_iter()
            .enumerate()
        {
            if *count == Recall::OnServer {
                let value = row.and_then(|row| row.get(index)?.as_ref()?.parse().ok());
                *count = value.map_or(Recall::Lost, Recall::Saved);
            }
        }
        if self.warnings == Some(Recall::OnServer) {
            self.save_warnings(connection).await?;
            Self::clear_warnings(connection).await?;
        }
        Ok(answer.map(|it| it.status))
    }

    async fn save_warnings(&mut self, connection: &mut ServerConnection) -> Result<(), Fault> {
        let mut frames = Vec::new();
        let query = Command::query("SHOW WARNINGS", connection.capabilities);
        connection.send_commands([query]).await?;
        self.warnings = match connection.record_reply(&mut frames).await? {
            Ok(result) if result.rows.is_empty() => None,
            Ok(_) if frames.len() <= MOST_WARNING_BYTES => Some(Recall::Saved(frames.into())),
            _ => Some(Recall::Lost),
        };
        Ok(())
    }

    /// So that nobody finds there the warnings of a statement that is not theirs.
    pub async fn clear_warnings(connection: &mut ServerConnection) -> Result<(), Fault> {
        let uses_a_table = "SELECT 1 FROM information_schema.ENGINES LIMIT 1";
        connection.query(uses_a_table).await.map(drop)
    }

    /// The connection has gone, with whatever was still on it.
    pub fn lose(&mut self) {
        self.row_count.lose();
        self.found_rows.lose();
        self.warnings.iter_mut().for_each(Recall::lose);
    }
}

/// Such a statement leaves all but `ROW_COUNT()` as it is.
fn is_diagnostic(shape: &Shape) -> bool {
    shape.session.contains(SessionUse::WARNINGS)
        && shape.class == Class::Control
        && !shape.session.contains(SessionUse::SET)
}

/// To MySQL a `DO` is a `SELECT`.
fn finds_rows(shape: &Shape, flavor: Flavor) -> bool {
    matches!(shape.kind, Kind::Select | Kind::Show | Kind::Call)
        || (flavor == Flavor::MySql && shape.read_only)
}

/// MariaDB keeps them until a statement uses a table, or has warnings of its own.
fn keeps_warnings(shape: &Shape, flavor: Flavor) -> bool {
    let uses_no_table = shape.tables.is_empty() && (shape.class != Class::Work || shape.read_only);
    flavor == Flavor::MariaDb && uses_no_table && shape.kind != Kind::Show
}

impl<T> Recall<T> {
    fn lose(&mut self) {
        if matches!(self, Self::OnServer) {
            *self = Self::Lost;
        }
    }
}
