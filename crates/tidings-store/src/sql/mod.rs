//! The seam between queries and a database. Statements number their parameters `?1`, `?2` and so on.

mod column;
mod page;
mod record;

pub use column::Json;
pub(crate) use column::{Column, FromRow, Param, Row, ToParam, Value, define_column, params, text_column};
pub use page::{Page, PageRequest};
pub(crate) use record::record;
pub use record::{Record, Stored};

use crate::{Result, sqlite};

/// A transaction. Its methods are the store's queries.
#[derive(Clone)]
pub struct Tx(sqlite::Connection);

impl Tx {
    pub(crate) fn new(connection: sqlite::Connection) -> Self {
        Self(connection)
    }

    /// Returns the number of rows changed.
    pub(crate) async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        self.0.execute(sql, params)
    }

    /// Hands over each row, until `take` returns false.
    pub(crate) async fn scan(
        &self,
        sql: &str,
        params: &[Param<'_>],
        take: impl FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        self.0.scan(sql, params, take)
    }

    pub(crate) async fn all<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.scan(sql, params, |mut row| {
            rows.push(T::from_row(&mut row)?);
            Ok(true)
        })
        .await?;
        Ok(rows)
    }

    /// For a statement that gives at most one row.
    pub(crate) async fn one<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.pop())
    }
}
