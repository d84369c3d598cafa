//! Renewing the lease, and taking or giving up partitions until this node has its share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{LEASE_DURATION, NodeId, Notice, Result, Tx};
use tokio::time::timeout;

use super::Membership;
use crate::{directory::Snapshot, effects::Effects};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The node gives its lease up this long before the database would, for clocks that run at
/// different speeds.
const MARGIN: Duration = Duration::from_millis(500);
/// Giving up a partition waits this long behind other writes, and is otherwise left for the next
/// step.
const TURN_TIME: Duration = Duration::from_millis(300);

pub(super) struct Lease {
    node: NodeId,
    /// Beside those that are held: ones whose attempts in flight have yet to be recorded.
    leaving: Partitions,
    due: Instant,
}

struct Renewed {
    claimed: Partitions,
    share: usize,
    nodes: usize,
    /// Some of its share is free, and another node was claiming.
    is_short: bool,
}

impl Lease {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            leaving: Partitions::NONE,
            due: Instant::now(),
        }
    }

    pub async fn keep(&mut self, membership: &Arc<Membership>, nodes_changed: bool) -> Result<()> {
        if nodes_changed {
            self.due = Instant::now();
        }
        if !self.leaving.is_empty() {
            self.release(membership).await?;
        }
        let began = Instant::now();
        if began < self.due {
            return Ok(());
        }
        let (node, held) = (self.node, membership.cluster.held());
        let (owned, may_claim) = (held | self.leaving, membership.dispatcher.is_running());
        let Some(renewed) = membership
            .store
            .write_lease(async move |tx| renew(&tx, node, owned, may_claim).await)
            .await?
        else {
            membership.cluster.standing().ended.cancel();
            return Ok(());
        };
        membership.cluster.update(|standing| {
            (standing.leased_until, standing.is_alone) =
                (began + LEASE_DURATION - MARGIN, renewed.nodes == 1);
        });

        let Renewed {
            claimed,
            share,
            nodes,
            is_short,
        } = renewed;
        if !claimed.is_empty() {
            let parts = membership.clone();
            let (inventory, snapshots) = membership
                .store
                .poll(async move |tx| read_claimed(&parts, &tx, claimed).await)
                .await?;
            let effects = Effects {
                snapshots,
                ..Effects::default()
            };
            membership.after_commit.apply(effects).await;
            hold(membership, held | claimed, inventory, nodes).await;
        } else if held.len() > share
            && let Some(occupancy) = membership.dispatcher.occupancy().await
        {
            let surplus = held.surplus(share, occupancy.slow);
            self.leaving = self.leaving | surplus;
            hold(membership, held - surplus, Inventory::default(), nodes).await;
        }
        self.due = if is_short {
            began
        } else {
            began + RENEWAL_INTERVAL
        };
        Ok(())
    }

    /// Gives up each partition that has fallen quiet.
    async fn release(&mut self, membership: &Arc<Membership>) -> Result<()> {
        let busy = membership
            .dispatcher
            .occupancy()
            .await
            .map_or(Partitions::ALL, |occupancy| occupancy.busy);
        if (self.leaving - busy).is_empty() {
            return Ok(());
        }
        let (node, leaving) = (self.node, self.leaving & busy);
        let owned = membership.cluster.held() | leaving;

        let release = async move |tx: Tx| {
            tx.renew_lease(node, owned).await?;
            tx.announce(&Notice {
                nodes: true,
                ..Notice::default()
            })
            .await
        };
        // A node's writes take turns, so after this no slice of a sweep is still at work there.
        let Ok(turn) = timeout(
            TURN_TIME,
            membership.store.write(async |_| Result::<()>::Ok(())),
        )
        .await
        else {
            return Ok(());
        };
        turn?;
        // Even if its answer is lost, they may be another's by now.
        self.leaving = leaving;
        membership.store.write_lease(release).await?;
        membership.cluster.notify_peers();
        Ok(())
    }
}

/// With the present settings of the organizations that this node knows, since it has not followed
/// their changes. A lane that it took to be paused would never read the store, and so never learn
/// better.
async fn read_claimed(
    membership: &Arc<Membership>,
    tx: &Tx,
    claimed: Partitions,
) -> Result<(Inventory, Vec<Arc<Snapshot>>)> {
    let inventory = tx.inventory(claimed).await?;
    let known = inventory
        .heads
        .iter()
        .map(|head| head.0)
        .filter(|&serial| membership.directory.known(serial).is_some());
    let snapshots = membership
        .directory
        .each_current(tx, &Vec::from_iter(known))
        .await?;
    Ok((inventory, snapshots))
}

async fn hold(membership: &Arc<Membership>, held: Partitions, gained: Inventory, nodes: usize) {
    membership.cluster.update(|standing| standing.held = held);
    membership
        .after_commit
        .partitions_changed(held, gained)
        .await;
    tracing::info!(
        partitions = held.len(),
        nodes,
        "this node's share of the sending has changed"
    );
}

/// `None` if the lease has run out. A claim whose answer is lost is undone by the next renewal.
async fn renew(
    tx: &Tx,
    node: NodeId,
    owned: Partitions,
    may_claim: bool,
) -> Result<Option<Renewed>> {
    if !tx.renew_lease(node, owned).await? {
        return Ok(None);
    }
    let (has_turn, any_died) = (
        tx.try_lock_partitions().await?,
        tx.remove_expired_nodes().await?,
    );
    tx.announce(&Notice {
        nodes: any_died,
        ..Notice::default()
    })
    .await?;
    let nodes = tx.nodes().await?;
    let live: Vec<_> = nodes
        .iter()
        .filter(|other| other.is_live)
        .map(|other| other.id)
        .collect();
    let Some(rank) = live.iter().position(|id| *id == node) else {
        return Ok(None);
    };

    let share = Partitions::fair_share(rank, live.len());
    let free = Partitions::ALL - nodes.iter().map(|other| other.partitions).collect();
    let wanted = free.pick(if may_claim {
        share.saturating_sub(owned.len())
    } else {
        0
    });
    let claimed = if has_turn { wanted } else { Partitions::NONE };
    if !claimed.is_empty() && !tx.renew_lease(node, owned | claimed).await? {
        return Ok(None);
    }
    Ok(Some(Renewed {
        claimed,
        share,
        nodes: live.len(),
        is_short: claimed != wanted,
    }))
}
