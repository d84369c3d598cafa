//! Detects a connection pooler, such as PgBouncer or RDS Proxy, between this node and the server.

use tokio::time::timeout;
use tokio_postgres::SimpleQueryMessage;

use super::{PostgresUrl, RESPONSE_TIMEOUT, error::no_response};
use crate::Result;

/// Whether `url`, to which an ordinary connection has just succeeded, leads to a pooler.
///
/// A pooler drops or refuses a setting that is given when connecting, and each refuses in its own
/// way. So any failure counts, which is safe, because what works behind a pooler also works
/// without one.
pub(super) async fn is_behind_pooler(url: &PostgresUrl) -> bool {
    match keeps_startup_setting(url).await {
        Ok(is_kept) => !is_kept,
        Err(error) => {
            tracing::debug!(%error, "a connection with a start-up setting failed");
            true
        }
    }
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
