//! The accounts, the ledger, and what each client was told of its transfers.

use std::cell::RefCell;

use crate::support::*;

pub const ACCOUNTS: usize = 500;
const OPENING: usize = 1000;
pub const TOTAL: usize = ACCOUNTS * OPENING;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    NotCommitted,
    /// The client left before the reply to its COMMIT.
    Unknown,
    Committed,
}

pub struct Bank {
    /// By the transfer's number.
    fates: RefCell<Vec<Fate>>,
}

pub struct Transfer {
    pub number: usize,
    /// All but the COMMIT.
    pub statements: [String; 4],
}

impl Bank {
    pub async fn open(db: &Db) -> Self {
        let rows: Vec<_> = (0..ACCOUNTS)
            .map(|id| format!("({id}, {OPENING})"))
            .collect();
        // The ledger has no key, so that a statement which ran twice would show.
        db.run(&format!(
            "CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT);
             CREATE TABLE ledger (number INT, payer INT, payee INT, amount INT, span TEXT);
             INSERT INTO accounts VALUES {}",
            rows.join(",")
        ))
        .await;
        Self {
            fates: RefCell::default(),
        }
    }

    /// Locks are taken in the order of the accounts, so the server has no deadlock to report.
    pub fn new_transfer(&self) -> Transfer {
        let mut fates = self.fates.borrow_mut();
        let number = fates.len();
        fates.push(Fate::NotCommitted);
        let payer = fastrand::usize(..ACCOUNTS - 1);
        let payee = fastrand::usize(payer + 1..ACCOUNTS);
        let amount = fastrand::i32(1..100) * if fastrand::bool() { 1 } else { -1 };
        let statements = [
            "BEGIN".into(),
            format!("UPDATE accounts SET balance = balance - {amount} WHERE id = {payer}"),
            format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {payee}"),
            format!("INSERT INTO ledger VALUES ({number}, {payer}, {payee}, {amount}, linger(2))"),
        ];
        Transfer { number, statements }
    }

    pub fn settle(&self, transfer: &Transfer, fate: Fate) {
        self.fates.borrow_mut()[transfer.number] = fate;
    }

    pub async fn audit(&self, db: &Db) {
        let fates = self.fates.take();
        let mut entries = vec![0; fates.len()];
        let mut balances = [OPENING as i64; ACCOUNTS];
        let ledger = "SELECT number, payer, payee, amount FROM ledger";
        for row in db.rows(ledger).await.iter() {
            entries[row.number("number") as usize] += 1;
            balances[row.number("payer") as usize] -= row.number("amount");
            balances[row.number("payee") as usize] += row.number("amount");
        }
        for (number, entry) in fates.into_iter().zip(entries).enumerate() {
            assert!(
                matches!(
                    entry,
                    (Fate::Committed | Fate::Unknown, 1) | (Fate::NotCommitted | Fate::Unknown, 0)
                ),
                "transfer {number}, and how often the ledger has it: {entry:?}"
            );
        }
        let accounts = db.rows("SELECT balance FROM accounts ORDER BY id").await;
        let found: Vec<_> = accounts.iter().map(|row| row.number("balance")).collect();
        assert_eq!(found, balances);
    }
}
