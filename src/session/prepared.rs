//! The binary prepared statements of one session. The proxy keeps each one's text, to judge it at
//! every execute.

use bytes::Bytes;
use foldhash::HashMap;

use super::request::Request;
use crate::admission::{PreparedSql, Refusal};
use crate::wire::{Capabilities, Execute, StatementId, Types};

/// The servers' ids stay below this, so those of the proxy's own statements start here.
const FIRST_OWN_ID: u32 = 1 << 31;
const MAX_OWN: u32 = 1024;

#[derive(Default)]
pub struct PreparedStatements {
    known: HashMap<StatementId, PreparedStatement>,
    /// What [`StatementId::LAST`] stands for; nothing after a prepare that failed.
    pub last: Option<StatementId>,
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

    pub fn insert(&mut self, id: StatementId, body: Body, parameters: u16, weight: usize) {
        let weight = if is_own(id) { weight } else { 0 };
        self.weight += weight;
        let statement = PreparedStatement {
            body,
            parameters,
            weight,
            has_long_data: false,
            spoiled: None,
            unsent: None,
        };
        self.known.insert(id, statement);
    }

    /// An execute has reached the server, if the query was one.
    pub fn note_executed(&mut self, id: Option<StatementId>) {
        if let Some(statement) = id.and_then(|id| self.get(id)) {
            statement.has_long_data = false;
            statement.unsent = None;
        }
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

    /// Says whether the server had any.
    pub fn forget_long_data(&mut self) -> bool {
        self.spoiled = None;
        std::mem::take(&mut self.has_long_data)
    }
}
