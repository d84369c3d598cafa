//! Runs statements on the connection that a transaction has borrowed from the pool.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_postgres::Object;
use futures_util::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, poll_immediate, ready, try_join_all},
};
use parking_lot::RwLock;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};

use super::{PostgresUrl, abandoned, dialect, error::no_response, values::array_of};
use crate::{
    Result, StoreError,
    column::{Param, Row},
};

/// Receives a row, and returns whether it wants more.
type OnRow<'a> = dyn FnMut(Row) -> Result<bool> + Send + 'a;

/// Whether a statement runs for one set of parameters, or for many sets that are given as arrays.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    OneSet,
    ManySets,
}

/// A statement in PostgreSQL's dialect, with the types that the server inferred for its parameters.
struct Statement {
    text: String,
    parameter_types: Vec<Type>,
}

/// Translated statements, by their portable SQL.
type StatementMap = RwLock<HashMap<String, Arc<Statement>>>;

/// The statements that have been translated so far. All connections of a pool share one cache.
pub(super) struct StatementCache {
    for_one_set: StatementMap,
    for_many_sets: StatementMap,
    /// Whether statements stay prepared on the server. They cannot behind a pooler, where the next
    /// transaction may run in another session.
    keep_prepared: bool,
}

impl StatementCache {
    pub fn new(keep_prepared: bool) -> Self {
        Self {
            for_one_set: StatementMap::default(),
            for_many_sets: StatementMap::default(),
            keep_prepared,
        }
    }

    fn for_mode(&self, mode: Mode) -> &StatementMap {
        match mode {
            Mode::OneSet => &self.for_one_set,
            Mode::ManySets => &self.for_many_sets,
        }
    }
}

/// A borrowed connection, which returns to the pool when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Inner>);

struct Inner {
    client: Object,
    statements: Arc<StatementCache>,
    response_timeout: Duration,
    /// The statements that commit this transaction.
    commit_sql: String,
    /// Set once those have been sent.
    is_commit_sent: AtomicBool,
    /// Set once they have succeeded.
    has_committed: AtomicBool,
    /// Set once a statement on this connection has found the database unavailable.
    is_suspect: AtomicBool,
    /// Set once a statement has had no response in time, so that it may still be running.
    has_timed_out: AtomicBool,
}

impl Connection {
    pub(super) fn new(
        client: Object,
        statements: Arc<StatementCache>,
        response_timeout: Duration,
        commit_sql: String,
    ) -> Self {
        Self(Arc::new(Inner {
            client,
            statements,
            response_timeout,
            commit_sql,
            is_commit_sent: AtomicBool::new(false),
            has_committed: AtomicBool::new(false),
            is_suspect: AtomicBool::new(false),
            has_timed_out: AtomicBool::new(false),
        }))
    }

    /// Runs several statements that have no parameters, in one round trip.
    pub async fn execute_batch(&self, sql: &str) -> Result<()> {
        let request = async {
            self.0.client.batch_execute(sql).await?;
            Ok(())
        };
        self.with_timeout(request).await
    }

    /// Commits the transaction, unless [`Connection::execute_all`] has.
    pub(super) async fn commit(&self) -> Result<()> {
        if self.0.has_committed.load(Relaxed) {
            return Ok(());
        }
        if self.0.is_commit_sent.swap(true, Relaxed) {
            return Err(StoreError::Aborted);
        }

        self.execute_batch(&self.0.commit_sql).await?;
        self.0.has_committed.store(true, Relaxed);
        Ok(())
    }

    /// Runs statements, each for many sets of parameters, in one round trip. The commit may share
    /// that too, and fails if one of them has.
    pub async fn execute_all(
        &self,
        statements: &[(&str, Vec<Vec<Param<'_>>>)],
        should_commit: bool,
    ) -> Result<()> {
        // A statement that has been prepared is sent by its first poll. One that had yet to be would
        // be overtaken by the commit.
        let preparations = statements
            .iter()
            .map(|(sql, _)| self.prepare(sql, Mode::ManySets));
        self.with_timeout(try_join_all(preparations)).await?;

        let mut requests = Vec::new();
        for (sql, sets) in statements {
            let run = async move { self.scan_each(sql, sets, &mut |_, _| Ok(true)).await };
            requests.push(run.boxed());
        }
        if should_commit {
            requests.push(self.commit().boxed());
        }

        let mut responses = Vec::new();
        for mut request in requests {
            match poll_immediate(&mut request).await {
                None => responses.push(request),
                Some(Ok(())) => {}
                // The server may not know of this failure, so the commit must not follow.
                Some(Err(error)) => {
                    responses.push(ready(Err(error)).boxed());
                    break;
                }
            }
        }

        // The first error is the cause of any others.
        for response in responses {
            response.await?;
        }
        Ok(())
    }

    /// Rolls the transaction back. A connection that has found the database unavailable is closed
    /// instead of being reused, because its server may be hung or may have become a standby.
    pub(super) async fn roll_back(self, url: &PostgresUrl) {
        if !self.0.is_suspect.load(Relaxed) {
            let rollback = self.execute_batch("ROLLBACK").await;
            if rollback.is_ok() {
                return;
            }
        }

        if let Some(inner) = Arc::into_inner(self.0) {
            let detached_client = Object::take(inner.client);
            if inner.has_timed_out.into_inner() {
                tokio::spawn(abandoned::clean_up(url.clone(), detached_client));
            }
        }
    }

    /// Calls `on_row` with each row, until it returns false. Returns the number of rows that the
    /// statement changed or returned, unless `on_row` stopped it early.
    ///
    /// The future is boxed so that it does not add to the size of every transaction's future.
    pub fn scan<'a>(
        &'a self,
        sql: &'a str,
        params: &'a [Param<'_>],
        on_row: &'a mut OnRow<'_>,
    ) -> BoxFuture<'a, Result<usize>> {
        let params = params.iter().map(|param| param as _).collect();
        let query = self.query(sql, Mode::OneSet, params, on_row);
        self.with_timeout(query).boxed()
    }

    /// Like [`Connection::scan`], for many sets of parameters in one statement. `on_row` also gets
    /// the index of the set that each row came from.
    pub fn scan_each<'a>(
        &'a self,
        sql: &'a str,
        sets: &'a [Vec<Param<'_>>],
        on_row: &'a mut (dyn FnMut(usize, Row) -> Result<bool> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        // Each parameter becomes an array of its values in all the sets.
        let param_count = sets.first().map_or(0, Vec::len);
        let arrays: Vec<Vec<&Param>> = (0..param_count)
            .map(|index| sets.iter().map(|set| &set[index]).collect())
            .collect();

        Box::pin(async move {
            if sets.is_empty() {
                return Ok(());
            }

            let mut on_numbered_row = |mut row: Row| {
                // PostgreSQL numbers the sets from 1.
                let set_number: usize = row.take()?;
                on_row(set_number - 1, row)
            };
            let params = arrays.iter().map(|array| array as _).collect();
            self.with_timeout(self.query(sql, Mode::ManySets, params, &mut on_numbered_row))
                .await?;
            Ok(())
        })
    }

    /// Awaits a request for up to the response timeout, and marks the connection as suspect if the
    /// database is unavailable.
    async fn with_timeout<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let result = match timeout(self.0.response_timeout, request).await {
            Ok(result) => result,
            Err(_) => {
                self.0.has_timed_out.store(true, Relaxed);
                Err(no_response())
            }
        };
        if matches!(result, Err(StoreError::Unavailable(_))) {
            self.0.is_suspect.store(true, Relaxed);
        }
        result
    }

    async fn query(
        &self,
        sql: &str,
        mode: Mode,
        params: Vec<&(dyn ToSql + Sync)>,
        on_row: &mut OnRow<'_>,
    ) -> Result<usize> {
        let client = &self.0.client;
        let (statement, prepared) = self.prepare(sql, mode).await?;
        tracing::trace!(sql = statement.text);

        let rows = if let Some(prepared) = prepared {
            client.query_raw(&prepared, params).await?
        } else {
            let typed_params: Vec<_> = params
                .into_iter()
                .zip(statement.parameter_types.clone())
                .collect();
            client
                .query_typed_raw(&statement.text, typed_params)
                .await?
        };

        let mut rows = pin!(rows);
        while let Some(row) = rows.try_next().await? {
            let values = (0..row.len())
                .map(|column| row.try_get(column))
                .collect::<Result<_, _>>()?;
            let wants_more = on_row(Row::new(values))?;
            if !wants_more {
                break;
            }
        }
        Ok(rows.rows_affected().unwrap_or(0) as usize)
    }

    /// Makes a statement ready to be sent. It is prepared on the server, unless that is behind a
    /// pooler.
    async fn prepare(
        &self,
        sql: &str,
        mode: Mode,
    ) -> Result<(Arc<Statement>, Option<tokio_postgres::Statement>)> {
        if self.0.is_commit_sent.load(Relaxed) {
            return Err(StoreError::Statement(
                "a statement followed its transaction's commit".into(),
            ));
        }

        let statement = self.translate(sql, mode).await?;
        if !self.0.statements.keep_prepared {
            return Ok((statement, None));
        }
        let client = &self.0.client;
        let prepared = client
            .prepare_typed_cached(&statement.text, &statement.parameter_types)
            .await?;
        Ok((statement, Some(prepared)))
    }

    /// Translates portable SQL and asks the server for its parameters' types, unless the statement
    /// is already in the cache.
    async fn translate(&self, sql: &str, mode: Mode) -> Result<Arc<Statement>> {
        let cache = self.0.statements.for_mode(mode);
        if let Some(statement) = cache.read().get(sql) {
            return Ok(statement.clone());
        }

        let mut text = dialect::for_one_set(sql);
        let mut parameter_types = self.0.client.prepare(&text).await?.params().to_vec();
        if mode == Mode::ManySets {
            text = dialect::for_many_sets(sql, parameter_types.len());
            parameter_types = parameter_types.iter().map(array_of).collect();
        }

        let statement = Arc::new(Statement {
            text,
            parameter_types,
        });
        cache.write().insert(sql.into(), statement.clone());
        Ok(statement)
    }
}
