//! Worker threads that each own a connection and run whole transactions on it.
//!
//! A transaction is async code, so that the same code can serve a database across a network. On
//! SQLite no statement ever yields, so a single poll on the worker's thread runs the whole
//! transaction. It therefore crosses threads once, and not once for each statement.

use std::{
    mem,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{connection::Connection, wal};
use crate::{Result, StoreError};

const QUEUE_CAPACITY: usize = 256;

type Job = Box<dyn FnOnce(&Connection) + Send>;

enum Message {
    Run(Job),
    /// Stops the one worker that receives it.
    Stop,
}

/// What a worker does with its connection around the jobs that it is given.
#[derive(Clone, Copy)]
pub(super) struct WorkerConfig {
    /// The statement that begins a transaction.
    begin_sql: &'static str,
    /// Runs after a job's result has been sent, so that the job's caller does not wait for it.
    after_job: fn(&rusqlite::Connection),
    before_close: fn(&rusqlite::Connection),
}

impl WorkerConfig {
    pub const READER: Self = Self {
        begin_sql: "BEGIN",
        after_job: |_| {},
        before_close: |_| {},
    };
    pub const WRITER: Self = Self {
        begin_sql: "BEGIN IMMEDIATE",
        after_job: |_| {},
        before_close: wal::try_checkpoint,
    };
    pub const INDEXER: Self = Self {
        after_job: wal::checkpoint_index_if_due,
        ..Self::WRITER
    };
}

/// A group of workers that take jobs from one queue.
pub(super) struct Workers {
    begin_sql: &'static str,
    queue: mpsc::Sender<Message>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Workers {
    /// Starts a thread for each connection.
    pub fn start(
        thread_name: &str,
        config: WorkerConfig,
        connections: Vec<rusqlite::Connection>,
    ) -> Result<Self> {
        let (queue_tx, queue_rx) = mpsc::channel(QUEUE_CAPACITY);
        let queue_rx = Arc::new(Mutex::new(queue_rx));

        let mut threads = Vec::new();
        for connection in connections {
            let queue_rx = queue_rx.clone();
            let connection = Connection::new(connection);
            let thread = thread::Builder::new()
                .name(thread_name.into())
                .spawn(move || run_worker(&queue_rx, &connection, config))?;
            threads.push(thread);
        }

        Ok(Self {
            begin_sql: config.begin_sql,
            queue: queue_tx,
            threads: Mutex::new(threads),
        })
    }

    pub fn handle(&self) -> WorkerHandle {
        WorkerHandle(self.queue.clone())
    }

    /// Runs `work` in one transaction on the next free worker.
    pub async fn run<T, E, F>(
        &self,
        work: impl FnOnce(Connection) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let begin_sql = self.begin_sql;
        let (result_tx, result_rx) = oneshot::channel();
        let job: Job = Box::new(move |connection| {
            let result = run_transaction(connection, begin_sql, work);
            let _ = result_tx.send(result);
        });

        self.queue
            .send(Message::Run(job))
            .await
            .map_err(|_| StoreError::closed())?;
        result_rx.await.map_err(|_| StoreError::closed())?
    }

    /// Lets the workers finish the jobs that are queued, and waits for their threads to end.
    pub async fn close(&self) {
        let threads = mem::take(&mut *self.threads.lock());
        for _ in &threads {
            let _ = self.queue.send(Message::Stop).await;
        }

        let join_all = || {
            for thread in threads {
                let _ = thread.join();
            }
        };
        let _ = tokio::task::spawn_blocking(join_all).await;
    }
}

/// Lets another thread use a worker's connection between two transactions.
pub(super) struct WorkerHandle(mpsc::Sender<Message>);

impl WorkerHandle {
    /// Runs `action` on a worker's thread, and blocks until it is done. Returns `None` if the
    /// workers have stopped.
    pub fn run_blocking<T: Send + 'static>(
        &self,
        action: impl FnOnce(&rusqlite::Connection) -> T + Send + 'static,
    ) -> Option<T> {
        let (result_tx, result_rx) = oneshot::channel();
        let job: Job = Box::new(move |connection| {
            let result = action(&connection.lock());
            let _ = result_tx.send(result);
        });

        self.0.blocking_send(Message::Run(job)).ok()?;
        result_rx.blocking_recv().ok()
    }
}

fn run_worker(
    queue: &Mutex<mpsc::Receiver<Message>>,
    connection: &Connection,
    config: WorkerConfig,
) {
    loop {
        // The queue is unlocked at the end of this statement, so that another worker can take the
        // next job while this one runs.
        let message = queue.lock().blocking_recv();
        let Some(Message::Run(job)) = message else {
            break;
        };

        job(connection);
        (config.after_job)(&connection.lock());
    }
    (config.before_close)(&connection.lock());
}

fn run_transaction<T, E: From<StoreError>, F: Future<Output = Result<T, E>>>(
    connection: &Connection,
    begin_sql: &str,
    work: impl FnOnce(Connection) -> F,
) -> Result<T, E> {
    connection.execute(begin_sql, &[])?;
    let result = run_and_commit(connection, work);

    // A transaction that is still open has failed. After some errors, SQLite has already rolled it
    // back by itself.
    let is_still_open = !connection.lock().is_autocommit();
    if is_still_open {
        connection.execute("ROLLBACK", &[])?;
    }
    result
}

fn run_and_commit<T, E: From<StoreError>, F: Future<Output = Result<T, E>>>(
    connection: &Connection,
    work: impl FnOnce(Connection) -> F,
) -> Result<T, E> {
    let future = pin!(work(connection.clone()));
    let mut context = Context::from_waker(Waker::noop());
    let Poll::Ready(result) = future.poll(&mut context) else {
        let error = StoreError::Statement("a transaction waited for something outside it".into());
        return Err(error.into());
    };

    let value = result?;
    connection.execute("COMMIT", &[])?;
    Ok(value)
}
