//! Following what all nodes commit. This node's own notices count too, for a commit whose answer
//! was lost.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::OrganizationSerial;
use tidings_store::{
    LEASE_DURATION, NodeId, Notice, NoticeCursor, Result, StoreError, Tx, join_queries,
};

use super::Membership;
use crate::cluster::FRESHNESS;

/// A node with a lease has polled within a lease's time, so by now all have read a notice.
const NOTICES_KEPT: Duration = LEASE_DURATION.saturating_mul(2);

pub(super) struct Follower {
    node: NodeId,
    cursor: NoticeCursor,
    /// What to trim up to, once it is old enough.
    earlier: (NoticeCursor, Instant),
}

async fn cursor(membership: &Arc<Membership>, tx: &Tx, node: NodeId) -> Result<NoticeCursor> {
    tx.notice_cursor(node).await?.ok_or_else(|| {
        membership.cluster.standing().ended.cancel();
        StoreError::Unavailable("it has no lease for this node".into())
    })
}

/// All of them as one.
async fn notices(tx: &Tx, since: &NoticeCursor) -> Result<Notice> {
    let (mut all, mut heads) = (Notice::default(), HashMap::<OrganizationSerial, i64>::new());
    tx.scan_notices(since, |notice| {
        for (organization, head) in notice.heads {
            heads
                .entry(organization)
                .and_modify(|known| *known = head.max(*known))
                .or_insert(head);
        }
        all.revised.extend(notice.revised);
        all.access |= notice.access;
        all.catalog |= notice.catalog;
        all.recovery |= notice.recovery;
        all.nodes |= notice.nodes;
        all.installation |= notice.installation;
    })
    .await?;
    all.revised.sort_unstable();
    all.revised.dedup();
    Ok(Notice {
        heads: Vec::from_iter(heads),
        ..all
    })
}

impl Follower {
    pub async fn start(membership: &Arc<Membership>, node: NodeId) -> Result<Self> {
        let parts = membership.clone();
        let cursor = membership
            .store
            .poll(async move |tx| cursor(&parts, &tx, node).await)
            .await?;
        Ok(Self {
            node,
            earlier: (cursor.clone(), Instant::now()),
            cursor,
        })
    }

    /// Returns whether a node has come, gone or given partitions up.
    pub async fn poll(&mut self, membership: &Arc<Membership>) -> Result<bool> {
        let (fresh_until, parts, node, since) = (
            Instant::now() + FRESHNESS,
            membership.clone(),
            self.node,
            self.cursor.clone(),
        );
        let read = async move |tx: Tx| {
            let (cursor, mut notice) =
                join_queries(cursor(&parts, &tx, node), notices(&tx, &since)).await?;

            let held = parts.cluster.held();
            notice.revised.retain(|&serial| held.contains(serial));
            let snapshots = parts.directory.each_current(&tx, &notice.revised).await?;
            Ok((cursor, notice, snapshots))
        };
        let (cursor, notice, snapshots) = membership.store.poll(read).await?;
        if notice.installation {
            membership.installation.refresh().await?;
        }
        self.cursor = cursor;
        let nodes_changed = notice.nodes;
        membership
            .after_commit
            .apply_polled(notice, snapshots, fresh_until)
            .await;
        membership
            .cluster
            .update(|standing| standing.fresh_until = fresh_until);

        if self.earlier.1.elapsed() > NOTICES_KEPT {
            let (old, _) =
                std::mem::replace(&mut self.earlier, (self.cursor.clone(), Instant::now()));
            if membership.cluster.held().has_first_partition() {
                membership
                    .store
                    .write_lease(async move |tx| tx.trim_notices(&old).await)
                    .await?;
            }
        }
        Ok(nodes_changed)
    }
}
