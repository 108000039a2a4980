//! Running statements and reading their results as text.

use std::ops::{Deref, Index};
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, ServerError, Value};
use tokio::task::JoinHandle;

use super::within;

/// A result set. It derefs to its rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub columns: Vec<String>,
    rows: Vec<Row>,
}

/// `row["name"]` and `row[0]` give a cell as text, and `"NULL"` for NULL.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    columns: Arc<[String]>,
    pub cells: Vec<Option<String>>,
}

impl Rows {
    /// The only cell.
    #[track_caller]
    pub fn value(&self) -> String {
        assert!(
            self.len() == 1 && self.columns.len() == 1,
            "not one value: {self:?}"
        );
        self[0][0].to_owned()
    }

    pub fn column(&self, name: &str) -> Vec<&str> {
        self.iter().map(|row| &row[name]).collect()
    }

    /// The first row that has `value` in `column`.
    pub fn find(&self, column: &str, value: &str) -> Option<&Row> {
        self.iter().find(|row| &row[column] == value)
    }
}

impl Deref for Rows {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.rows
    }
}

impl Row {
    /// `None` for NULL.
    #[track_caller]
    pub fn get(&self, column: &str) -> Option<&str> {
        match self
            .columns
            .iter()
            .position(|name| name.eq_ignore_ascii_case(column))
        {
            Some(index) => self.cells[index].as_deref(),
            None => panic!("no column '{column}' among {:?}", self.columns),
        }
    }

    #[track_caller]
    pub fn number(&self, column: &str) -> i64 {
        self[column].parse().unwrap()
    }
}

impl Index<&str> for Row {
    type Output = str;

    fn index(&self, column: &str) -> &str {
        self.get(column).unwrap_or("NULL")
    }
}

impl Index<usize> for Row {
    type Output = str;

    fn index(&self, index: usize) -> &str {
        self.cells[index].as_deref().unwrap_or("NULL")
    }
}

/// The ERR packet behind a driver's error. Any other error, a lost connection for one, fails the test.
#[track_caller]
pub fn server_error(error: mysql_async::Error) -> ServerError {
    match error {
        mysql_async::Error::Server(error) => error,
        other => panic!("expected an error packet, got: {other}"),
    }
}

/// Text queries that fail the test when they do not end as expected.
pub trait Sql: Sized {
    /// The last result of `sql`, or the first error. A lost connection fails the test.
    fn try_rows(&mut self, sql: &str) -> impl Future<Output = Result<Rows, ServerError>> + Send;

    /// Sends `sql` and leaves it running.
    fn start(self, sql: &str) -> Pending;

    async fn rows(&mut self, sql: &str) -> Rows {
        let result = self.try_rows(sql).await;
        result.unwrap_or_else(|error| panic!("{sql:.300}: {error}"))
    }

    async fn run(&mut self, sql: &str) {
        self.rows(sql).await;
    }

    async fn value(&mut self, sql: &str) -> String {
        self.rows(sql).await.value()
    }

    async fn error(&mut self, sql: &str) -> ServerError {
        match self.try_rows(sql).await {
            Ok(rows) => panic!("{sql:.300}: expected an error, got {rows:?}"),
            Err(error) => error,
        }
    }
}

impl Sql for Conn {
    async fn try_rows(&mut self, sql: &str) -> Result<Rows, ServerError> {
        let what = format!("the reply to {sql:.300}");
        within(&what, last_result(self, sql))
            .await
            .map_err(server_error)
    }

    fn start(mut self, sql: &str) -> Pending {
        let (id, sql) = (self.id(), sql.to_owned());
        let task = tokio::spawn(async move {
            let result = last_result(&mut self, &sql).await;
            (self, result)
        });
        Pending { id, task }
    }
}

async fn last_result(conn: &mut Conn, sql: &str) -> mysql_async::Result<Rows> {
    let mut results = conn.query_iter(sql).await?;
    loop {
        let columns = results
            .columns_ref()
            .iter()
            .map(|column| column.name_str().into_owned());
        let columns: Arc<[String]> = columns.collect();
        let to_row = |row: mysql_async::Row| Row {
            columns: columns.clone(),
            cells: row.unwrap().into_iter().map(text).collect(),
        };
        let rows = results.map(to_row).await?;
        if results.is_empty() {
            // Surfaces the error of a later statement, which the driver holds back.
            results.drop_result().await?;
            return Ok(Rows {
                columns: columns.to_vec(),
                rows,
            });
        }
    }
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    }
}

/// A statement whose reply has not been waited for.
pub struct Pending {
    /// The connection's id.
    pub id: u32,
    task: JoinHandle<(Conn, mysql_async::Result<Rows>)>,
}

impl Pending {
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Waits for the reply, and hands the connection back.
    pub async fn finish(self) -> (Conn, mysql_async::Result<Rows>) {
        within("a started statement to end", self.task)
            .await
            .unwrap()
    }

    pub async fn rows(self) -> Rows {
        self.finish().await.1.unwrap()
    }

    pub async fn error(self) -> ServerError {
        server_error(self.finish().await.1.unwrap_err())
    }
}
