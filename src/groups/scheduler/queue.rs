//! Who goes next. One structure serves a parent's ready children and a leaf's waiting statements,
//! under all four policies: the policy only decides what a contender's [`Rank`] is.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use super::lottery::Lottery;

/// The lowest goes first. The fields count in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// A statement whose session holds locks.
    pub is_ahead: Reverse<bool>,
    /// Minus the priority.
    pub urgency: i32,
    pub late: Lateness,
    pub at_soft_limit: bool,
    pub load: Load,
    /// False for a statement that has been put ahead of its equals.
    pub keeps_turn: bool,
    /// When it joined the queue, or when its statement arrived.
    pub turn: u64,
}

/// For a statement whose client would leave before its end, the number of its arrival.
pub(super) type Lateness = Option<Reverse<u64>>;

/// `running / weight`, compared exactly.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub running: u32,
    pub weight: u32,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            running: 0,
            weight: 1,
        }
    }
}

impl Ord for Load {
    fn cmp(&self, other: &Self) -> Ordering {
        (u64::from(self.running) * u64::from(other.weight))
            .cmp(&(u64::from(other.running) * u64::from(self.weight)))
    }
}

impl PartialOrd for Load {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Load {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Load {}

/// What a contender keeps in order to leave its queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub rank: Rank,
    entry: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    ordered: BTreeSet<(Rank, usize)>,
    /// Those below their soft limit, then the others.
    lotteries: Option<Box<[Lottery; 2]>>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.lotteries().all(Lottery::is_empty)
    }

    /// With `tickets`, the contender enters a lottery instead of standing in order, unless it is late.
    pub fn join(&mut self, contender: usize, rank: Rank, tickets: Option<u32>) -> Position {
        let tickets = tickets.filter(|_| rank.late.is_none());
        let entry = tickets.map(|tickets| self.lottery(rank).enter(contender, tickets));
        if entry.is_none() {
            self.ordered.insert((rank, contender));
        }
        Position { rank, entry }
    }

    pub fn leave(&mut self, contender: usize, position: Position) {
        match position.entry {
            Some(entry) => self.lottery(position.rank).withdraw(entry),
            None => drop(self.ordered.remove(&(position.rank, contender))),
        }
    }

    pub fn best(&self) -> Option<Rank> {
        self.ordered.first().map(|(rank, _)| *rank)
    }

    /// The next to go, who stays in the queue.
    pub fn pick(&self, random: &mut fastrand::Rng) -> Option<usize> {
        match self.ordered.first() {
            Some((rank, contender)) if rank.late.is_none() => Some(*contender),
            late => (self.lotteries().find_map(|lottery| lottery.draw(random)))
                .or(late.map(|(_, contender)| *contender)),
        }
    }

    /// That of the next to go.
    pub fn lateness(&self) -> Lateness {
        let late = self.best()?.late;
        late.filter(|_| self.lotteries().all(Lottery::is_empty))
    }

    fn lotteries(&self) -> impl Iterator<Item = &Lottery> {
        self.lotteries.iter().flat_map(|both| both.iter())
    }

    fn lottery(&mut self, rank: Rank) -> &mut Lottery {
        &mut self.lotteries.get_or_insert_default()[usize::from(rank.at_soft_limit)]
    }
}
