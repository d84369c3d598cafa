//! A node's life in the cluster: joining, keeping in step, joining again after its lease has run
//! out, and leaving.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{CommitListener, Result, StoreError, Tx};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Membership, follower::NoticeFollower, lease::Lease};
use crate::{cluster::NodeState, vault::master_key};

/// How long a node waits between polls if no other node notifies it.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The shortest pause between polls, however often other nodes notify this one.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(4);
/// How long a stopping node tries to give its lease back.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// The task that keeps this node in the cluster.
pub struct Member {
    membership: Arc<Membership>,
    follower: NoticeFollower,
    lease: Lease,
}

impl Member {
    /// Joins the cluster. Returns when this node sends for as much of its share as is free.
    pub async fn join(membership: &Arc<Membership>) -> Result<Self> {
        let mut member = Self::with_new_lease(membership).await?;
        member.claim_share().await?;
        Ok(member)
    }

    /// Keeps in step until `stop`, and then gives the lease back. `stop` must come after the last
    /// outcome has been recorded.
    pub async fn run(mut self, stop: CancellationToken) {
        let membership = self.membership.clone();
        let listener = membership.store.commit_listener();
        tokio::select! {
            () = self.keep_in_step() => {}
            Some(never) = OptionFuture::from(listener.map(CommitListener::keep_connected)) => {
                match never {}
            }
            () = stop.cancelled() => {}
        }

        let node = membership.cluster.state().node;
        membership.cluster.end_lease();
        let leave = async move |tx: Tx| tx.leave_cluster(node).await;
        let left = timeout(LEAVE_TIMEOUT, membership.store.write_lease(leave)).await;
        if !matches!(left, Ok(Ok(()))) {
            tracing::warn!(
                "the lease could not be given back, so other nodes take over when it runs out"
            );
        }
    }

    /// Takes a lease under a new id, with no partitions yet, and removes this node's previous lease
    /// if it had one.
    async fn with_new_lease(membership: &Arc<Membership>) -> Result<Self> {
        let previous_node = membership.cluster.state().node;
        let new_state = NodeState::new();
        let node = new_state.node;
        membership.cluster.update_state(|state| *state = new_state);

        let vault = membership.vault.clone();
        let now = membership.clock.now();
        let join = async move |tx: Tx| {
            master_key::lock_settings(&tx, &vault).await?;
            tx.hold_if_restored(now).await?;
            let left = tx.leave_cluster(previous_node).await;
            let joined = tx.join_cluster(node).await;
            left.and(joined)
        };
        membership.store.write_lease(join).await?;

        // The follower starts first. It hears of whatever commits after that, and whatever
        // committed before is then read anew.
        let follower = NoticeFollower::start(membership, node).await?;
        membership.installation.refresh().await?;
        membership.after_commit.commits_missed();
        Ok(Self {
            membership: membership.clone(),
            follower,
            lease: Lease::new(node),
        })
    }

    /// Claims what is free of this node's share, and tells the other nodes, so that they give up
    /// the rest.
    async fn claim_share(&mut self) -> Result<()> {
        let nodes_changed = true;
        self.lease.maintain(&self.membership, nodes_changed).await?;
        self.poll_and_renew().await?;
        self.membership.cluster.notify_peers();
        Ok(())
    }

    /// Returns only if the master key no longer fits the store.
    async fn keep_in_step(&mut self) {
        let mut was_failing = false;
        loop {
            let is_leased = self.membership.cluster.state().is_leased();
            let result = if is_leased {
                self.poll_and_renew().await
            } else {
                self.rejoin().await
            };

            match &result {
                Err(error @ StoreError::WrongMasterKey) => {
                    tracing::error!(%error, "this node cannot go on");
                    return;
                }
                Err(error) if !was_failing => {
                    tracing::error!(%error, "this node is out of touch, and sends nothing for now");
                }
                Ok(()) if was_failing => tracing::info!("this node is in touch again"),
                _ => {}
            }
            let is_failing = result.is_err();
            self.membership
                .cluster
                .update_state(|state| state.is_failing = is_failing);
            was_failing = is_failing;

            self.wait_for_next_poll().await;
        }
    }

    async fn wait_for_next_poll(&self) {
        sleep(MIN_POLL_PAUSE).await;

        let listener = self.membership.store.commit_listener();
        tokio::select! {
            () = sleep(POLL_INTERVAL) => {}
            Some(()) = OptionFuture::from(listener.map(CommitListener::notified)) => {}
        }
    }

    /// The lease is renewed only after a poll, so a node that has a lease has missed no notice.
    async fn poll_and_renew(&mut self) -> Result<()> {
        let nodes_changed = self.follower.poll(&self.membership).await?;
        self.lease.maintain(&self.membership, nodes_changed).await
    }

    /// Joins again after the lease has run out. Nothing in memory is kept, because after a failover
    /// of the database even what was committed may be gone.
    async fn rejoin(&mut self) -> Result<()> {
        let membership = &self.membership;
        membership.cluster.end_lease();
        if !membership.cluster.held_partitions().is_empty() {
            tracing::warn!(
                "this node's lease has run out; attempts that it has not recorded will be made \
                 again"
            );
        }

        membership
            .cluster
            .update_state(|state| state.held = Partitions::NONE);
        membership
            .dispatcher
            .assign_partitions(Partitions::NONE, Inventory::default())
            .await;
        self.wait_until_idle().await;
        membership.dispatcher.reset().await;
        membership.directory.clear();

        *self = Self::with_new_lease(membership).await?;
        self.claim_share().await
    }

    /// Waits until no partition has work in flight. If the dispatcher has stopped, this waits for
    /// ever.
    async fn wait_until_idle(&self) {
        loop {
            let occupancy = self.membership.dispatcher.occupancy().await;
            if occupancy.is_some_and(|occupancy| occupancy.busy.is_empty()) {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
