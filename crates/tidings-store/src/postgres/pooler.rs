//! Detects a connection pooler, such as PgBouncer or RDS Proxy, between this node and the server.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_postgres::SimpleQueryMessage;

use super::{PostgresUrl, RESPONSE_TIMEOUT, error::no_response};
use crate::Result;

/// How often the probe must fail before that counts, and the pause between its tries.
const TRIES: usize = 3;
const PAUSE: Duration = Duration::from_millis(200);

/// Whether `url`, to which an ordinary connection has just succeeded, leads to a pooler.
///
/// A pooler drops or refuses a setting that is given when connecting, and each refuses in its own
/// way. So any failure counts if it repeats. That is safe, because what works behind a pooler also
/// works without one.
pub(super) async fn is_behind_pooler(url: &PostgresUrl) -> bool {
    for try_number in 1..=TRIES {
        match keeps_startup_setting(url).await {
            Ok(is_kept) => return !is_kept,
            Err(_) if try_number < TRIES => sleep(PAUSE).await,
            Err(error) => tracing::info!(%error, "a start-up setting is refused, as by a pooler"),
        }
    }
    true
}

async fn keeps_startup_setting(url: &PostgresUrl) -> Result<bool> {
    let client = url.open_session(Some("-c tidings.direct=on")).await?;

    let sql = "SELECT WHERE current_setting('tidings.direct', true) = 'on'";
    let messages = timeout(RESPONSE_TIMEOUT, client.simple_query(sql))
        .await
        .map_err(|_| no_response())??;
    let has_row = messages
        .iter()
        .any(|message| matches!(message, SimpleQueryMessage::Row(_)));
    Ok(has_row)
}
