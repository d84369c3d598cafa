//! The PostgreSQL backend: a small pool of connections, with a queue for each [purpose](Purpose) of
//! transaction.
//!
//! The backend relies on no setting or lock that outlives its transaction, so it also works behind
//! a connection pooler such as PgBouncer.

mod abandoned;
mod connection;
mod connector;
mod dialect;
mod error;
mod hosts;
mod listener;
mod pooler;
mod tls;
mod tls_settings;
mod transaction;
mod url;
mod values;

use std::{sync::Arc, time::Duration};

pub(crate) use connection::Connection;
use connection::StatementCache;
use connector::Connector;
use deadpool_postgres::{Manager, ManagerConfig, Pool, PoolError, Runtime};
use error::describe;
pub(crate) use error::no_response;
pub use listener::CommitListener;
use tokio::{sync::Semaphore, time::timeout};
use tokio_postgres::Config;
pub use url::PostgresUrl;

use crate::{
    Result, StoreError,
    purpose::{MAX_CONCURRENT_READS, Purpose},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Limits the wait for a server that says nothing at all, not even that a statement has timed out.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// The pool has a connection for each reader, and one for each of the six other [`Queues`].
const POOL_SIZE: usize = MAX_CONCURRENT_READS + 6;

/// The keys of Tidings' advisory locks. Each is "TDNG" in ASCII, followed by a number.
#[repr(i64)]
pub(crate) enum AdvisoryLock {
    Migrations = 0x5444_4e47_0001,
    Settings,
    Partitions,
    /// An organization's serial is added to this, for the lock on its deliveries.
    Deliveries = 0x5444_0000_0000_0000,
}

/// The queues in which transactions wait. A transaction holds a permit of its queue while it runs.
struct Queues {
    writes: Arc<Semaphore>,
    appends: Arc<Semaphore>,
    large_appends: Arc<Semaphore>,
    index_writes: Arc<Semaphore>,
    secondary_writes: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    coordination: Arc<Semaphore>,
}

impl Queues {
    fn new() -> Self {
        let with_permits = |permits| Arc::new(Semaphore::new(permits));
        Self {
            writes: with_permits(1),
            appends: with_permits(1),
            large_appends: with_permits(1),
            index_writes: with_permits(1),
            secondary_writes: with_permits(1),
            reads: with_permits(MAX_CONCURRENT_READS),
            coordination: with_permits(1),
        }
    }

    fn for_purpose(&self, purpose: Purpose) -> &Arc<Semaphore> {
        match purpose {
            Purpose::Write | Purpose::Maintenance | Purpose::Outbox => &self.writes,
            Purpose::Append => &self.appends,
            Purpose::LargeAppend => &self.large_appends,
            Purpose::Index => &self.index_writes,
            Purpose::Secondary => &self.secondary_writes,
            Purpose::Read => &self.reads,
            Purpose::Lease | Purpose::Poll => &self.coordination,
        }
    }
}

pub(crate) struct Database {
    url: PostgresUrl,
    pool: Pool,
    statements: Arc<StatementCache>,
    queues: Queues,
    pub listener: Option<CommitListener>,
}

impl Database {
    /// Creates a pool, and a listener for commits unless the server is behind a pooler.
    pub async fn connect(url: &PostgresUrl) -> Result<Arc<Self>> {
        // This ordinary connection comes first, so that its error is the one that is reported.
        let client = url.open_session(None).await?;
        abandoned::end_stalled_commits(&client).await;
        drop(client);

        if pooler::is_behind_pooler(url).await {
            tracing::info!(
                "PostgreSQL is behind a pooler, so nodes learn of each other's commits by polling"
            );
            return Ok(Self::new(url, None));
        }
        Ok(Self::new(url, Some(CommitListener::new(url))))
    }

    /// Creates a pool that connects when it is first used. Without a `listener`, it assumes that
    /// the server is behind a pooler.
    pub fn new(url: &PostgresUrl, listener: Option<CommitListener>) -> Arc<Self> {
        let is_direct = listener.is_some();
        let connector = Connector {
            url: url.clone(),
            is_direct,
        };
        // The connector has all the settings, so the manager's own stay empty.
        let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
        let pool = Pool::builder(manager)
            .max_size(POOL_SIZE)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(url.connect_timeout()))
            .build()
            .expect("it has a runtime");

        Arc::new(Self {
            url: url.clone(),
            pool,
            statements: Arc::new(StatementCache::new(is_direct)),
            queues: Queues::new(),
            listener,
        })
    }

    /// Waits in the queue for `purpose`, and then runs `work` in one transaction.
    pub async fn run<T, E, F>(
        self: &Arc<Self>,
        purpose: Purpose,
        work: impl FnOnce(Connection) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        // The wait is in the caller's own task, so that it ends if the caller gives up. Otherwise
        // abandoned work would pile up while the server is not responding.
        let queue = self.queues.for_purpose(purpose).clone();
        let permit = timeout(RESPONSE_TIMEOUT, queue.acquire_owned())
            .await
            .map_err(|_| no_response())?
            .map_err(|_| StoreError::closed())?;

        // The transaction has a task of its own, so that it runs to its end even if the caller
        // gives up.
        let database = self.clone();
        let task = tokio::spawn(async move {
            let _permit = permit;
            let connection = database.connection(purpose).await?;
            let result = transaction::run(&connection, purpose, work).await;
            if result.is_err() {
                connection.roll_back(&database.url).await;
            }
            result
        });
        task.await.map_err(|_| StoreError::closed())?
    }

    async fn connection(&self, purpose: Purpose) -> Result<Connection> {
        let client = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => StoreError::Unavailable(describe(&error)),
            PoolError::Timeout(_) => no_response(),
            other => StoreError::Unavailable(other.to_string()),
        })?;

        let response_timeout = if purpose == Purpose::Maintenance {
            Duration::MAX
        } else {
            RESPONSE_TIMEOUT
        };
        Ok(Connection::new(
            client,
            self.statements.clone(),
            response_timeout,
            transaction::commit_sql(purpose),
        ))
    }

    /// Waits for the writes that are queued, and then closes the pool.
    pub async fn close(&self) {
        let _permit = self.queues.writes.acquire().await;
        self.pool.close();
    }
}
