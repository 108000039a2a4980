//! What the server's status flags say of a session's `sql_mode`, and when that can be believed.
//!
//! The server sets the flags whenever the mode is assigned. When a routine, a trigger or a
//! compound statement that assigned it ends, the server restores the mode and not the flags.

use super::{Change, Dialect, Effect, Shape};

/// Keeps a session's [`Dialect`] in step with the flags. For each packet, tell it the flags of
/// every reply and the statements that started, in order, and then [`settle`](Self::settle).
#[derive(Default)]
pub struct ModeFlags {
    /// `NO_BACKSLASH_ESCAPES` and `ANSI_QUOTES`, as last reported; `None` before the first report.
    last: Option<[bool; 2]>,
    /// Which of them have changed since the last settling.
    changed: [bool; 2],
    /// The last statement assigned the session's mode, so the flags are true.
    follows_assignment: bool,
    /// SQL that the proxy does not see has run: `init_connect`, or text built on the server.
    follows_unseen_sql: bool,
}

impl ModeFlags {
    /// The first report, which ends a login or a reset, is true.
    pub fn see(&mut self, dialect: &mut Dialect, no_backslash_escapes: bool, ansi_quotes: bool) {
        let flags = [no_backslash_escapes, ansi_quotes];
        match self.last.replace(flags) {
            Some(last) if last == flags => {}
            Some(last) => self.changed = [0, 1].map(|i| self.changed[i] || last[i] != flags[i]),
            None => {
                dialect.believe(flags);
                self.follows_unseen_sql = true;
            }
        }
    }

    /// For each statement that was started.
    pub fn start(&mut self, shape: &Shape) {
        self.follows_assignment = false;
        self.follows_unseen_sql |= shape.is_program && !shape.is_routine;
    }

    /// For each statement that succeeded.
    pub fn follow(&mut self, effect: &Effect) {
        if let Effect::Set(change) = effect {
            let modes = [change.no_backslash_escapes, change.ansi_quotes];
            self.follows_assignment = modes != [Change::Keep; 2];
            self.follows_unseen_sql &= modes.contains(&Change::Keep);
        }
    }

    /// `is_current` is false after an error, which carries no flags.
    pub fn settle(&mut self, dialect: &mut Dialect, is_current: bool) {
        let Some(flags) = self.last else { return };
        if std::mem::take(&mut self.follows_assignment) && is_current {
            dialect.believe(flags);
        } else if self.follows_unseen_sql {
            dialect.suspect(flags, self.changed);
        }
        self.follows_unseen_sql &= !is_current;
        self.changed = [false; 2];
    }
}
