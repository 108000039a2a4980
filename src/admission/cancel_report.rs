//! What a client is told of a query that the proxy set out to cancel.
//!
//! The servers answer an interrupted SLEEP or BENCHMARK with a row, and go on to the packet's next
//! statement. So a cancelled read always ends in an error, even one that may write if it calls
//! those; a write that the server reports as done is reported as done; and the error of a
//! packet of several says what ran.

use std::time::Instant;

use opensrv_mysql::ErrorKind;

use super::lifecycle::{Safety, Stopped};
use super::statement::ParsedStatement;
use crate::sql::Class;
use crate::wire::Ending;

/// ER_QUERY_INTERRUPTED and ER_FILSORT_ABORT.
const INTERRUPTED: [u16; 2] = [1317, 1028];

/// Where one statement of a packet ended.
#[derive(Clone, Copy)]
pub struct Mark {
    pub at: Instant,
    /// Of the whole reply so far.
    pub rows: u64,
}

/// An error that the reply must end in.
pub struct CancelReport {
    pub code: ErrorKind,
    pub message: String,
    pub place: ReportPlace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportPlace {
    /// In place of the last result's end.
    Instead,
    /// Behind the last result, which stands.
    Behind,
}

impl CancelReport {
    /// For a query whose end will never be known.
    pub fn given_up(stopped: &Stopped) -> Self {
        Self::new(stopped, "", "", ReportPlace::Instead)
    }

    /// `None` if the server's reply is true as it stands. `marks` has the end of each statement
    /// but the last that started.
    pub(super) fn of(
        stopped: &Stopped,
        statements: &[ParsedStatement],
        marks: &[Mark],
        ending: Ending,
        in_transaction: bool,
    ) -> Option<Self> {
        let last = marks.len();
        let was_hit = |ordinal: usize| {
            let ended_after = |kill| marks.get(ordinal).is_none_or(|mark| mark.at >= kill);
            ordinal <= last && stopped.first_kill.is_some_and(ended_after)
        };
        let is_slow_read =
            |it: &&ParsedStatement| it.shape().read_only && it.shape().class == Class::Work;
        let mut cut: Vec<_> = statements
            .iter()
            .filter(is_slow_read)
            .map(|it| it.ordinal)
            .collect();
        cut.retain(|ordinal| was_hit(*ordinal));
        cut.dedup();
        let count = statements.last().map_or(0, |it| it.ordinal + 1);
        let last_reads = || {
            let mut parts = statements.iter().filter(|it| it.ordinal == last);
            stopped.safety == Safety::Writes
                && cut.contains(&last)
                && parts.all(|it| it.shape().read_only)
        };
        let place = match ending {
            Ending::Error { code } if INTERRUPTED.contains(&code) => ReportPlace::Instead,
            Ending::Error { .. } => return None,
            _ if stopped.safety == Safety::ReadOnly || last_reads() => ReportPlace::Instead,
            _ if count > 1 && !cut.is_empty() => ReportPlace::Behind,
            _ if !cut.is_empty() && statements.iter().any(|it| it.shape().outlives_cancel) => {
                ReportPlace::Instead
            }
            _ => return None,
        };
        let caveat = match (stopped.safety, in_transaction) {
            (Safety::ReadOnly, _) => "",
            (_, true) => " (it may have partly run; a transaction is still open)",
            (_, false) => " (it may have partly run; no transaction is open, unless it began one)",
        };
        let account = if count > 1 {
            account(count, last, cut, place)
        } else {
            String::new()
        };
        Some(Self::new(stopped, caveat, &account, place))
    }

    fn new(stopped: &Stopped, caveat: &str, account: &str, place: ReportPlace) -> Self {
        Self {
            code: stopped.reason.code(),
            message: format!(
                "wlm: cancelled while running{caveat}: {}{account}",
                stopped.reason
            ),
            place,
        }
    }
}

/// What became of each of `count` statements. Ordinals count from 0, and the words from 1.
fn account(count: usize, last: usize, mut cut: Vec<usize>, place: ReportPlace) -> String {
    const NAMED: usize = 5;
    let span = |from: usize, to: usize| {
        if from == to {
            format!("{to}")
        } else {
            format!("{from} to {to}")
        }
    };
    let mut facts = Vec::new();
    let ran = if place == ReportPlace::Behind {
        count
    } else {
        last
    };
    cut.retain(|ordinal| *ordinal < ran);
    if ran > 0 {
        facts.push(format!("{} ran", span(1, ran)));
    }
    if !cut.is_empty() {
        let named: Vec<_> = cut
            .iter()
            .take(NAMED)
            .map(|it| (it + 1).to_string())
            .collect();
        let more = if cut.len() > NAMED {
            " and later reads"
        } else {
            ""
        };
        facts.push(format!(
            "but the result of {}{more} may be cut short",
            named.join(", ")
        ));
    }
    if ran < count {
        facts.push(format!("{} was cut", ran + 1));
    }
    if ran + 1 < count {
        facts.push(format!("{} did not run", span(ran + 2, count)));
    }
    format!("; of {count} statements, {}", facts.join(", "))
}
