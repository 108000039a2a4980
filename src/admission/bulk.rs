//! What makes a packet too much to handle on a thread that serves other sessions.

use super::Subject;
use crate::sql::{Effect, Shape};

/// About what the proxy keeps for each statement of a packet, apart from its text.
pub(super) const PER_STATEMENT: usize = 512;
/// In bytes to be read: about a millisecond's work. Handing a thread's sessions over takes 0.1 ms.
pub(super) const BULKY: usize = 256 << 10;

/// Bulky work is done while another thread serves this one's sessions.
pub fn without_stalling<T>(effort: usize, work: impl FnOnce() -> T) -> T {
    if effort > BULKY {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// Of judging these. It is not the packet's size: a short `EXECUTE` can stand for a long text.
pub fn effort(subjects: &[Subject]) -> usize {
    let each = |subject: &Subject| subject.sql.len() + PER_STATEMENT;
    subjects.iter().map(each).sum()
}

/// Of looking up a pattern that turns out to be new, and so is parsed unless it is very long.
pub(super) fn effort_if_new(pattern: &[u8]) -> usize {
    2048 + 32 * pattern.len().min(Shape::MAX_PARSED)
}

/// The bytes that these take beside the text that they share with their packet.
pub fn weight(subjects: &[Subject]) -> usize {
    let each = |subject: &Subject| copied(&subject.effect) + PER_STATEMENT;
    subjects.iter().map(each).sum()
}

/// The bytes of text in an effect.
pub(super) fn copied(effect: &Effect) -> usize {
    match effect {
        Effect::Prepare { name, sql } => name.len() + sql.as_ref().map_or(0, Vec::len),
        Effect::Use(name)
        | Effect::DropDatabase(name)
        | Effect::Execute { name }
        | Effect::Deallocate { name } => name.len(),
        _ => 0,
    }
}
