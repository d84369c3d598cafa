//! How nodes that share PostgreSQL agree: leases on partitions, and notices of what each has
//! committed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_engine::{OrganizationSerial, Partitions};

use crate::{
    Json, Result, Tx,
    postgres::{Lock, restored::IS_ORIGINAL},
    sql::{Param, define_column, params},
};

/// On the database's clock.
pub const LEASE: Duration = Duration::from_secs(10);

/// Random, and new for each lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub i64);

define_column!(NodeId, |this| Param::Integer(this.0), Integer(number) => Some(Self(number)));

pub struct Node {
    pub id: NodeId,
    pub partitions: Partitions,
    /// If not, its partitions are free once its last write has ended.
    pub is_live: bool,
}

/// What a transaction did that other nodes must follow. Nodes of two releases may read each
/// other's.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    /// Streams that grew, each with its last sequence.
    pub heads: Vec<(OrganizationSerial, i64)>,
    pub revised: Vec<OrganizationSerial>,
    /// A credential, a source or an organization is gone.
    pub access: bool,
    pub catalog: bool,
    /// A resend or a replay was asked for.
    pub recovery: bool,
    /// A node has come, gone or given partitions up.
    pub nodes: bool,
    /// The stored settings have changed, or the store was held or resumed.
    pub installation: bool,
}

/// A snapshot, as PostgreSQL writes it. Notices are followed by what had committed in it, and not
/// by a counter, because transactions do not commit in the order in which they draw numbers.
#[derive(Clone, Debug)]
pub struct Cursor(String);

/// On SQLite, these two have nothing to do.
impl Tx {
    /// Changes of settings take turns over all nodes, so each may check and then write.
    pub async fn lock_settings(&self) -> Result<()> {
        if self.is_shared() {
            self.execute(
                "SELECT pg_advisory_xact_lock(?1)",
                params![Lock::Settings as i64],
            )
            .await?;
        }
        Ok(())
    }

    pub async fn announce(&self, notice: &Notice) -> Result<()> {
        if self.is_shared() && *notice != Notice::default() {
            self.execute(
                "INSERT INTO notices (notice) VALUES (?1)",
                params![Json(notice)],
            )
            .await?;
        }
        Ok(())
    }
}

/// These are for PostgreSQL alone.
impl Tx {
    pub async fn join(&self, node: NodeId) -> Result<()> {
        // A dump brings notices that another server has numbered, which would seem new at every
        // poll.
        self.execute(
            "DELETE FROM notices WHERE xid > pg_snapshot_xmax(pg_current_snapshot())",
            &[],
        )
        .await?;
        let sql = "INSERT INTO nodes VALUES (?1, clock_timestamp() + ?2::bigint * interval '1 second', 0)";
        self.execute(sql, params![node, LEASE.as_secs() as i64])
            .await?;
        self.announce(&Notice {
            nodes: true,
            ..Notice::default()
        })
        .await
    }

    /// Frees its partitions.
    pub async fn leave(&self, node: NodeId) -> Result<()> {
        self.execute("DELETE FROM nodes WHERE id = ?1", params![node])
            .await?;
        self.announce(&Notice {
            nodes: true,
            ..Notice::default()
        })
        .await
    }

    /// Returns false if the lease has run out. To add partitions, first call [`Tx::may_claim`].
    pub async fn renew(&self, node: NodeId, partitions: Partitions) -> Result<bool> {
        let sql = "UPDATE nodes SET expires_at = clock_timestamp() + ?2::bigint * interval '1 second', partitions = ?3
                   WHERE id = ?1 AND expires_at > clock_timestamp()";
        Ok(self
            .execute(sql, params![node, LEASE.as_secs() as i64, partitions])
            .await?
            == 1)
    }

    /// If so, no other node takes a partition until this transaction ends.
    pub async fn may_claim(&self) -> Result<bool> {
        let sql = "SELECT pg_try_advisory_xact_lock(?1)";
        Ok(self.one(sql, params![Lock::Partitions as i64]).await? == Some(true))
    }

    /// Whether the lease stands. If it does, no other node gets its partitions until this
    /// transaction ends.
    pub async fn fence(&self, node: NodeId) -> Result<bool> {
        let sql =
            "SELECT FROM nodes WHERE id = ?1 AND expires_at > clock_timestamp() FOR KEY SHARE";
        Ok(self.execute(sql, params![node]).await? == 1)
    }

    pub async fn remove_expired_nodes(&self) -> Result<bool> {
        let sql = "DELETE FROM nodes WHERE id IN
                   (SELECT id FROM nodes WHERE expires_at <= clock_timestamp() FOR UPDATE SKIP LOCKED)";
        Ok(self.execute(sql, &[]).await? > 0)
    }

    /// In an order on which all agree.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let nodes = self
            .all(
                "SELECT id, partitions, expires_at > clock_timestamp() FROM nodes ORDER BY id",
                &[],
            )
            .await?;
        Ok(nodes
            .into_iter()
            .map(|(id, partitions, is_live)| Node {
                id,
                partitions,
                is_live,
            })
            .collect())
    }

    /// `None` if the node's lease has run out, for then notices may have been removed before it
    /// read them. Also if the schema was restored under the node, for then the lease is a copy of
    /// one.
    pub async fn cursor(&self, node: NodeId) -> Result<Option<Cursor>> {
        let sql = format!(
            "SELECT pg_current_snapshot()::text FROM nodes WHERE id = ?1 AND expires_at > clock_timestamp()
             AND {IS_ORIGINAL}"
        );
        Ok(self.one(&sql, params![node]).await?.map(Cursor))
    }

    /// Hands over those that were committed after `cursor`, in no order.
    pub async fn notices(
        &self,
        cursor: &Cursor,
        mut take: impl FnMut(Notice) + Send,
    ) -> Result<()> {
        let sql = "SELECT notice FROM notices WHERE xid >= pg_snapshot_xmax(?1::text::pg_snapshot) UNION ALL
                   SELECT notice FROM notices WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(?1::text::pg_snapshot)))";
        self.scan(sql, params![cursor.0], |mut row| {
            take(row.take::<Json<Notice>>()?.0);
            Ok(true)
        })
        .await
    }

    /// Removes some of those that had been committed at `cursor`, which every live node must have
    /// passed.
    pub async fn trim_notices(&self, cursor: &Cursor) -> Result<()> {
        let sql = "DELETE FROM notices WHERE ctid = ANY (ARRAY(
                   SELECT ctid FROM notices WHERE xid < pg_snapshot_xmin(?1::text::pg_snapshot) LIMIT 200000))";
        self.execute(sql, params![cursor.0]).await.map(drop)
    }
}
