//! When statements ran, by the server's clock. The proxy's own figures play no part in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::operator::REPORTS;
use crate::support::*;

/// `linger(n)` runs for n times 5 ms. `@span` outlasts a cancel and a rollback, and says when the
/// call began and when it was last seen running. The connection's id tells equal times apart.
const LINGER: &str = "
    CREATE FUNCTION linger(beats INT) RETURNS TEXT NO SQL SQL SECURITY INVOKER
    BEGIN
        DECLARE began BIGINT DEFAULT UNIX_TIMESTAMP(SYSDATE(6)) * 1000000;
        WHILE beats > 0 DO
            SET beats = beats - 1 + SLEEP(0.005);
            SET @span = CONCAT_WS(' ', began, FLOOR(UNIX_TIMESTAMP(SYSDATE(6)) * 1000000), CONNECTION_ID());
        END WHILE;
        RETURN @span;
    END";

/// By group: each statement's beginning and end in microseconds, and its connection.
pub struct Spans(RefCell<BTreeMap<&'static str, BTreeSet<[u64; 3]>>>);

#[derive(Debug, PartialEq)]
pub struct Seen {
    statements: usize,
    most_at_once: usize,
    /// The fewest statements without which the limit would have held.
    pub beyond_limit: usize,
}

impl Spans {
    pub async fn prepare(db: &Db) -> Self {
        db.run(LINGER).await;
        db.run("CREATE TABLE abandoned (span TEXT)").await;
        Self(RefCell::default())
    }

    /// A span that is noted twice counts once.
    pub fn note(&self, group: &'static str, span: &str) {
        if span != "NULL" {
            let numbers: Vec<_> = span.split(' ').map(|it| it.parse().unwrap()).collect();
            let mut groups = self.0.borrow_mut();
            let spans = groups.entry(group).or_default();
            spans.insert(numbers.try_into().unwrap());
        }
    }

    /// Writes whose clients had gone: they must have kept their slots to the end.
    pub async fn collect_abandoned(&self, db: &Db) {
        for row in db.rows("SELECT span FROM abandoned").await.iter() {
            self.note(REPORTS, &row["span"]);
        }
    }

    pub fn against(&self, group: &str, limit: usize) -> Seen {
        let spans = &self.0.borrow()[group];
        let (mut all, mut within_limit) = (Vec::new(), Vec::new());
        let (mut most_at_once, mut beyond_limit) = (0, 0);
        for &[began, ended, _] in spans {
            for ends in [&mut all, &mut within_limit] {
                ends.retain(|&end| end > began);
                ends.push(ended);
            }
            most_at_once = most_at_once.max(all.len());
            if within_limit.len() > limit {
                // Blaming the one that ends last blames the fewest.
                within_limit.sort_unstable();
                within_limit.pop();
                beyond_limit += 1;
            }
        }
        Seen {
            statements: spans.len(),
            most_at_once,
            beyond_limit,
        }
    }
}

#[test]
fn one_long_statement_too_many_is_blamed_once() {
    let spans = Spans(RefCell::default());
    for span in ["0 10 1", "1 50 2", "10 20 1", "10 20 1", "30 40 1", "NULL"] {
        spans.note("g", span);
    }
    let seen = |beyond_limit| Seen {
        statements: 4,
        most_at_once: 2,
        beyond_limit,
    };
    assert_eq!([1, 2].map(|it| spans.against("g", it)), [1, 0].map(seen));
}
