//! Running statements on a connection that a transaction has borrowed.

use std::{
    collections::HashMap,
    error::Error,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use deadpool_postgres::Object;
use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use parking_lot::RwLock;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::{dialect, silence};
use crate::{
    Result, StoreError,
    sql::{Param, Row, Value},
};

type Take<'a> = dyn FnMut(Row) -> Result<bool> + Send + 'a;
type Conversion<T> = Result<T, Box<dyn Error + Sync + Send>>;

struct Statement {
    text: String,
    parameters: Vec<Type>,
}

/// What the server has said of each portable statement.
pub(super) struct Statements {
    /// For one set of parameters, and for many.
    known: [RwLock<HashMap<String, Arc<Statement>>>; 2],
    /// Behind a pooler, the next transaction may be in another session.
    stay_prepared: bool,
}

impl Statements {
    pub fn new(stay_prepared: bool) -> Self {
        Self {
            known: Default::default(),
            stay_prepared,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Connection(Arc<Borrowed>);

struct Borrowed {
    client: Object,
    statements: Arc<Statements>,
    patience: Duration,
    is_doubtful: AtomicBool,
}

impl Connection {
    pub(super) fn new(client: Object, statements: Arc<Statements>, patience: Duration) -> Self {
        Self(Arc::new(Borrowed {
            client,
            statements,
            patience,
            is_doubtful: false.into(),
        }))
    }

    /// Statements with no parameters, in one round trip.
    pub async fn batch(&self, sql: &str) -> Result<()> {
        self.watch(async { Ok(self.0.client.batch_execute(sql).await?) })
            .await
    }

    /// A connection that found the database unavailable is closed, as its server may be silent or
    /// now a standby.
    pub(super) async fn roll_back(self) {
        if (self.0.is_doubtful.load(Relaxed) || self.batch("ROLLBACK").await.is_err())
            && let Some(borrowed) = Arc::into_inner(self.0)
        {
            drop(Object::take(borrowed.client));
        }
    }

    /// Returns the number of rows that it changed or gave, unless `take` stopped it. Boxed, as is
    /// the next, so that no transaction's future has to make room for it.
    pub fn scan<'a>(
        &'a self,
        sql: &'a str,
        params: &'a [Param<'_>],
        take: &'a mut Take<'_>,
    ) -> BoxFuture<'a, Result<usize>> {
        let params = params.iter().map(|param| param as _).collect();
        self.watch(self.query(sql, false, params, take)).boxed()
    }

    pub fn scan_each<'a>(
        &'a self,
        sql: &'a str,
        sets: &'a [Vec<Param<'_>>],
        take: &'a mut (dyn FnMut(usize, Row) -> Result<bool> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        let array = |index| sets.iter().map(|set: &Vec<_>| &set[index]).collect();
        let arrays: Vec<Vec<&Param>> = (0..sets.first().map_or(0, Vec::len)).map(array).collect();
        Box::pin(async move {
            if !sets.is_empty() {
                let mut take = |mut row: Row| take(row.take::<usize>()? - 1, row);
                let params = arrays.iter().map(|array| array as _).collect();
                self.watch(self.query(sql, true, params, &mut take)).await?;
            }
            Ok(())
        })
    }

    async fn watch<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(self.0.patience, exchange)
            .await
            .unwrap_or_else(|_| Err(silence()));
        self.0
            .is_doubtful
            .fetch_or(matches!(result, Err(StoreError::Unavailable(_))), Relaxed);
        result
    }

    async fn query(
        &self,
        sql: &str,
        is_each: bool,
        params: Vec<&(dyn ToSql + Sync)>,
        take: &mut Take<'_>,
    ) -> Result<usize> {
        let (
            Borrowed {
                client, statements, ..
            },
            statement,
        ) = (&*self.0, self.statement(sql, is_each).await?);
        tracing::trace!(sql = statement.text);
        let mut rows = pin!(if statements.stay_prepared {
            let prepared = client
                .prepare_typed_cached(&statement.text, &statement.parameters)
                .await?;
            client.query_raw(&prepared, params).await?
        } else {
            let typed: Vec<_> = params
                .into_iter()
                .zip(statement.parameters.clone())
                .collect();
            client.query_typed_raw(&statement.text, typed).await?
        });
        while let Some(row) = rows.try_next().await? {
            let values = (0..row.len())
                .map(|column| row.try_get(column))
                .collect::<Result<_, _>>()?;
            if !take(Row::new(values))? {
                break;
            }
        }
        Ok(rows.rows_affected().unwrap_or(0) as usize)
    }

    async fn statement(&self, sql: &str, is_each: bool) -> Result<Arc<Statement>> {
        let known = &self.0.statements.known[usize::from(is_each)];
        if let Some(statement) = known.read().get(sql) {
            return Ok(statement.clone());
        }
        let mut text = dialect::once(sql);
        let mut parameters = self.0.client.prepare(&text).await?.params().to_vec();
        if is_each {
            text = dialect::for_each(sql, parameters.len());
            parameters = parameters.iter().map(array_of).collect();
        }
        let statement = Arc::new(Statement { text, parameters });
        known.write().insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

fn array_of(element: &Type) -> Type {
    match *element {
        Type::BOOL => Type::BOOL_ARRAY,
        Type::INT8 => Type::INT8_ARRAY,
        Type::BYTEA => Type::BYTEA_ARRAY,
        _ => Type::TEXT_ARRAY,
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Conversion<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Bool(flag) => flag.to_sql_checked(wanted, out),
            // As it was read from SQLite.
            Self::Integer(number) if *wanted == Type::BOOL => (*number != 0).to_sql(wanted, out),
            Self::Integer(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Blob(bytes) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(found: &Type, raw: &[u8]) -> Conversion<Self> {
        Ok(match *found {
            Type::BOOL => Self::Integer(bool::from_sql(found, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(found, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(found, raw)?),
            Type::BYTEA => Self::Blob(raw.into()),
            _ => Self::Text(String::from_sql(found, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> Conversion<Self> {
        Ok(Self::Null)
    }

    fn accepts(found: &Type) -> bool {
        matches!(
            *found,
            Type::BOOL | Type::INT4 | Type::INT8 | Type::BYTEA | Type::TEXT | Type::VOID
        )
    }
}
