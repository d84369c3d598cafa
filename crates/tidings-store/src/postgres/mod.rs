//! PostgreSQL: a small pool, in which nothing outlives a transaction, so that it works behind a
//! pooler too.

mod bell;
mod connection;
mod dialect;
mod migrations;
pub(crate) mod restored;
mod tls;
mod tls_settings;
mod url;

use std::{error::Error, sync::Arc, time::Duration};

pub use bell::Bell;
pub(crate) use connection::Connection;
use connection::Statements;
use deadpool_postgres::{Manager, Pool, PoolError, Runtime};
use futures_util::{TryFutureExt, future::try_join};
use tokio::{sync::Semaphore, time::timeout};
use tokio_postgres::error::SqlState;
pub use url::PostgresUrl;

use crate::{Result, Store, StoreError, Tx, purpose::Purpose, sql};

const CONNECT_TIME: Duration = Duration::from_secs(5);

/// Each query was written for one index. The planner is left no other way, since it would take one
/// whenever a table happens to be nearly empty, and keep it when the table has grown.
const SETTINGS: &str =
    "SET LOCAL search_path = tidings; SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off";
/// A node that freezes in a transaction loses its locks well before its lease.
const TIMEOUTS: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL statement_timeout = '12s'";
const UPKEEP_TIMEOUTS: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL statement_timeout = 0";
/// For a server that says nothing at all, not even that a statement has timed out.
const ANSWER_TIME: Duration = Duration::from_secs(15);

/// A 2xx promises a flush, whatever the server's default. This also fails if a statement has, where
/// a bare `COMMIT` would roll back and report no error.
const COMMIT: &str = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; COMMIT";

/// Of advisory locks: "TDNG", and a number.
#[repr(i64)]
pub(crate) enum Lock {
    Migrations = 0x5444_4e47_0001,
    Settings,
    Partitions,
}

impl Purpose {
    fn begin(self) -> String {
        let write = "BEGIN ISOLATION LEVEL READ COMMITTED";
        match self {
            Self::Write | Self::Append | Self::Index | Self::Aside | Self::Lease => {
                format!("{write}; {SETTINGS}; {TIMEOUTS}")
            }
            Self::Read | Self::Poll => {
                format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {SETTINGS}; {TIMEOUTS}")
            }
            Self::Upkeep => format!("{write}; SET LOCAL search_path = tidings; {UPKEEP_TIMEOUTS}"),
            Self::Outbox => format!("{write}; {TIMEOUTS}"),
        }
    }
}

pub(crate) struct Database {
    pool: Pool,
    statements: Arc<Statements>,
    pub bell: Option<Bell>,
    writer: Arc<Semaphore>,
    appender: Arc<Semaphore>,
    indexer: Arc<Semaphore>,
    aside: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    membership: Arc<Semaphore>,
}

impl Database {
    pub async fn open(url: &PostgresUrl) -> Result<Arc<Self>> {
        let bell = Bell::if_direct(url).await?;
        if bell.is_none() {
            tracing::info!(
                "PostgreSQL is behind a pooler, so nodes learn of each other's commits by polling"
            );
        }
        let database = Self::new(url, bell);
        database
            .run(Purpose::Upkeep, async |tx| migrations::apply(&tx).await)
            .await?;
        Ok(database)
    }

    /// It connects when it is first used. Without a bell, it takes the server to be behind a
    /// pooler.
    pub fn new(url: &PostgresUrl, bell: Option<Bell>) -> Arc<Self> {
        let pool = Pool::builder(Manager::from_connect(
            url.config.clone(),
            url.clone(),
            Default::default(),
        ))
        .max_size(Store::READERS + 5);
        Arc::new(Self {
            pool: pool
                .runtime(Runtime::Tokio1)
                .create_timeout(Some(CONNECT_TIME))
                .build()
                .expect("it has a runtime"),
            statements: Statements::new(bell.is_some()).into(),
            bell,
            writer: Semaphore::new(1).into(),
            appender: Semaphore::new(1).into(),
            indexer: Semaphore::new(1).into(),
            aside: Semaphore::new(1).into(),
            readers: Semaphore::new(Store::READERS).into(),
            membership: Semaphore::new(1).into(),
        })
    }

    pub async fn run<T, E, F>(
        self: &Arc<Self>,
        purpose: Purpose,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let (this, closed) = (self.clone(), || {
            StoreError::Unavailable("it is closed".into())
        });
        let turns = match purpose {
            Purpose::Write | Purpose::Upkeep | Purpose::Outbox => &self.writer,
            Purpose::Append => &self.appender,
            Purpose::Index => &self.indexer,
            Purpose::Aside => &self.aside,
            Purpose::Read => &self.readers,
            Purpose::Lease | Purpose::Poll => &self.membership,
        };
        // In the caller's own task, so that work which nobody waits for does not pile up before a
        // silent server.
        let turn = timeout(ANSWER_TIME, turns.clone().acquire_owned())
            .await
            .map_err(|_| silence())?;
        let whole = async move {
            let _turn = turn.map_err(|_| closed())?;
            let connection = this.connection(purpose).await?;
            let result = async {
                // In one round trip with the first statement. They are sent, and answered, in this
                // order.
                let (begin, tx) = (
                    purpose.begin(),
                    Tx(sql::Connection::Postgres(connection.clone())),
                );
                let ((), value) =
                    try_join(connection.batch(&begin).err_into::<E>(), work(tx)).await?;
                let is_read = matches!(purpose, Purpose::Read | Purpose::Poll);
                connection
                    .batch(if is_read { "COMMIT" } else { COMMIT })
                    .await?;
                Ok(value)
            };
            let result = result.await;
            if result.is_err() {
                connection.roll_back().await;
            }
            result
        };
        tokio::spawn(whole).await.map_err(|_| closed())?
    }

    async fn connection(&self, purpose: Purpose) -> Result<Connection> {
        let client = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => StoreError::Unavailable(explain(&error)),
            PoolError::Timeout(_) => silence(),
            other => StoreError::Unavailable(other.to_string()),
        })?;
        let patience = if purpose == Purpose::Upkeep {
            Duration::MAX
        } else {
            ANSWER_TIME
        };
        Ok(Connection::new(client, self.statements.clone(), patience))
    }

    pub async fn close(&self) {
        let _last = self.writer.acquire().await;
        self.pool.close();
    }
}

fn silence() -> StoreError {
    StoreError::Unavailable("it does not answer".into())
}

/// Whether the driver left a host because it takes no writes. It reports that only in the text of
/// an I/O error.
fn is_read_only_host(error: &tokio_postgres::Error) -> bool {
    error
        .source()
        .is_some_and(|cause| cause.to_string().contains("does not allow writes"))
}

/// Without the server's detail, which may quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) if cause.to_string().contains("UnsupportedCertVersion") => {
            "the server's certificate is of X.509 version 1; issue it again with a subjectAltName"
                .into()
        }
        (None, Some(_)) if is_read_only_host(error) => {
            "it is a standby or otherwise read-only, and no host in the URL takes writes".into()
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // Connections, a standby or an ended session, deadlocks, resources, locks, shutdowns and
        // timeouts, the system.
        const PASSING: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
        let is_passing = match error.code() {
            Some(&SqlState::IN_FAILED_SQL_TRANSACTION) => return Self::Aborted,
            Some(state) => PASSING.iter().any(|class| state.code().starts_with(class)),
            None => error.source().is_none_or(<dyn Error>::is::<std::io::Error>),
        };
        if is_passing {
            Self::Unavailable(explain(&error))
        } else {
            Self::Statement(explain(&error))
        }
    }
}
