//! Begins and commits a transaction, with the isolation level, planner settings and timeouts that
//! its [purpose](Purpose) needs.

use futures_util::{TryFutureExt, future::try_join};

use super::{Connection, abandoned::COMMIT_MARK};
use crate::{Result, StoreError, purpose::Purpose};

const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const SEARCH_PATH: &str = "SET LOCAL search_path = tidings";

/// Each query was written for one index, and these settings leave the planner no other choice. It
/// would otherwise pick another plan whenever a table happens to be nearly empty, and keep that
/// plan when the table has grown.
const PLANNER_SETTINGS: &str = "SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off";

/// Switches off the other limits that a role or a database may set, because the timeouts below take
/// their place. Nodes wait for each other's locks as a matter of course. `transaction_timeout`
/// exists only from PostgreSQL 17 on.
const NO_OTHER_TIMEOUTS: &str = "SET LOCAL lock_timeout = 0; \
     SELECT set_config('transaction_timeout', '0', true) \
     WHERE current_setting('transaction_timeout', true) <> '0'";

/// With these timeouts, a node that freezes in a transaction loses its locks well before its lease
/// expires.
const TIMEOUTS: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '4s'; SET LOCAL statement_timeout = '12s'";
const MAINTENANCE_TIMEOUTS: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL statement_timeout = 0";

/// Commits with a flush to disk, whatever the server's default, because a 2xx response promises
/// one. The `SELECT` also makes this fail if an earlier statement has failed, where a bare `COMMIT`
/// would roll back and report no error.
const DURABLE_COMMIT: &str = "SELECT set_config('synchronous_commit', 'on', true) \
                              WHERE current_setting('synchronous_commit') = 'off'; \
                              COMMIT";

/// Runs `work` in a transaction and commits it. After an error, the caller must roll back.
pub(super) async fn run<T, E, F>(
    connection: &Connection,
    purpose: Purpose,
    work: impl FnOnce(Connection) -> F,
) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
    E: From<StoreError>,
{
    let begin_sql = begin_sql(purpose);
    let begin = connection.execute_batch(&begin_sql).err_into::<E>();

    // `BEGIN` shares a round trip with the work's first statement. The two are sent, and answered,
    // in the order of these arguments.
    let ((), value) = try_join(begin, work(connection.clone())).await?;

    connection.commit().await?;
    Ok(value)
}

fn begin_sql(purpose: Purpose) -> String {
    let begin = match purpose {
        Purpose::Write
        | Purpose::Append
        | Purpose::LargeAppend
        | Purpose::Index
        | Purpose::Secondary
        | Purpose::Lease => {
            format!("{BEGIN_WRITE}; {SEARCH_PATH}; {PLANNER_SETTINGS}; {TIMEOUTS}")
        }
        Purpose::Read | Purpose::Poll => {
            format!("{BEGIN_READ}; {SEARCH_PATH}; {PLANNER_SETTINGS}; {TIMEOUTS}")
        }
        Purpose::Maintenance => format!("{BEGIN_WRITE}; {SEARCH_PATH}; {MAINTENANCE_TIMEOUTS}"),
        Purpose::Outbox => format!("{BEGIN_WRITE}; {TIMEOUTS}"),
    };
    format!("{begin}; {NO_OTHER_TIMEOUTS}")
}

pub(super) fn commit_sql(purpose: Purpose) -> String {
    match purpose {
        Purpose::Read | Purpose::Poll => "COMMIT".into(),
        Purpose::Maintenance => DURABLE_COMMIT.into(),
        _ => format!("{DURABLE_COMMIT} {COMMIT_MARK}"),
    }
}
