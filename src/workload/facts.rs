//! What selectors and rules may know of one statement.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::{Client, Pattern};
use crate::sql::{self, Batch, Dialect, Priority};

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub client: &'a Arc<Client>,
    /// Also knows the current database.
    pub pattern: &'a Pattern,
    /// The text that the pattern was made from, with its leading comments.
    pub sql: &'a [u8],
    pub dialect: Dialect,
    /// What the client asked for.
    pub priority: Priority,
    pub progress: Progress,
}

/// How far a statement has come. `None` is a figure that is not known yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub queued: Option<Duration>,
    pub executing: Option<Duration>,
    /// Since arrival.
    pub submitted: Option<Duration>,
    pub peak_memory: Option<u64>,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// Of its present wait for a lock.
    pub lock_wait: Option<Duration>,
    pub session: SessionFigures,
}

/// How a session stands. `None` is a figure that is not known, or does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SessionFigures {
    pub idle: Option<Duration>,
    pub transaction: Option<Duration>,
    /// How long its longest waiter has waited for it.
    pub blocking: Option<Duration>,
    /// The sessions that wait for it, or for one that does.
    pub blocked: Option<u32>,
}

impl<'a> Facts<'a> {
    /// The tags of the connection, then those of the statement's sqlcommenter comments.
    pub fn tags(&self) -> impl Iterator<Item = Cow<'a, str>> {
        let own = self.client.tags.iter().map(|tag| Cow::from(tag.as_str()));
        own.chain(sql::tags(self.sql, self.dialect).map(Cow::from))
    }

    /// The whole pattern. The table keeps only the start of a long one, so that one is made again
    /// from the statement: padding must not hide anything from a rule.
    pub fn pattern_text(&self) -> Cow<'a, [u8]> {
        if self.pattern.is_cut() {
            let mut batch = Batch::default();
            batch.scan(self.sql, self.dialect);
            let mut statements = batch.statements().iter();
            if let Some(statement) = statements.find(|it| it.hash == self.pattern.hash()) {
                return batch.pattern(statement).to_vec().into();
            }
        }
        self.pattern.bytes().into()
    }
}
