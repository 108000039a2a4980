//! Statements that load nothing. They take none of an adaptive limit, and count in every other.

use std::time::Instant;

use super::{Scheduler, StatementState, Ticket, Woken};

impl<T> Scheduler<T> {
    /// For a running statement. One that wakes goes on, and may leave its group past its limit.
    pub fn set_asleep(
        &mut self,
        now: Instant,
        ticket: Ticket,
        is_asleep: bool,
        out: &mut Woken<T>,
    ) {
        self.advance(now, out);
        let Some(statement) = self.statement(ticket) else {
            return;
        };
        let instance = statement.instance;
        let is_running = matches!(statement.state, StatementState::Running { .. });
        if is_running && statement.is_asleep != is_asleep {
            self.mark_asleep(ticket.index, is_asleep);
            self.refresh(instance);
            self.dispatch(out);
        }
    }

    /// Starts a waiter as asleep, if only adaptive limits hold it back. Says whether it has.
    pub fn start_asleep(&mut self, now: Instant, ticket: Ticket, out: &mut Woken<T>) -> bool {
        self.advance(now, out);
        let has_room = |index: usize| self.instances[index].has_room_to_sleep(self.now);
        let may_start = self
            .waiting(ticket)
            .is_some_and(|it| self.path(it.instance).all(has_room));
        if may_start {
            self.mark_asleep(ticket.index, true);
            self.start(ticket.index, None, out);
        }
        may_start
    }

    /// Returns how it was. The caller refreshes its instance.
    #[inline]
    pub(super) fn mark_asleep(&mut self, index: usize, is_asleep: bool) -> bool {
        let statement = &mut self.statements[index];
        let was_asleep = std::mem::replace(&mut statement.is_asleep, is_asleep);
        if was_asleep != is_asleep {
            let instance = statement.instance;
            self.climb(instance, None, |it| {
                it.asleep = it.asleep + u32::from(is_asleep) - u32::from(was_asleep);
            });
        }
        was_asleep
    }
}
