//! Renewing the lease, and taking or giving up partitions until this node has its share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{LEASE, NodeId, Notice, Result, Tx};
use tokio::time::timeout;

use crate::{app::App, directory::Snapshot};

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

    pub async fn keep(&mut self, app: &App, nodes_changed: bool) -> Result<()> {
        if nodes_changed {
            self.due = Instant::now();
        }
        if !self.leaving.is_empty() {
            self.release(app).await?;
        }
        let began = Instant::now();
        if began < self.due {
            return Ok(());
        }
        let (node, held) = (self.node, app.cluster.held());
        let (owned, may_claim) = (held | self.leaving, app.dispatcher.is_running());
        let Some(renewed) = app
            .store
            .lease(async move |tx| renew(&tx, node, owned, may_claim).await)
            .await?
        else {
            app.cluster.standing().ended.cancel();
            return Ok(());
        };
        app.cluster.update(|standing| {
            (standing.leased_until, standing.is_alone) =
                (began + LEASE - MARGIN, renewed.nodes == 1);
        });

        let Renewed {
            claimed,
            share,
            nodes,
            is_short,
        } = renewed;
        if !claimed.is_empty() {
            let parts = app.clone();
            let (inventory, snapshots) = app
                .store
                .poll(async move |tx| read_claimed(&parts, &tx, claimed).await)
                .await?;
            snapshots
                .iter()
                .for_each(|snapshot| app.directory.remember(snapshot));
            app.dispatcher.configure(snapshots).await;
            hold(app, held | claimed, inventory, nodes).await;
        } else if held.len() > share
            && let Some(occupancy) = app.dispatcher.occupancy().await
        {
            let surplus = held.surplus(share, occupancy.slow);
            self.leaving = self.leaving | surplus;
            hold(app, held - surplus, Inventory::default(), nodes).await;
        }
        self.due = if is_short {
            began
        } else {
            began + RENEWAL_INTERVAL
        };
        Ok(())
    }

    /// Gives up each partition that has fallen quiet.
    async fn release(&mut self, app: &App) -> Result<()> {
        let busy = app
            .dispatcher
            .occupancy()
            .await
            .map_or(Partitions::ALL, |occupancy| occupancy.busy);
        if (self.leaving - busy).is_empty() {
            return Ok(());
        }
        let (node, leaving) = (self.node, self.leaving & busy);
        let owned = app.cluster.held() | leaving;

        let release = async move |tx: Tx| {
            tx.renew(node, owned).await?;
            tx.announce(&Notice {
                nodes: true,
                ..Notice::default()
            })
            .await
        };
        // A node's writes take turns, so after this no slice of a sweep is still at work there.
        let Ok(turn) = timeout(TURN_TIME, app.store.write(async |_| Result::<()>::Ok(()))).await
        else {
            return Ok(());
        };
        turn?;
        // Even if its answer is lost, they may be another's by now.
        self.leaving = leaving;
        app.store.lease(release).await?;
        app.cluster.ring();
        Ok(())
    }
}

/// With the present settings of the organizations that this node knows, since it has not followed
/// their changes. A lane that it took to be paused would never read the store, and so never learn
/// better.
async fn read_claimed(
    app: &App,
    tx: &Tx,
    claimed: Partitions,
) -> Result<(Inventory, Vec<Arc<Snapshot>>)> {
    let inventory = tx.inventory(claimed).await?;
    let known = inventory
        .heads
        .iter()
        .map(|head| head.0)
        .filter(|&serial| app.directory.known(serial).is_some());
    let snapshots = app
        .directory
        .each_current(tx, &Vec::from_iter(known))
        .await?;
    Ok((inventory, snapshots))
}

async fn hold(app: &App, held: Partitions, gained: Inventory, nodes: usize) {
    app.cluster.update(|standing| standing.held = held);
    app.dispatcher.hold(held, gained).await;
    app.arrears.look_everywhere();
    app.wakers.recovery.notify_one();
    app.wakers.deactivation.notify_one();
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
    if !tx.renew(node, owned).await? {
        return Ok(None);
    }
    let (has_turn, any_died) = (tx.may_claim().await?, tx.remove_expired_nodes().await?);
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

    let share = Partitions::share(rank, live.len());
    let free = Partitions::ALL - nodes.iter().map(|other| other.partitions).collect();
    let wanted = free.pick(if may_claim {
        share.saturating_sub(owned.len())
    } else {
        0
    });
    let claimed = if has_turn { wanted } else { Partitions::NONE };
    if !claimed.is_empty() && !tx.renew(node, owned | claimed).await? {
        return Ok(None);
    }
    Ok(Some(Renewed {
        claimed,
        share,
        nodes: live.len(),
        is_short: claimed != wanted,
    }))
}
