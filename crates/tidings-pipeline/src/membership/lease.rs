//! Renewing the lease, and claiming or giving up partitions until this node has its fair share.
//!
//! A partition is given up in two stages. First the node stops sending for it, and the partition is
//! *leaving*. Once its attempts in flight have been recorded, it is *released* from the lease, and
//! another node can claim it. The partitions that a lease *owns* are those that are held and those
//! that are leaving.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{LEASE_DURATION, NodeId, Notice, Result, Tx};
use tokio::time::timeout;

use super::Membership;
use crate::{
    directory::{Directory, Snapshot},
    effects::Effects,
};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The node gives its lease up this long before the database would, to allow for clocks that run at
/// different speeds.
const EXPIRY_MARGIN: Duration = Duration::from_millis(500);
/// How long releasing a partition waits behind this node's other writes. After that, it is left for
/// the next round.
const MAX_WAIT_FOR_WRITES: Duration = Duration::from_millis(300);

pub(super) struct Lease {
    node: NodeId,
    /// The partitions that are no longer held, but whose attempts in flight have yet to be
    /// recorded.
    leaving: Partitions,
    next_renewal: Instant,
}

/// What a renewal of the lease has found and done.
struct Renewal {
    /// The partitions that it has added to the lease.
    claimed: Partitions,
    /// How many partitions this node should hold.
    fair_share: usize,
    live_nodes: usize,
    /// Whether some of this node's share is free, but could not be claimed because another node was
    /// claiming.
    was_claim_blocked: bool,
}

impl Lease {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            leaving: Partitions::NONE,
            next_renewal: Instant::now(),
        }
    }

    /// Releases the partitions that are ready for it. If a renewal is due, or if `nodes_changed`,
    /// this also renews the lease and moves towards the fair share.
    pub async fn maintain(
        &mut self,
        membership: &Arc<Membership>,
        nodes_changed: bool,
    ) -> Result<()> {
        if nodes_changed {
            self.next_renewal = Instant::now();
        }
        if !self.leaving.is_empty() {
            self.release_idle(membership).await?;
        }
        let began = Instant::now();
        if began < self.next_renewal {
            return Ok(());
        }

        let node = self.node;
        let held = membership.cluster.held_partitions();
        let owned = held | self.leaving;
        let may_claim = membership.dispatcher.is_running();
        let write = async move |tx: Tx| renew(&tx, node, owned, may_claim).await;
        let Some(renewal) = membership.store.write_lease(write).await? else {
            membership.cluster.end_lease();
            return Ok(());
        };
        membership.cluster.update_state(|state| {
            state.leased_until = began + LEASE_DURATION - EXPIRY_MARGIN;
            state.is_alone = renewal.live_nodes == 1;
        });

        if !renewal.claimed.is_empty() {
            let inventory = prepare_to_send(membership, renewal.claimed).await?;
            set_held(
                membership,
                held | renewal.claimed,
                inventory,
                renewal.live_nodes,
            )
            .await;
        } else if held.len() > renewal.fair_share
            && let Some(occupancy) = membership.dispatcher.occupancy().await
        {
            let surplus = held.surplus(renewal.fair_share, occupancy.slow);
            self.leaving = self.leaving | surplus;
            set_held(
                membership,
                held - surplus,
                Inventory::default(),
                renewal.live_nodes,
            )
            .await;
        }

        self.next_renewal = if renewal.was_claim_blocked {
            began
        } else {
            began + RENEWAL_INTERVAL
        };
        Ok(())
    }

    /// Releases each leaving partition that has no more work in flight.
    async fn release_idle(&mut self, membership: &Arc<Membership>) -> Result<()> {
        let occupancy = membership.dispatcher.occupancy().await;
        let busy = occupancy.map_or(Partitions::ALL, |occupancy| occupancy.busy);
        let idle = self.leaving - busy;
        if idle.is_empty() {
            return Ok(());
        }
        let still_leaving = self.leaving & busy;
        let still_owned = membership.cluster.held_partitions() | still_leaving;

        // A node's writes run one at a time. So once this empty one has run, no slice of a sweep is
        // still at work in the idle partitions.
        let empty_write = membership.store.write(async |_| Result::<()>::Ok(()));
        let Ok(written) = timeout(MAX_WAIT_FOR_WRITES, empty_write).await else {
            return Ok(());
        };
        written?;

        // The idle partitions are forgotten before the write, because they may be another node's
        // even if the write seems to fail.
        self.leaving = still_leaving;
        let node = self.node;
        let release = async move |tx: Tx| {
            tx.renew_lease(node, still_owned).await?;
            let notice = Notice {
                nodes: true,
                ..Notice::default()
            };
            tx.announce(&notice).await
        };
        membership.store.write_lease(release).await?;
        membership.cluster.notify_peers();
        Ok(())
    }
}

/// Renews the lease for the `owned` partitions, and claims free ones up to the fair share. Returns
/// `None` if the lease has run out.
///
/// If the database's reply to a claim is lost, the next renewal undoes the claim, since its `owned`
/// lacks those partitions.
async fn renew(
    tx: &Tx,
    node: NodeId,
    owned: Partitions,
    may_claim: bool,
) -> Result<Option<Renewal>> {
    if !tx.renew_lease(node, owned).await? {
        return Ok(None);
    }
    let has_claim_lock = tx.try_lock_partitions().await?;
    let has_removed_nodes = tx.remove_expired_nodes().await?;
    let notice = Notice {
        nodes: has_removed_nodes,
        ..Notice::default()
    };
    tx.announce(&notice).await?;

    let nodes = tx.nodes().await?;
    let live_ids: Vec<_> = nodes
        .iter()
        .filter(|other| other.is_live)
        .map(|other| other.id)
        .collect();
    let Some(rank) = live_ids.iter().position(|id| *id == node) else {
        return Ok(None);
    };
    let fair_share = Partitions::fair_share(rank, live_ids.len());

    let taken: Partitions = nodes.iter().map(|other| other.partitions).collect();
    let free = Partitions::ALL - taken;
    let wanted_count = if may_claim {
        fair_share.saturating_sub(owned.len())
    } else {
        0
    };
    let wanted = free.pick(wanted_count);
    let claimed = if has_claim_lock {
        wanted
    } else {
        Partitions::NONE
    };
    if !claimed.is_empty() && !tx.renew_lease(node, owned | claimed).await? {
        return Ok(None);
    }

    Ok(Some(Renewal {
        claimed,
        fair_share,
        live_nodes: live_ids.len(),
        was_claim_blocked: claimed != wanted,
    }))
}

/// Gives the lanes the current settings for newly claimed partitions, and returns what is waiting
/// in those partitions.
async fn prepare_to_send(membership: &Membership, claimed: Partitions) -> Result<Inventory> {
    let directory = membership.directory.clone();
    let read = async move |tx: Tx| read_claimed(&directory, &tx, claimed).await;
    let (inventory, snapshots) = membership.store.poll(read).await?;

    let effects = Effects {
        snapshots,
        ..Effects::default()
    };
    membership.after_commit.apply(effects).await;
    Ok(inventory)
}

/// Reads what is waiting in the `claimed` partitions, and the current settings of those of their
/// organizations that are cached.
///
/// This node has not followed changes to those organizations, so its snapshots may be old. A lane
/// that it wrongly took to be paused would never read the store, and so would never learn better.
async fn read_claimed(
    directory: &Directory,
    tx: &Tx,
    claimed: Partitions,
) -> Result<(Inventory, Vec<Arc<Snapshot>>)> {
    let inventory = tx.inventory(claimed).await?;
    let cached_organizations: Vec<_> = inventory
        .heads
        .iter()
        .map(|&(organization, _)| organization)
        .filter(|&organization| directory.cached(organization).is_some())
        .collect();
    let snapshots = directory.each_current(tx, &cached_organizations).await?;
    Ok((inventory, snapshots))
}

/// Makes this node send for `held` from now on. `gained` is what waits in the partitions that are
/// new to it.
async fn set_held(membership: &Membership, held: Partitions, gained: Inventory, live_nodes: usize) {
    membership.cluster.update_state(|state| state.held = held);
    membership
        .after_commit
        .partitions_changed(held, gained)
        .await;
    tracing::info!(
        partitions = held.len(),
        nodes = live_nodes,
        "this node's share of the sending has changed"
    );
}
