//! Following what all nodes commit, by polling their notices.
//!
//! This node's own notices count too, because a commit whose reply from the database was lost is
//! known only by its notice.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::OrganizationSerial;
use tidings_store::{
    LEASE_DURATION, NodeId, Notice, NoticeCursor, Result, StoreError, Tx, join_queries,
};

use super::Membership;
use crate::cluster::{Cluster, FRESHNESS};

/// How long a notice is kept. A node that has a lease has polled within [`LEASE_DURATION`], so
/// every node has read a notice that is this old.
const NOTICE_RETENTION: Duration = LEASE_DURATION.saturating_mul(2);

pub(super) struct NoticeFollower {
    node: NodeId,
    /// How far the notices have been read.
    cursor: NoticeCursor,
    /// An earlier cursor. The notices up to it are deleted once it is older than
    /// [`NOTICE_RETENTION`].
    trim_cursor: NoticeCursor,
    trim_cursor_taken_at: Instant,
}

impl NoticeFollower {
    /// Starts at the present, so that only later commits are followed.
    pub async fn start(membership: &Arc<Membership>, node: NodeId) -> Result<Self> {
        let cluster = membership.cluster.clone();
        let read = async move |tx: Tx| current_cursor(&cluster, &tx, node).await;
        let cursor = membership.store.poll(read).await?;

        Ok(Self {
            node,
            trim_cursor: cursor.clone(),
            trim_cursor_taken_at: Instant::now(),
            cursor,
        })
    }

    /// Reads the new notices and applies them, which makes this node fresh. Returns whether a node
    /// has joined, left or given partitions up.
    pub async fn poll(&mut self, membership: &Arc<Membership>) -> Result<bool> {
        // Freshness counts from before the read, since a slow read may bring old news.
        let fresh_until = Instant::now() + FRESHNESS;

        let cluster = membership.cluster.clone();
        let directory = membership.directory.clone();
        let node = self.node;
        let since = self.cursor.clone();
        let read = async move |tx: Tx| {
            let (cursor, mut notice) = join_queries(
                current_cursor(&cluster, &tx, node),
                merged_notices(&tx, &since),
            )
            .await?;

            // Workers wait on any node, and the lanes are only on the holder.
            notice.pullable_in.extend(&notice.revised);
            let held = cluster.held_partitions();
            notice
                .revised
                .retain(|&organization| held.contains(organization));
            let snapshots = directory.each_current(&tx, &notice.revised).await?;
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
            .update_state(|state| state.fresh_until = fresh_until);

        self.trim_old_notices(membership).await?;
        Ok(nodes_changed)
    }

    /// Deletes the notices that every node has read. Only the holder of the first partition does
    /// so.
    async fn trim_old_notices(&mut self, membership: &Membership) -> Result<()> {
        if self.trim_cursor_taken_at.elapsed() <= NOTICE_RETENTION {
            return Ok(());
        }
        let old_cursor = std::mem::replace(&mut self.trim_cursor, self.cursor.clone());
        self.trim_cursor_taken_at = Instant::now();

        if membership.cluster.held_partitions().has_first_partition() {
            let trim = async move |tx: Tx| tx.trim_notices(&old_cursor).await;
            membership.store.write_lease(trim).await?;
        }
        Ok(())
    }
}

/// Returns the cursor that follows all the notices which `tx` sees. If the store no longer has this
/// node's lease, this ends the lease here too, and fails.
async fn current_cursor(cluster: &Cluster, tx: &Tx, node: NodeId) -> Result<NoticeCursor> {
    let Some(cursor) = tx.notice_cursor(node).await? else {
        cluster.end_lease();
        return Err(StoreError::Unavailable(
            "it has no lease for this node".into(),
        ));
    };
    Ok(cursor)
}

/// Reads the notices after `since`, and merges them into one.
async fn merged_notices(tx: &Tx, since: &NoticeCursor) -> Result<Notice> {
    let mut merged = Notice::default();
    let mut latest_heads = HashMap::new();
    let mut latest_unexpanded_heads = HashMap::new();
    let mut pullable = HashSet::new();
    let mut is_revoked_anywhere = false;
    tx.scan_notices(since, |notice| {
        keep_latest(&mut latest_heads, notice.heads);
        keep_latest(&mut latest_unexpanded_heads, notice.unexpanded_heads);
        merged.revised.extend(notice.revised);
        pullable.extend(notice.pullable);
        merged.pullable_in.extend(notice.pullable_in);
        merged.pulled.extend(notice.pulled);
        merged.access |= notice.access;
        is_revoked_anywhere |= notice.access && notice.revoked_in.is_empty();
        merged.revoked_in.extend(notice.revoked_in);
        merged.erasure |= notice.erasure;
        merged.erased_in.extend(notice.erased_in);
        merged.catalog |= notice.catalog;
        merged.outage |= notice.outage;
        merged.recovery |= notice.recovery;
        merged.nodes |= notice.nodes;
        merged.installation |= notice.installation;
    })
    .await?;

    if is_revoked_anywhere {
        merged.revoked_in.clear();
    }
    merged.heads = Vec::from_iter(latest_heads);
    merged.unexpanded_heads = Vec::from_iter(latest_unexpanded_heads);
    merged.pullable = Vec::from_iter(pullable);
    merged.revised.sort_unstable();
    merged.revised.dedup();
    Ok(merged)
}

fn keep_latest(
    latest_heads: &mut HashMap<OrganizationSerial, i64>,
    heads: Vec<(OrganizationSerial, i64)>,
) {
    for (organization, head) in heads {
        let latest = latest_heads.entry(organization).or_insert(head);
        *latest = head.max(*latest);
    }
}
