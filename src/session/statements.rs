//! The binary prepared statements of one session, by id.

use bytes::Bytes;
use foldhash::HashMap;

use crate::admission::{Prepared, Refusal};
use crate::wire::{StatementId, Types};

/// The servers' ids stay below this, so those of the proxy's own statements start here.
const FIRST_OWN_ID: u32 = 1 << 31;
const MAX_OWN: u32 = 1024;

#[derive(Default)]
pub struct Statements {
    known: HashMap<StatementId, Entry>,
    /// What [`StatementId::LAST`] stands for; nothing after a prepare that failed.
    pub last: Option<StatementId>,
    /// Of the proxy's own statements. The server limits the others.
    weight: usize,
}

pub struct Entry {
    pub body: Body,
    pub parameters: u16,
    pub next: Next,
    weight: usize,
}

pub enum Body {
    Sql(Prepared),
    /// `SET query_priority`, which the proxy answers.
    Priority(Prepared),
    Wlm(Bytes),
}

/// What bears on a statement's next execute.
#[derive(Default)]
pub struct Next {
    /// The server holds chunks of a parameter.
    pub has_long_data: bool,
    /// A chunk was refused, so the execute must be too.
    pub spoiled: Option<Box<Refusal>>,
    pub unsent: Option<Unsent>,
}

/// The parameter types of a refused execute. The driver takes the server to have them.
pub enum Unsent {
    Kept(Types),
    /// The packet was cut off before their end.
    Lost,
}

fn is_own(id: StatementId) -> bool {
    id.0 >= FIRST_OWN_ID
}

impl Statements {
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

    pub fn get(&mut self, id: StatementId) -> Option<&mut Entry> {
        self.known.get_mut(&self.resolve(id))
    }

    pub fn insert(&mut self, id: StatementId, body: Body, parameters: u16, weight: usize) {
        let weight = if is_own(id) { weight } else { 0 };
        self.weight += weight;
        let entry = Entry {
            body,
            parameters,
            next: Next::default(),
            weight,
        };
        self.known.insert(id, entry);
    }

    pub fn remove(&mut self, id: StatementId) {
        let closed = self.known.remove(&self.resolve(id));
        self.weight -= closed.map_or(0, |entry| entry.weight);
    }
}

impl Next {
    /// Says whether the server had any.
    pub fn forget_long_data(&mut self) -> bool {
        self.spoiled = None;
        std::mem::take(&mut self.has_long_data)
    }
}
