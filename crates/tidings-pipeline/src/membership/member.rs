//! A node's life: joining, keeping in step, joining again after its lease has run out, and leaving.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{CommitListener, Result, StoreError, Tx};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Membership, follower::Follower, lease::Lease};
use crate::{cluster::Standing, vault::master_key};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// However often the bell rings.
const POLL_SPACING: Duration = Duration::from_millis(4);
const LEAVING_TIME: Duration = Duration::from_secs(2);

pub struct Member {
    membership: Arc<Membership>,
    follower: Follower,
    lease: Lease,
}

impl Member {
    /// Returns when it sends for as much of its share as is free.
    pub async fn join(membership: &Arc<Membership>) -> Result<Self> {
        let mut member = Self::enter(membership).await?;
        member.take_share().await.map(|()| member)
    }

    async fn enter(membership: &Arc<Membership>) -> Result<Self> {
        let (old, standing) = (membership.cluster.standing().node, Standing::new());
        let node = standing.node;
        membership.cluster.update(|own| *own = standing);
        let (vault, now) = (membership.vault.clone(), membership.clock.now());
        let join = async move |tx: Tx| {
            master_key::lock_settings(&tx, &vault).await?;
            tx.hold_if_restored(now).await?;
            tx.leave_cluster(old).await.and(tx.join_cluster(node).await)
        };
        membership.store.write_lease(join).await?;

        // Whatever commits after the cursor is heard of, and whatever committed before is read
        // anew.
        let follower = Follower::start(membership, node).await?;
        membership.installation.refresh().await?;
        membership.after_commit.commits_missed();
        Ok(Self {
            membership: membership.clone(),
            follower,
            lease: Lease::new(node),
        })
    }

    async fn take_share(&mut self) -> Result<()> {
        self.lease.keep(&self.membership, true).await?;
        self.step().await?;
        self.membership.cluster.notify_peers();
        Ok(())
    }

    /// `stop` must come after the last outcome is recorded.
    pub async fn run(mut self, stop: CancellationToken) {
        let membership = self.membership.clone();
        tokio::select! {
            () = self.keep_in_step() => {}
            Some(never) = OptionFuture::from(membership.store.commit_listener().map(CommitListener::keep_connected)) => match never {},
            () = stop.cancelled() => {}
        }
        let node = membership.cluster.standing().node;
        membership.cluster.standing().ended.cancel();
        if !matches!(
            timeout(
                LEAVING_TIME,
                membership
                    .store
                    .write_lease(async move |tx| tx.leave_cluster(node).await)
            )
            .await,
            Ok(Ok(()))
        ) {
            tracing::warn!(
                "the lease could not be given back, so other nodes take over when it runs out"
            );
        }
    }

    async fn keep_in_step(&mut self) {
        let mut was_failing = false;
        loop {
            let is_leased = self.membership.cluster.standing().is_leased();
            let result = if is_leased {
                self.step().await
            } else {
                self.rejoin().await
            };
            match (&result, was_failing) {
                (Err(error @ StoreError::WrongMasterKey), _) => {
                    return tracing::error!(%error, "this node cannot go on");
                }
                (Err(error), false) => {
                    tracing::error!(%error, "this node is out of touch, and sends nothing for now")
                }
                (Ok(()), true) => tracing::info!("this node is in touch again"),
                _ => {}
            }
            was_failing = result.is_err();
            self.membership
                .cluster
                .update(|standing| standing.is_failing = was_failing);

            sleep(POLL_SPACING).await;
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                Some(()) = OptionFuture::from(self.membership.store.commit_listener().map(CommitListener::notified)) => {}
            }
        }
    }

    /// The lease is renewed only after a poll, so a node that has one has missed no notice.
    async fn step(&mut self) -> Result<()> {
        let nodes_changed = self.follower.poll(&self.membership).await?;
        self.lease.keep(&self.membership, nodes_changed).await
    }

    /// Nothing in memory is kept: after a failover, even what was committed may be gone.
    async fn rejoin(&mut self) -> Result<()> {
        let membership = &self.membership;
        membership.cluster.standing().ended.cancel();
        if !membership.cluster.held().is_empty() {
            tracing::warn!(
                "this node's lease has run out; attempts that it has not recorded will be made again"
            );
        }
        membership
            .cluster
            .update(|standing| standing.held = Partitions::NONE);
        membership
            .dispatcher
            .hold(Partitions::NONE, Inventory::default())
            .await;
        while membership
            .dispatcher
            .occupancy()
            .await
            .is_none_or(|occupancy| !occupancy.busy.is_empty())
        {
            sleep(POLL_INTERVAL).await;
        }
        membership.dispatcher.reset().await;
        membership.directory.forget();
        *self = Self::enter(membership).await?;
        self.take_share().await
    }
}
