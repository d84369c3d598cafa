//! The seam between queries and a database. Statements number their parameters `?1`, `?2` and so
//! on.

mod column;
mod page;
mod record;

pub use column::Json;
pub(crate) use column::{
    Column, FromRow, Param, Row, ToParam, Value, define_column, params, text_column,
};
pub use page::{PAGE_BYTES, Page, PageRequest};
pub(crate) use record::record;
pub use record::{Record, Stored};

use crate::{Result, StoreError, postgres, sqlite};

/// That a row's `organization` is in the partitions that `?1` has.
pub(crate) const IN_PARTITIONS: &str =
    "(CAST(?1 AS BIGINT) >> CAST(organization % 64 AS INTEGER)) & 1 = 1";

/// That a row's `event_type` is not one of Tidings' own. (`LIKE` ignores case on SQLite.)
pub(crate) const NOT_SYSTEM: &str = "substr(event_type, 1, 7) <> 'system.'";

/// Sets of parameters, for a statement that is to run once with each. SQLite does just that;
/// PostgreSQL gets one statement over arrays. An `UPDATE` or `DELETE` must begin its `WHERE` with
/// its index's first column: `a = ?1`.
pub(crate) type Each<'a> = Vec<Vec<Param<'a>>>;

/// Sets of one parameter.
pub(crate) fn each_alone<'a, T: ToParam + 'a>(values: impl IntoIterator<Item = &'a T>) -> Each<'a> {
    values
        .into_iter()
        .map(|value| vec![value.to_param()])
        .collect()
}

/// Two queries of one transaction, in any order. On PostgreSQL they share their round trips.
pub async fn together<A, B>(
    one: impl Future<Output = Result<A>>,
    other: impl Future<Output = Result<B>>,
) -> Result<(A, B)> {
    match tokio::join!(one, other) {
        (Err(StoreError::Aborted), Err(cause)) => Err(cause),
        (one, other) => Ok((one?, other?)),
    }
}

/// A transaction. Its methods are the store's queries.
#[derive(Clone)]
pub struct Tx(pub(crate) Connection);

#[derive(Clone)]
pub(crate) enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

impl Tx {
    /// Whether other nodes' writes may run beside this one.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.0, Connection::Postgres(_))
    }

    /// Returns the number of rows changed.
    pub(crate) async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        match &self.0 {
            Connection::Sqlite(connection) => connection.execute(sql, params),
            Connection::Postgres(connection) => {
                connection.scan(sql, params, &mut |_| Ok(true)).await
            }
        }
    }

    /// Hands over each row, until `take` returns false. PostgreSQL sends the rest anyway, so `sql`
    /// needs a limit.
    pub(crate) async fn scan(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut take: impl FnMut(Row) -> Result<bool> + Send,
    ) -> Result<()> {
        match &self.0 {
            Connection::Sqlite(connection) => connection.scan(sql, params, take).map(drop),
            Connection::Postgres(connection) => {
                connection.scan(sql, params, &mut take).await.map(drop)
            }
        }
    }

    /// For an `UPDATE` or `DELETE`, returns whether each set changed a row.
    pub(crate) async fn execute_each(&self, sql: &str, sets: Each<'_>) -> Result<Vec<bool>> {
        match &self.0 {
            Connection::Sqlite(connection) => sets
                .iter()
                .map(|set| Ok(connection.execute(sql, set)? > 0))
                .collect(),
            Connection::Postgres(connection) => {
                let mut changed = vec![false; sets.len()];
                let mut note = |index: usize, _| {
                    changed[index] = true;
                    Ok(true)
                };
                connection.scan_each(sql, &sets, &mut note).await?;
                Ok(changed)
            }
        }
    }

    /// Hands over each row with the index of its set, in order, until `take` returns false.
    pub(crate) async fn scan_each(
        &self,
        sql: &str,
        sets: Each<'_>,
        mut take: impl FnMut(usize, Row) -> Result<bool> + Send,
    ) -> Result<()> {
        match &self.0 {
            Connection::Postgres(connection) => connection.scan_each(sql, &sets, &mut take).await,
            Connection::Sqlite(connection) => {
                for (index, set) in sets.iter().enumerate() {
                    if !connection.scan(sql, set, |row| take(index, row))? {
                        break;
                    }
                }
                Ok(())
            }
        }
    }

    pub(crate) async fn all<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.scan(sql, params, |mut row| {
            rows.push(row.take()?);
            Ok(true)
        })
        .await?;
        Ok(rows)
    }

    /// The rows of each set.
    pub(crate) async fn all_each<T: FromRow>(
        &self,
        sql: &str,
        sets: Each<'_>,
    ) -> Result<Vec<Vec<T>>> {
        let mut rows: Vec<_> = sets.iter().map(|_| Vec::new()).collect();
        self.scan_each(sql, sets, |index, mut row| {
            rows[index].push(row.take()?);
            Ok(true)
        })
        .await?;
        Ok(rows)
    }

    /// For a statement that gives at most one row.
    pub(crate) async fn one<T: FromRow>(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.pop())
    }

    pub(crate) async fn one_each<T: FromRow>(
        &self,
        sql: &str,
        sets: Each<'_>,
    ) -> Result<Vec<Option<T>>> {
        Ok(self
            .all_each(sql, sets)
            .await?
            .into_iter()
            .map(|mut rows| rows.pop())
            .collect())
    }
}
