//! Tells the other nodes of a commit with PostgreSQL's `LISTEN` and `NOTIFY`.
//!
//! A notification says only "poll now". Nodes poll regularly anyway, so one that is lost causes a
//! delay and nothing worse. It is sent after a commit and not as part of it, because PostgreSQL
//! flushes commits that notify one at a time.

use std::{convert::Infallible, future::poll_fn, time::Duration};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_postgres::{AsyncMessage, Client};

use super::{
    RESPONSE_TIMEOUT,
    connector::KEEP_IDLE_SESSION,
    error::no_response,
    url::{DriverConnection, PostgresUrl},
};
use crate::Result;

/// Notifications are sent at least this far apart, so under load one stands for many commits.
const MIN_NOTIFY_INTERVAL: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// Sends and receives notifications of commits, on a connection of its own.
pub struct CommitListener {
    url: PostgresUrl,
    /// Signalled when this node has a notification to send.
    outgoing: Notify,
    /// Signalled when a notification has arrived.
    incoming: Notify,
}

impl CommitListener {
    /// `url` must not lead to a connection pooler, where a client has no session of its own to
    /// listen in.
    pub(super) fn new(url: &PostgresUrl) -> Self {
        Self {
            url: url.clone(),
            outgoing: Notify::new(),
            incoming: Notify::new(),
        }
    }

    /// Asks all nodes to poll now. It does not wait for the notification to be sent.
    pub fn notify(&self) {
        self.outgoing.notify_one();
    }

    /// Waits for a notification. It returns at once if one has arrived since it last returned.
    pub async fn notified(&self) {
        self.incoming.notified().await;
    }

    /// Keeps the listener connected. Notifications are sent and received only while this runs.
    pub async fn keep_connected(&self) -> Infallible {
        loop {
            let Err(error) = self.run_connection().await;
            tracing::debug!(%error, "wake-ups are interrupted");
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Connects, and then sends and receives notifications until the connection fails.
    async fn run_connection(&self) -> Result<Infallible> {
        let connect = timeout(self.url.connect_timeout(), self.url.connect(None));
        let (client, mut connection) = connect.await.map_err(|_| no_response())??;

        tokio::select! {
            failure = self.receive_notifications(&mut connection) => failure,
            failure = self.send_notifications(&client) => failure,
        }
    }

    async fn receive_notifications(&self, connection: &mut DriverConnection) -> Result<Infallible> {
        loop {
            let Some(message) = poll_fn(|context| connection.poll_message(context)).await else {
                return Err(no_response());
            };
            if let AsyncMessage::Notification(_) = message? {
                self.incoming.notify_one();
            }
        }
    }

    /// Subscribes to the channel, and then sends a notification whenever one is asked for.
    async fn send_notifications(&self, client: &Client) -> Result<Infallible> {
        execute(client, KEEP_IDLE_SESSION).await?;
        execute(client, "SET synchronous_commit = off; LISTEN tidings").await?;
        loop {
            sleep(MIN_NOTIFY_INTERVAL).await;
            self.outgoing.notified().await;
            execute(client, "NOTIFY tidings").await?;
        }
    }
}

async fn execute(client: &Client, sql: &str) -> Result<()> {
    timeout(RESPONSE_TIMEOUT, client.batch_execute(sql))
        .await
        .map_err(|_| no_response())??;
    Ok(())
}
