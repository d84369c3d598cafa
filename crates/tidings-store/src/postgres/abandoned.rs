//! Ends the work that the server is still doing for a client that has stopped waiting.
//!
//! The server limits a statement with `statement_timeout`, but not a commit. While a synchronous
//! standby is away, a commit waits for it without end, even after its client has disconnected. Each
//! such commit keeps its locks and one of the server's connections.

use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{PostgresUrl, error::no_response};
use crate::Result;

/// An SQL comment on each commit for which a node waits only a limited time. It tells those commits
/// from other programs', so it must be the same in every release.
pub(super) const COMMIT_MARK: &str = "/* tidings: limited wait */";

/// How long each step of cleaning up may take. All of them end before the next transaction of the
/// same queue can time out, which bounds how many run at once.
const STEP_TIMEOUT: Duration = Duration::from_secs(4);

/// Ends whatever the server is doing on a connection that has timed out, and then closes it.
pub(super) async fn clean_up(url: PostgresUrl, client: ClientWrapper) {
    let end_commits = async {
        let other_client = url.open_session(None).await?;
        end_stalled_commits(&other_client).await;
        Result::<()>::Ok(())
    };
    let _ = timeout(STEP_TIMEOUT, end_commits).await;

    // A cancel request works even when the server has no connection to spare. A pooler passes it on
    // only while the client is connected, so this waits for the cancelled statement to end.
    let cancel = async {
        url.cancel_statement(&client).await?;
        client.check_connection().await
    };
    let _ = timeout(STEP_TIMEOUT, cancel).await;
}

/// Ends every node's commits that have waited for a standby for longer than a statement may take.
/// Unlike a cancel request, this also works through RDS Proxy, and for a node that has died.
pub(super) async fn end_stalled_commits(client: &Client) {
    match terminate_stalled_sessions(client).await {
        Ok(0) => {}
        Ok(commits) => tracing::warn!(
            commits,
            "no synchronous standby of PostgreSQL confirms commits, so nothing can be written. \
             Bring one back, or change synchronous_standby_names"
        ),
        Err(error) => tracing::debug!(%error, "stalled commits could not be looked for"),
    }
}

/// Returns the number of sessions that it ended.
async fn terminate_stalled_sessions(client: &Client) -> Result<usize> {
    // The sessions are terminated and not cancelled, because a cancelled commit reports success to
    // a client that is still there. Only the role that logged in may terminate them.
    let sql = format!(
        "SET LOCAL ROLE NONE;
         SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND usename = session_user AND wait_event = 'SyncRep'
         AND strpos(query, '{COMMIT_MARK}') > 0 AND query_start < now() - interval '12 seconds'"
    );
    let messages = timeout(STEP_TIMEOUT, client.simple_query(&sql))
        .await
        .map_err(|_| no_response())??;

    let is_row = |message: &&SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(_));
    Ok(messages.iter().filter(is_row).count())
}
