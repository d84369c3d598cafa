//! The task that writes the deliveries of large fan-outs, whose commits have stored only
//! [tiles](tidings_store::Tile).
//!
//! Each slice is a small transaction, which takes its organization's turn with all other writes. It
//! removes from the tiles what it adds to the waiting deliveries, so a crash repeats and skips
//! nothing.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use tidings_engine::{OrganizationSerial, Partitions};
use tidings_store::{Result, Store, Tx};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    clock::Clock,
    cluster::Cluster,
    effects::{AfterCommit, Effects},
};

const SLICE_DELIVERIES: usize = 1000;
/// How often the store is read for tiles without a wake-up, in case one was lost.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Expander {
    pub store: Store,
    pub clock: Clock,
    pub cluster: Cluster,
    pub after_commit: Arc<AfterCommit>,
    /// Notified when an organization may have new tiles.
    pub wake: Arc<Notify>,
}

impl Expander {
    pub async fn run(self) {
        loop {
            match self.expand_all().await {
                Ok(()) => _ = timeout(POLL_INTERVAL, self.wake.notified()).await,
                Err(error) => {
                    tracing::error!(%error, "a fan-out could not be expanded, and will be tried again");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Expands slices until none is left. Organizations take turns, so a small fan-out does not wait
    /// for a huge one.
    async fn expand_all(&self) -> Result<()> {
        let mut line = VecDeque::from(self.organizations_with_tiles().await?);
        let mut first_error = None;
        while let Some(organization) = line.pop_front() {
            match self.expand_slice(organization).await {
                Ok(true) => line.push_back(organization),
                Ok(false) => {}
                // One organization's failure must not stop the others.
                Err(error) => _ = first_error.get_or_insert(error),
            }

            if self.wake.notified().now_or_never().is_some() {
                let in_line: HashSet<_> = line.iter().copied().collect();
                let with_tiles = self.organizations_with_tiles().await?;
                line.extend(
                    with_tiles
                        .into_iter()
                        .filter(|other| !in_line.contains(other)),
                );
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    async fn organizations_with_tiles(&self) -> Result<Vec<OrganizationSerial>> {
        let held = self.cluster.held_partitions();
        self.store
            .read(async move |tx| tx.organizations_with_fan_outs(held).await)
            .await
    }

    /// Returns whether this node has more to expand for the organization.
    async fn expand_slice(&self, organization: OrganizationSerial) -> Result<bool> {
        let clock = self.clock.clone();
        let expand = async move |tx: Tx, _: Partitions| {
            tx.expand_fan_out(organization, SLICE_DELIVERIES, clock.now())
                .await
        };
        let Some(expansion) = self.cluster.write_for(organization, expand).await? else {
            return Ok(false);
        };

        if let Some(head) = expansion.new_head {
            let effects = Effects {
                expanded_head: Some((organization, head)),
                ..Effects::default()
            };
            self.after_commit.apply(effects).await;
        }
        Ok(!expansion.is_finished)
    }
}
