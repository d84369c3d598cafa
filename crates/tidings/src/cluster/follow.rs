//! Following what all nodes commit. This node's own notices count too, for a commit whose answer
//! was lost.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tidings_engine::OrganizationSerial;
use tidings_store::{Cursor, LEASE, NodeId, Notice, Result, StoreError, Tx, together};

use super::FRESHNESS;
use crate::{app::App, installation};

/// A node with a lease has polled within a lease's time, so by now all have read a notice.
const NOTICES_KEPT: Duration = LEASE.saturating_mul(2);

pub(super) struct Follower {
    node: NodeId,
    cursor: Cursor,
    /// What to trim up to, once it is old enough.
    earlier: (Cursor, Instant),
}

async fn cursor(app: &App, tx: &Tx, node: NodeId) -> Result<Cursor> {
    tx.cursor(node).await?.ok_or_else(|| {
        app.cluster.standing().ended.cancel();
        StoreError::Unavailable("it has no lease for this node".into())
    })
}

/// All of them as one.
async fn notices(tx: &Tx, since: &Cursor) -> Result<Notice> {
    let (mut all, mut heads) = (Notice::default(), HashMap::<OrganizationSerial, i64>::new());
    tx.notices(since, |notice| {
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
    pub async fn start(app: &App, node: NodeId) -> Result<Self> {
        let parts = app.clone();
        let cursor = app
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
    pub async fn poll(&mut self, app: &App) -> Result<bool> {
        let (fresh_until, parts, node, since) = (
            Instant::now() + FRESHNESS,
            app.clone(),
            self.node,
            self.cursor.clone(),
        );
        let read = async move |tx: Tx| {
            let (cursor, mut notice) =
                together(cursor(&parts, &tx, node), notices(&tx, &since)).await?;

            let held = parts.cluster.held();
            notice.revised.retain(|&serial| held.contains(serial));
            let snapshots = parts.directory.each_current(&tx, &notice.revised).await?;
            Ok((cursor, notice, snapshots))
        };
        let (cursor, notice, snapshots) = app.store.poll(read).await?;
        if notice.installation {
            installation::refresh(app).await?;
        }
        self.cursor = cursor;
        app.heed(&notice);
        snapshots
            .iter()
            .for_each(|snapshot| app.directory.remember(snapshot));
        app.dispatcher
            .heard(notice.heads, snapshots, fresh_until)
            .await;
        app.cluster
            .update(|standing| standing.fresh_until = fresh_until);

        if self.earlier.1.elapsed() > NOTICES_KEPT {
            let (old, _) =
                std::mem::replace(&mut self.earlier, (self.cursor.clone(), Instant::now()));
            if app.cluster.held().has_first() {
                app.store
                    .lease(async move |tx| tx.trim_notices(&old).await)
                    .await?;
            }
        }
        Ok(notice.nodes)
    }
}
