//! The queries by which nodes that share a PostgreSQL database coordinate.
//!
//! - A *partition* is one of 64 fixed groups of organizations. Only the node that holds a partition
//!   sends its deliveries.
//! - A *lease* is a node's row in `nodes`, which lists the partitions that the node holds. It
//!   expires unless the node renews it.
//! - A *fence* is a lock that a write takes on its node's lease. The lease cannot be removed until
//!   that write ends, so a node that takes over never races with a write of the previous holder.
//! - A *notice* is a row that a transaction leaves to tell the other nodes what it changed. Every
//!   node polls for new notices.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions};

use crate::{
    Json, Result, Statements, Then, Tx,
    postgres::AdvisoryLock,
    postgres_schema::restored::IS_ORIGINAL,
    sql::{Param, define_column, params},
};

/// How long a lease lasts after it is taken or renewed, measured on the database's clock.
pub const LEASE_DURATION: Duration = Duration::from_secs(10);

/// Identifies a node for the life of one lease. A node draws a new random id for each lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub i64);

define_column!(NodeId, |id| Param::Integer(id.0), Integer(number) => Some(Self(number)));

/// A node's lease, as it is stored.
pub struct Node {
    pub id: NodeId,
    pub partitions: Partitions,
    /// Whether the lease has yet to expire. The partitions of an expired lease become free once the
    /// node's last write has ended.
    pub is_live: bool,
}

/// The changes of one transaction that other nodes must follow. It is stored as JSON, and nodes of
/// two different releases may read each other's notices.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    /// The organizations whose streams grew, each with its stream's last sequence.
    pub heads: Vec<(OrganizationSerial, i64)>,
    /// The same for the streams that grew beyond their [watermark](crate::Tile). The lanes learn of
    /// those events only when the watermark has passed them, which is announced in `heads`.
    pub unexpanded_heads: Vec<(OrganizationSerial, i64)>,
    /// The pull endpoints that may have something new for their workers.
    pub pullable: Vec<EndpointSerial>,
    /// The organizations in which any pull endpoint may.
    pub pullable_in: Vec<OrganizationSerial>,
    /// How much of their plans' rates organizations have spent on leases.
    pub pulled: Vec<Pulled>,
    /// The organizations whose settings changed.
    pub revised: Vec<OrganizationSerial>,
    /// A credential, a source or an organization was deleted.
    pub access: bool,
    /// The organizations that owned what was deleted. If none is named, it may have been any.
    pub revoked_in: Vec<OrganizationSerial>,
    /// The catalog of event types changed.
    pub catalog: bool,
    /// A resend or a replay was requested.
    pub recovery: bool,
    /// An outage of a pull endpoint has ended, or the endpoint is due to be deactivated.
    pub outage: bool,
    /// An erasure was requested.
    pub erasure: bool,
    /// The organizations in which events were erased, of which no node may keep a copy in memory.
    pub erased_in: Vec<OrganizationSerial>,
    /// A node has joined, left or released partitions.
    pub nodes: bool,
    /// The stored settings have changed, or the store was held or resumed.
    pub installation: bool,
}

/// Leases that count against a plan's rate, which the node that sends for the organization must know of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pulled {
    pub organization: OrganizationSerial,
    pub deliveries_per_minute: u32,
    pub count: usize,
}

/// How far a node has read the notices: a PostgreSQL snapshot in its text form, which says which
/// transactions had committed. A counter would not do, because transactions do not commit in the
/// order in which they draw numbers.
#[derive(Clone, Debug)]
pub struct NoticeCursor(String);

/// The methods of this block work on both databases. On SQLite, which has no other nodes, they do
/// nothing.
impl Tx {
    /// Takes the lock that serializes changes of settings across all nodes, so that this
    /// transaction can check a condition and then write. The lock is held until the transaction
    /// ends.
    pub async fn lock_settings(&self) -> Result<()> {
        if self.is_shared() {
            let sql = "SELECT pg_advisory_xact_lock(?1)";
            self.execute(sql, params![AdvisoryLock::Settings as i64])
                .await?;
        }
        Ok(())
    }

    /// Takes the lock on each organization's waiting deliveries, until the transaction ends. Any node
    /// serves a pull endpoint's workers, and these locks make it take turns with the holder of the
    /// partition. They must come before any lock on a row.
    pub async fn lock_deliveries(
        &self,
        organizations: impl IntoIterator<Item = OrganizationSerial>,
    ) -> Result<()> {
        if self.is_shared() {
            let in_lock_order = BTreeSet::from_iter(organizations).into_iter();
            let locks = in_lock_order.map(|organization| {
                vec![Param::Integer(
                    AdvisoryLock::Deliveries as i64 + organization.0,
                )]
            });
            let sql = "SELECT CAST(1 AS BIGINT) FROM pg_advisory_xact_lock(CAST(?1 AS BIGINT))";
            self.query_optional_each::<i64>(sql, locks.collect())
                .await?;
        }
        Ok(())
    }

    /// Leaves a notice for the other nodes, unless it is empty.
    pub async fn announce(&self, notice: &Notice) -> Result<()> {
        let mut statements = Statements::default();
        self.add_announcement(&mut statements, notice);
        self.run_all(statements, Then::Continue).await
    }

    /// Wakes the workers that wait for these endpoints on any node, after their waiting deliveries have
    /// been changed. An endpoint that has no workers is ignored there.
    pub async fn announce_pullable(
        &self,
        endpoints: impl IntoIterator<Item = EndpointSerial>,
    ) -> Result<()> {
        self.announce(&Notice {
            pullable: Vec::from_iter(endpoints),
            ..Notice::default()
        })
        .await
    }

    /// Has `statements` do the work of [`Tx::announce`].
    pub fn add_announcement(&self, statements: &mut Statements<'_>, notice: &Notice) {
        if self.is_shared() && *notice != Notice::default() {
            let json = Param::Text(json!(notice).to_string().into());
            statements.add("INSERT INTO notices (notice) VALUES (?1)", vec![vec![json]]);
        }
    }
}

/// The methods of this block work only on PostgreSQL.
impl Tx {
    /// Gives a node a lease, with no partitions yet.
    pub async fn join_cluster(&self, node: NodeId) -> Result<()> {
        // A restored dump has notices with another server's transaction ids. Those that are ahead
        // of this server's ids would seem new at every poll.
        let sql = "DELETE FROM notices WHERE xid > pg_snapshot_xmax(pg_current_snapshot())";
        self.execute(sql, &[]).await?;

        let sql = "INSERT INTO nodes \
                   VALUES (?1, clock_timestamp() + ?2::bigint * interval '1 second', 0)";
        self.execute(sql, params![node, LEASE_DURATION.as_secs() as i64])
            .await?;

        self.announce_nodes_changed().await
    }

    /// Removes a node's lease, which frees its partitions.
    pub async fn leave_cluster(&self, node: NodeId) -> Result<()> {
        self.execute("DELETE FROM nodes WHERE id = ?1", params![node])
            .await?;
        self.announce_nodes_changed().await
    }

    async fn announce_nodes_changed(&self) -> Result<()> {
        let notice = Notice {
            nodes: true,
            ..Notice::default()
        };
        self.announce(&notice).await
    }

    /// Extends a node's lease and sets its partitions. Returns false if the lease has already
    /// expired. To add partitions, first call [`Tx::try_lock_partitions`].
    pub async fn renew_lease(&self, node: NodeId, partitions: Partitions) -> Result<bool> {
        let sql = "UPDATE nodes \
                   SET expires_at = clock_timestamp() + ?2::bigint * interval '1 second', \
                       partitions = ?3
                   WHERE id = ?1 AND expires_at > clock_timestamp()";
        let lease_seconds = LEASE_DURATION.as_secs() as i64;
        let updated = self
            .execute(sql, params![node, lease_seconds, partitions])
            .await?;
        Ok(updated == 1)
    }

    /// Tries to take the lock for claiming partitions. If this returns true, no other node claims a
    /// partition until this transaction ends.
    pub async fn try_lock_partitions(&self) -> Result<bool> {
        let sql = "SELECT pg_try_advisory_xact_lock(?1)";
        let is_locked = self
            .query_optional(sql, params![AdvisoryLock::Partitions as i64])
            .await?;
        Ok(is_locked == Some(true))
    }

    /// Locks a node's lease, or returns false if it has expired. If this returns true, no other
    /// node gets the node's partitions until this transaction ends.
    pub async fn fence(&self, node: NodeId) -> Result<bool> {
        let sql =
            "SELECT FROM nodes WHERE id = ?1 AND expires_at > clock_timestamp() FOR KEY SHARE";
        let locked_rows = self.execute(sql, params![node]).await?;
        Ok(locked_rows == 1)
    }

    /// Removes the expired leases, except those that a write has fenced. Returns whether it removed
    /// any.
    pub async fn remove_expired_nodes(&self) -> Result<bool> {
        let sql = "DELETE FROM nodes WHERE id IN
                   (SELECT id FROM nodes WHERE expires_at <= clock_timestamp() \
                    FOR UPDATE SKIP LOCKED)";
        let removed = self.execute(sql, &[]).await?;
        Ok(removed > 0)
    }

    /// Returns all leases, in an order that is the same on every node.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let sql = "SELECT id, partitions, expires_at > clock_timestamp() FROM nodes ORDER BY id";
        let rows = self.query_all(sql, &[]).await?;

        let nodes = rows
            .into_iter()
            .map(|(id, partitions, is_live)| Node {
                id,
                partitions,
                is_live,
            })
            .collect();
        Ok(nodes)
    }

    /// Returns a cursor for what this transaction sees.
    ///
    /// Returns `None` if the node's lease has expired, because notices may then have been removed
    /// before the node read them. It also returns `None` if the schema was restored from a dump
    /// while the node was running, because the lease is then only a copy.
    pub async fn notice_cursor(&self, node: NodeId) -> Result<Option<NoticeCursor>> {
        let sql = format!(
            "SELECT pg_current_snapshot()::text FROM nodes \
             WHERE id = ?1 AND expires_at > clock_timestamp()
             AND {IS_ORIGINAL}"
        );
        let snapshot = self.query_optional(&sql, params![node]).await?;
        Ok(snapshot.map(NoticeCursor))
    }

    /// Calls `on_notice` with each notice that was committed after `cursor`, in no particular
    /// order.
    pub async fn scan_notices(
        &self,
        cursor: &NoticeCursor,
        mut on_notice: impl FnMut(Notice) + Send,
    ) -> Result<()> {
        // The first half finds the transactions that were too new for the snapshot, and the second
        // those that were still running in it.
        let sql = "SELECT notice FROM notices \
                   WHERE xid >= pg_snapshot_xmax(?1::text::pg_snapshot) \
                   UNION ALL
                   SELECT notice FROM notices \
                   WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(?1::text::pg_snapshot)))";
        self.scan(sql, params![cursor.0], |mut row| {
            let Json(notice) = row.take::<Json<Notice>>()?;
            on_notice(notice);
            Ok(true)
        })
        .await
    }

    /// Removes a batch of the notices that had been committed at `cursor`. Every live node must
    /// already have read past `cursor`.
    pub async fn trim_notices(&self, cursor: &NoticeCursor) -> Result<()> {
        let sql = "DELETE FROM notices WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM notices WHERE xid < pg_snapshot_xmin(?1::text::pg_snapshot) \
                   LIMIT 200000))";
        self.execute(sql, params![cursor.0]).await?;
        Ok(())
    }
}
