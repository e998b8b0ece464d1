//! Each library under test, behind one interface. Every pool is full before it is timed.

pub mod deadpool;
pub mod millpond;
pub mod mysql_async;
pub mod rusqlite;
pub mod sqlx;

use crate::harness::Result;

pub trait Client: Sized + Send + Sync + 'static {
    fn open(url: &str, size: usize) -> impl Future<Output = Result<Self>>;

    /// Runs a query, reads an integer and a text from each row, and counts the rows.
    fn fetch(&self, sql: &'static str, ids: &[i64]) -> impl Future<Output = Result<usize>> + Send;

    /// Runs `read` and `write`, each with `id` as its parameter, in one transaction.
    fn transact(
        &self,
        read: &'static str,
        write: &'static str,
        id: i64,
    ) -> impl Future<Output = Result> + Send;
}
