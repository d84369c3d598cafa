//! Opens the connections of the pool.

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, Error};

use super::PostgresUrl;

/// Switches off the role's `idle_session_timeout`. The server could otherwise close a connection
/// just as a request begins to use it, and that request would fail.
pub(super) const KEEP_IDLE_SESSION: &str = "SELECT set_config('idle_session_timeout', '0', false) \
     WHERE current_setting('idle_session_timeout', true) <> '0'";

pub(super) struct Connector {
    pub url: PostgresUrl,
    /// Whether each connection has a session of its own, which is not so behind a pooler.
    pub is_direct: bool,
}

impl deadpool_postgres::Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, mut connection) = self.url.connect(None).await?;
            if self.is_direct {
                // The connection is polled here, so that it closes if the pool stops waiting.
                tokio::select! {
                    result = client.batch_execute(KEEP_IDLE_SESSION) => result?,
                    Err(error) = &mut connection => return Err(error),
                }
            }

            let io_task = tokio::spawn(async {
                // If the connection fails, the client's statements report that.
                let _ = connection.await;
            });
            Ok((client, io_task))
        })
    }
}
