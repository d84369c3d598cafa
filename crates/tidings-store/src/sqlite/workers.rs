//! Threads that each own a connection and run whole transactions.
//!
//! A transaction is async code, so that it can serve a database across a network too. Here no
//! statement ever has to wait, so one poll on the connection's thread runs it all, and it crosses
//! threads once and not for each statement.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{Connection, checkpoints};
use crate::{Result, StoreError, Tx, sql};

const QUEUE: usize = 256;

/// `None` tells one worker to stop.
type Job = Option<Box<dyn FnOnce(&Connection) + Send>>;

/// What a worker does with its connection around the jobs that it is given.
#[derive(Clone, Copy)]
pub(crate) struct Duties {
    /// The statement that begins a transaction.
    pub begin: &'static str,
    /// Runs after a job has been answered, so its caller does not wait for it.
    pub after_job: fn(&rusqlite::Connection),
    pub before_close: fn(&rusqlite::Connection),
}

impl Duties {
    pub const READING: Self = Self {
        begin: "BEGIN",
        after_job: |_| {},
        before_close: |_| {},
    };
    pub const WRITING: Self = Self {
        begin: "BEGIN IMMEDIATE",
        before_close: checkpoints::move_all,
        ..Self::READING
    };
}

pub(crate) struct Workers {
    begin: &'static str,
    jobs: mpsc::Sender<Job>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Lets another thread use a worker's connection between transactions.
pub(crate) struct Errands(mpsc::Sender<Job>);

impl Errands {
    /// Blocks until it is done. `None` if the workers have stopped.
    pub fn run<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&rusqlite::Connection) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.0
            .blocking_send(Some(Box::new(move |connection| {
                drop(answer.send(errand(&connection.lock())))
            })))
            .ok()?;
        answered.blocking_recv().ok()
    }
}

impl Workers {
    pub fn errands(&self) -> Errands {
        Errands(self.jobs.clone())
    }

    pub fn start(
        name: &str,
        duties: Duties,
        connections: Vec<rusqlite::Connection>,
    ) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>(QUEUE);
        let queue = Arc::new(Mutex::new(queue));
        let spawn = |connection| {
            let (queue, connection) = (queue.clone(), Connection(Arc::new(Mutex::new(connection))));
            let next = move || queue.lock().blocking_recv()?;
            let work = move || {
                while let Some(job) = next() {
                    job(&connection);
                    (duties.after_job)(&connection.lock());
                }
                (duties.before_close)(&connection.lock());
            };
            thread::Builder::new().name(name.into()).spawn(work)
        };
        let threads = connections
            .into_iter()
            .map(spawn)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            begin: duties.begin,
            jobs,
            threads: Mutex::new(threads),
        })
    }

    pub async fn run<T, E, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let closed = || StoreError::Unavailable("it is closed".into());
        let (begin, (answer, answered)) = (self.begin, oneshot::channel());
        let job =
            move |connection: &Connection| drop(answer.send(transact(connection, begin, work)));
        self.jobs
            .send(Some(Box::new(job)))
            .await
            .map_err(|_| closed())?;
        answered.await.map_err(|_| closed())?
    }

    pub async fn close(&self) {
        let threads = std::mem::take(&mut *self.threads.lock());
        for _ in &threads {
            let _ = self.jobs.send(None).await;
        }
        let _ = tokio::task::spawn_blocking(|| {
            threads.into_iter().for_each(|thread| drop(thread.join()))
        })
        .await;
    }
}

fn transact<T, E: From<StoreError>, F: Future<Output = Result<T, E>>>(
    connection: &Connection,
    begin: &str,
    work: impl FnOnce(Tx) -> F,
) -> Result<T, E> {
    connection.execute(begin, &[])?;
    let result = match pin!(work(Tx(sql::Connection::Sqlite(connection.clone()))))
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(Ok(value)) => connection
            .execute("COMMIT", &[])
            .map(|_| value)
            .map_err(E::from),
        Poll::Ready(Err(error)) => Err(error),
        Poll::Pending => Err(StoreError::Statement(
            "a transaction waited for something outside it".into(),
        )
        .into()),
    };
    // After some errors SQLite has rolled back by itself.
    if !connection.lock().is_autocommit() {
        connection.execute("ROLLBACK", &[])?;
    }
    result
}
