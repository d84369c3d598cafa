//! Waking the other nodes with `NOTIFY`. It says only "poll now", so one that is lost costs time
//! and nothing else.
//!
//! It is rung after a commit and not in it, because commits that notify are flushed one at a time.

use std::{convert::Infallible, future::poll_fn, time::Duration};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_postgres::{AsyncMessage, SimpleQueryMessage, error::SqlState};

use super::{ANSWER_TIME, CONNECT_TIME, PostgresUrl, explain, silence};
use crate::{Result, StoreError};

/// Under load, one ring stands for all the commits of this long.
const SPACING: Duration = Duration::from_millis(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Bell {
    url: PostgresUrl,
    to_ring: Notify,
    rung: Notify,
}

impl Bell {
    /// `None` behind a pooler, where a session is not ours to listen in. A pooler shows itself by
    /// refusing or dropping a setting that is given when connecting.
    pub(super) async fn if_direct(url: &PostgresUrl) -> Result<Option<Self>> {
        let ask = async {
            let (client, connection) = url.connect(Some("-c tidings.direct=on")).await?;
            tokio::spawn(connection);
            let answer = client
                .simple_query("SELECT WHERE current_setting('tidings.direct', true) = 'on'")
                .await?;
            Ok::<_, tokio_postgres::Error>(
                answer
                    .iter()
                    .any(|message| matches!(message, SimpleQueryMessage::Row(_))),
            )
        };
        let is_direct = match timeout(CONNECT_TIME, ask).await.map_err(|_| silence())? {
            Ok(is_direct) => is_direct,
            Err(error) if error.code() == Some(&SqlState::PROTOCOL_VIOLATION) => false,
            Err(error) => return Err(StoreError::Unavailable(explain(&error))),
        };
        Ok(is_direct.then(|| Self {
            url: url.clone(),
            to_ring: Notify::new(),
            rung: Notify::new(),
        }))
    }

    pub fn ring(&self) {
        self.to_ring.notify_one();
    }

    /// Returns when a node has rung since this last returned.
    pub async fn rung(&self) {
        self.rung.notified().await;
    }

    /// The bell works while this runs.
    pub async fn keep_connected(&self) -> Infallible {
        loop {
            let Err(error) = self.listen().await;
            tracing::debug!(%error, "wake-ups are interrupted");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    async fn listen(&self) -> Result<Infallible> {
        let connect = timeout(CONNECT_TIME, self.url.connect(None));
        let (client, mut connection) = connect.await.map_err(|_| silence())??;
        let hear = async {
            loop {
                let message = poll_fn(|context| connection.poll_message(context))
                    .await
                    .ok_or_else(silence)??;
                if let AsyncMessage::Notification(_) = message {
                    self.rung.notify_one();
                }
            }
        };
        let ring = async {
            let mut sql = "SET synchronous_commit = off; LISTEN tidings";
            loop {
                timeout(ANSWER_TIME, client.batch_execute(sql))
                    .await
                    .map_err(|_| silence())??;
                sleep(SPACING).await;
                self.to_ring.notified().await;
                sql = "NOTIFY tidings";
            }
        };
        tokio::select! {
            failure = hear => failure,
            failure = ring => failure,
        }
    }
}
