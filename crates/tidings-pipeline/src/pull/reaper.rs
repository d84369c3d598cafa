//! The task that ends the leases which run out while no worker asks for anything.
//!
//! Every node runs it, for the leases that it has granted and for those of nodes that are gone.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tidings_engine::Time;
use tidings_events::error::{Error, Result};
use tidings_store::{StoreError, Tx};
use tokio::time::{sleep, timeout};

use super::{Leasing, PullEndpoint, request::Request};

/// How often the store is read while this node has no lease to time, for those of nodes that have gone.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// No lease is shorter than this, so none can begin and run out unseen between two looks.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two looks, which lets leases that run out close together share a round.
const MIN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_LEASES_READ: usize = 8192;
const MAX_CONCURRENT_ROUNDS: usize = 16;

pub struct LeaseReaper(pub Arc<Leasing>);

impl LeaseReaper {
    pub async fn run(self) {
        let leasing = &self.0;
        loop {
            match self.reap().await {
                Ok(None) => _ = timeout(IDLE_INTERVAL, leasing.granted.notified()).await,
                Ok(Some(first_end)) => {
                    _ = timeout(BUSY_INTERVAL, leasing.writer.clock.sleep_until(first_end)).await
                }
                Err(Error::HeldAfterRestore) => sleep(BUSY_INTERVAL).await,
                Err(error) => {
                    tracing::error!(%error, "leases that have run out could not be ended");
                    sleep(BUSY_INTERVAL).await;
                }
            }
            sleep(MIN_INTERVAL).await;
        }
    }

    /// Ends the leases that have run out. Returns the end of the first that it found, if there was any.
    async fn reap(&self) -> Result<Option<Time>> {
        let leasing = &self.0;
        let now = leasing.writer.clock.now();
        let node = leasing.cluster.node_id();
        let read = async move |tx: Tx| {
            let first = tx.leases_ending_by(Time(i64::MAX), node, 1).await?.pop();
            let first_end = first.map(|(_, _, ends_at)| ends_at);
            let mut run_out = Vec::new();
            if first_end.is_some_and(|end| end <= now) {
                run_out = tx.leases_ending_by(now, node, MAX_LEASES_READ).await?;
            }
            Ok::<_, StoreError>((first_end, run_out))
        };
        let (first_end, run_out) = leasing.store.read(read).await?;
        let endpoints: BTreeSet<_> = run_out
            .into_iter()
            .map(|(organization, endpoint, _)| (organization, endpoint))
            .collect();

        let mut rounds = stream::iter(endpoints)
            .map(|(organization, serial)| {
                leasing.ask(
                    PullEndpoint {
                        organization,
                        serial,
                    },
                    Request::Reap,
                )
            })
            .buffer_unordered(MAX_CONCURRENT_ROUNDS);
        // One endpoint's failure must not stop the others.
        let mut first_error = None;
        while let Some(result) = rounds.next().await {
            match result {
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        first_error.map_or(Ok(first_end), Err)
    }
}
