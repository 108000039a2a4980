//! The binary prepared statements of one session. The proxy keeps each one's text, to judge it at
//! every execute.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::request::Request;
use crate::admission::{PreparedSql, Refusal};
use crate::pool::{Pin, Syntax};
use crate::wire::{Capabilities, Ending, Execute, StatementId, Status, Types};

/// The servers' ids stay below this, so those of the proxy's own statements start here.
const FIRST_OWN_ID: u32 = 1 << 31;
const MAX_OWN: u32 = 1024;

#[derive(Default)]
pub struct PreparedStatements {
    known: HashMap<StatementId, PreparedStatement>,
    /// What [`StatementId::LAST`] stands for; nothing after a prepare that failed.
    pub last: Option<StatementId>,
    /// Above every id that the client has been given. A session that moves meets the same ids again.
    next_id: u32,
    /// Of the proxy's own statements. The server limits the others.
    weight: usize,
}

pub struct PreparedStatement {
    pub body: Body,
    parameters: u16,
    weight: usize,
    /// The server holds chunks of a parameter.
    pub has_long_data: bool,
    /// A chunk was refused, so the next execute must be too.
    pub spoiled: Option<Box<Refusal>>,
    unsent: Option<UnsentTypes>,
    /// Its id on the session's present connection, if it has been prepared there.
    pub server_id: Option<StatementId>,
    pub has_cursor: bool,
    /// With sharing, the last that the client has sent.
    types: Option<Types>,
    /// `None` while it is the session's.
    pub syntax: Option<Arc<Syntax>>,
}

pub enum Body {
    Sql(PreparedSql),
    /// `SET query_priority`, which the proxy answers.
    Priority(PreparedSql),
    Wlm(Bytes),
}

/// The parameter types of a refused execute. The driver takes the server to have them.
enum UnsentTypes {
    Kept(Types),
    /// The packet was cut off before their end.
    Lost,
}

fn is_own(id: StatementId) -> bool {
    id.0 >= FIRST_OWN_ID
}

impl PreparedStatements {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn resolve(&self, id: StatementId) -> StatementId {
        self.last.filter(|_| id == StatementId::LAST).unwrap_or(id)
    }

    /// Whether the proxy, not the server, answers for this id.
    pub fn is_own(&self, id: StatementId) -> bool {
        is_own(self.resolve(id))
    }

    pub fn free_own_id(&self) -> Result<StatementId, Refusal> {
        let mut ids = (FIRST_OWN_ID..FIRST_OWN_ID + MAX_OWN).map(StatementId);
        let free = ids.find(|id| !self.known.contains_key(id));
        free.ok_or(Refusal::TooManyPrepared { limit: MAX_OWN })
    }

    pub fn get(&mut self, id: StatementId) -> Option<&mut PreparedStatement> {
        self.known.get_mut(&self.resolve(id))
    }

    pub fn next_id(&self) -> StatementId {
        StatementId(self.next_id)
    }

    /// `server_id` is `None` for a statement of the proxy's own.
    pub fn insert(
        &mut self,
        id: StatementId,
        server_id: Option<StatementId>,
        body: Body,
        parameters: u16,
        weight: usize,
    ) {
        let weight = if is_own(id) { weight } else { 0 };
        if !is_own(id) {
            self.next_id = (id.0 + 1) % FIRST_OWN_ID;
        }
        self.weight += weight;
        let statement = PreparedStatement {
            body,
            parameters,
            weight,
            has_long_data: false,
            spoiled: None,
            unsent: None,
            server_id,
            has_cursor: false,
            types: None,
            syntax: None,
        };
        self.known.insert(id, statement);
    }

    /// An execute has reached the server, if the query was one.
    pub fn note_executed(&mut self, id: Option<StatementId>, ending: Ending) {
        if let Some(statement) = id.and_then(|id| self.get(id)) {
            statement.has_long_data = false;
            statement.unsent = None;
            statement.has_cursor =
                matches!(ending, Ending::Ok(Some(it)) if it.contains(Status::CURSOR_EXISTS));
        }
    }

    /// What of theirs only the present connection has.
    pub fn pin(&self) -> Option<Pin> {
        self.known.values().find_map(|it| {
            (it.has_cursor.then_some(Pin::Cursor)).or(it.has_long_data.then_some(Pin::LongData))
        })
    }

    /// The session leaves its connection. Returns the ids that they had there.
    pub fn leave_connection(&mut self) -> impl Iterator<Item = StatementId> {
        self.known.values_mut().filter_map(|it| it.server_id.take())
    }

    /// Those that were prepared under the session's present database, mode and character set.
    pub fn of_present_syntax(&mut self) -> impl Iterator<Item = &mut PreparedStatement> {
        self.known
            .values_mut()
            .filter(|it| it.syntax.is_none() && matches!(it.body, Body::Sql(_)))
    }

    pub fn remove(&mut self, id: StatementId) {
        let closed = self.known.remove(&self.resolve(id));
        self.weight -= closed.map_or(0, |statement| statement.weight);
    }
}

impl PreparedStatement {
    /// Gives `execute` the types of a refused one, if it has none. Without them the server would
    /// read the values by older types, and store wrong values.
    pub fn complete(
        &self,
        execute: &mut Request,
        capabilities: Capabilities,
    ) -> Result<(), Box<Refusal>> {
        if let Some(refusal) = &self.spoiled {
            return Err(refusal.clone());
        }
        let Some(unsent) = &self.unsent else {
            return Ok(());
        };
        let amended = match (
            unsent,
            Execute::parse(execute.payload(), self.parameters, capabilities),
        ) {
            (_, Ok(parsed)) if parsed.has_types() => return Ok(()),
            (UnsentTypes::Kept(types), Ok(parsed)) => {
                execute.amended(parsed.length_with(types), |out| parsed.put_with(types, out))
            }
            _ => None,
        };
        *execute = amended.ok_or_else(|| Box::new(Refusal::TypesLost))?;
        Ok(())
    }

    /// The types of a refused execute must reach the next one.
    pub fn keep_types(&mut self, refused: &Request, capabilities: Capabilities) {
        if self.parameters == 0 {
            return;
        }
        match Execute::parse(refused.payload(), self.parameters, capabilities)
            .and_then(Execute::types)
        {
            Ok(Some(types)) => self.unsent = Some(UnsentTypes::Kept(types)),
            Ok(None) => {}
            Err(_) => self.unsent = Some(UnsentTypes::Lost),
        }
    }

    /// For each execute of a session that can move.
    pub fn note_types(&mut self, execute: &Request, capabilities: Capabilities) {
        if self.parameters > 0
            && let Ok(Some(types)) =
                Execute::parse(execute.payload(), self.parameters, capabilities)
                    .and_then(Execute::types)
        {
            self.types = Some(types);
        }
    }

    /// It has been prepared again, on a connection that knows nothing of its types.
    pub fn note_prepared(&mut self, server_id: StatementId) {
        self.server_id = Some(server_id);
        if self.unsent.is_none() {
            self.unsent = self.types.clone().map(UnsentTypes::Kept);
        }
    }

    pub fn reset(&mut self) {
        self.forget_long_data();
        self.has_cursor = false;
    }

    /// Says whether the server had any.
    pub fn forget_long_data(&mut self) -> bool {
        self.spoiled = None;
        std::mem::take(&mut self.has_long_data)
    }
}
