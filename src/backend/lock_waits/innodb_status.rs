//! InnoDB's transactions, from the text of `SHOW ENGINE INNODB STATUS`, which no reader can freeze.
//! It names no blockers, and MySQL leaves out the transactions that have only read.

use std::collections::HashMap;
use std::time::Duration;

use super::innodb_trx::{Request, Transaction, table_named};
use super::questions::Questions;
use crate::backend::error::Error;

pub struct Status {
    pub transactions: Vec<Transaction>,
    /// The server cuts a long list short.
    pub is_whole: bool,
}

pub async fn read(questions: &mut Questions<'_>) -> Result<Status, Error> {
    let mut rows = questions.ask("SHOW ENGINE INNODB STATUS").await??;
    let text = rows.pop().and_then(|mut row| row.pop());
    Ok(parse(&text.unwrap_or_default()))
}

/// Users' statements are part of the text, and may look like entries. Such an entry cannot displace
/// a true one, so whatever is listed twice is left out.
fn parse(text: &str) -> Status {
    let entries = text.split("\n---TRANSACTION ").skip(1);
    let mut transactions: Vec<_> = entries.filter_map(transaction).collect();
    let mut ids = HashMap::<_, u32>::new();
    for transaction in &transactions {
        *ids.entry(transaction.id).or_default() += 1;
    }
    transactions.retain(|it| it.id == 0 || ids[&it.id] == 1);
    Status {
        transactions,
        is_whole: !text.contains("... truncated..."),
    }
}

fn transaction(entry: &str) -> Option<Transaction> {
    let mut lines = entry.lines();
    let (id, state) = lines.next()?.split_once(", ACTIVE ")?;
    let age = state.split(' ').find_map(|word| word.parse().ok());
    let mut transaction = Transaction {
        id: id.parse().unwrap_or(0),
        age: age.map(Duration::from_secs),
        ..Transaction::default()
    };
    // The statement follows the line that names the thread.
    for line in lines.by_ref().take(3) {
        if line.starts_with("LOCK WAIT ") {
            transaction.request = Some(Request::default());
        }
        if let Some(("MySQL" | "MariaDB", rest)) = line.split_once(" thread id ") {
            transaction.thread = rest.split(',').next()?.parse().ok();
            break;
        }
    }
    if let Some(request) = &mut transaction.request {
        let mut rest = lines.skip_while(|line| !line.starts_with("------- TRX HAS BEEN WAITING"));
        let lock = rest.nth(1).and_then(|line| line.split_once(" table "));
        request.table = lock.and_then(|(_, name)| table_named(name));
    }
    Some(transaction)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(id: u64, thread: u32, statement: &str) -> String {
        format!(
            "\n---TRANSACTION {id}, ACTIVE 3 sec\n2 lock struct(s), heap size 1128, 1 row lock(s)\n\
             MySQL thread id {thread}, OS thread handle 1, query id 2 localhost app\n{statement}"
        )
    }

    #[test]
    fn a_statement_that_quotes_an_entry_gives_its_transaction_to_no_other_thread() {
        let quoting = format!("INSERT INTO notes VALUES ('{}')", entry(70, 9, ""));
        let text = entry(71, 5, &quoting) + &entry(70, 6, "");
        let found = parse(&text).transactions;
        let owners: Vec<_> = found.iter().map(|it| (it.id, it.thread)).collect();
        assert_eq!(owners, [(71, Some(5))]);
    }
}
