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
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, error::SqlState};

use super::{
    CONNECT_TIMEOUT, RESPONSE_TIMEOUT,
    error::{describe, no_response},
    url::{DriverConnection, PostgresUrl},
};
use crate::{Result, StoreError};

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
    /// Returns `None` behind a connection pooler, where a client has no session of its own to
    /// listen in.
    pub(super) async fn unless_behind_pooler(url: &PostgresUrl) -> Result<Option<Self>> {
        if is_behind_pooler(url).await? {
            return Ok(None);
        }
        Ok(Some(Self {
            url: url.clone(),
            outgoing: Notify::new(),
            incoming: Notify::new(),
        }))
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
        let connect = timeout(CONNECT_TIMEOUT, self.url.connect(None));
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

/// Detects a connection pooler, which either rejects or drops a setting that is given when
/// connecting.
async fn is_behind_pooler(url: &PostgresUrl) -> Result<bool> {
    let probe = timeout(CONNECT_TIMEOUT, keeps_startup_setting(url));
    match probe.await.map_err(|_| no_response())? {
        Ok(is_kept) => Ok(!is_kept),
        Err(error) if error.code() == Some(&SqlState::PROTOCOL_VIOLATION) => Ok(true),
        Err(error) => Err(StoreError::Unavailable(describe(&error))),
    }
}

async fn keeps_startup_setting(url: &PostgresUrl) -> Result<bool, tokio_postgres::Error> {
    let (client, connection) = url.connect(Some("-c tidings.direct=on")).await?;
    tokio::spawn(connection);

    let sql = "SELECT WHERE current_setting('tidings.direct', true) = 'on'";
    let messages = client.simple_query(sql).await?;
    let has_row = messages
        .iter()
        .any(|message| matches!(message, SimpleQueryMessage::Row(_)));
    Ok(has_row)
}
