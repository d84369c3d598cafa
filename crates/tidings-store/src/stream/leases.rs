//! The leases of pull endpoints. [`tidings_engine::pull`] has the terms and the rules.
//!
//! A lease is to a pull endpoint what a started delivery is to a lane. It has a table of its own, and its
//! delivery's row in `waiting` stays as it is until the lease has an outcome. So resends, replays, cutoffs
//! and erasures need not know of leases, just as they know of no attempt in flight.
//!
//! A row has a *group* of leases that share all their times, so a request for a hundred writes one row.
//!
//! Whoever grants or ends a lease must first call [`Tx::lock_deliveries`].

use std::collections::BTreeMap;

use tidings_engine::{
    EndpointSerial, OrganizationSerial, Time,
    key_order::OrderKey,
    pull::{Lease, Leases},
};

use crate::{
    Delivery, Json, NodeId, Record, Result, Tx,
    sql::{params, record},
};

/// A lease's sequence, attempt, ticket and key.
type LeasedDelivery = (i64, u32, i64, Option<i64>);

record! {
    #[derive(PartialEq)]
    pub struct LeaseGroup in "leases" {
        pub first_sequence: i64,
        pub node: i64,
        pub started_at: Time,
        pub renewed_at: Time,
        pub ends_at: Time,
        pub deliveries: Json<Vec<LeasedDelivery>>,
    }
}

/// An endpoint's leases as they were read.
pub struct StoredLeases(Vec<LeaseGroup>);

impl StoredLeases {
    pub fn iter(&self) -> impl Iterator<Item = Lease> {
        self.0.iter().flat_map(|group| {
            group
                .deliveries
                .iter()
                .map(|&(sequence, attempt, ticket, key)| Lease {
                    sequence,
                    attempt,
                    ticket,
                    key: key.map(OrderKey),
                    node: group.node,
                    started_at: group.started_at,
                    renewed_at: group.renewed_at,
                    ends_at: group.ends_at,
                })
        })
    }
}

/// Returns the groups by their first sequences.
fn group(leases: &Leases) -> BTreeMap<i64, LeaseGroup> {
    let mut by_times = BTreeMap::new();
    for lease in leases.iter() {
        let Lease {
            node,
            started_at,
            renewed_at,
            ends_at,
            ..
        } = *lease;
        let group = by_times
            .entry((node, started_at, renewed_at, ends_at))
            .or_insert_with(|| LeaseGroup {
                first_sequence: lease.sequence,
                node,
                started_at,
                renewed_at,
                ends_at,
                deliveries: Json(Vec::new()),
            });
        group.deliveries.0.push((
            lease.sequence,
            lease.attempt,
            lease.ticket,
            lease.key.map(|key| key.0),
        ));
    }
    by_times
        .into_values()
        .map(|group| (group.first_sequence, group))
        .collect()
}

impl Tx {
    pub async fn leases(&self, endpoint: EndpointSerial) -> Result<StoredLeases> {
        let sql = format!(
            "SELECT {} FROM leases WHERE endpoint = ?1",
            LeaseGroup::select_list()
        );
        self.query_all(&sql, params![endpoint])
            .await
            .map(StoredLeases)
    }

    /// Returns when a delivery's lease ends, if it has one.
    pub async fn lease_end(&self, delivery: &Delivery) -> Result<Option<Time>> {
        let leases = self.leases(delivery.endpoint).await?;
        let lease = leases
            .iter()
            .find(|lease| lease.sequence == delivery.sequence);
        Ok(lease.map(|lease| lease.ends_at))
    }

    /// Writes the groups in which an endpoint's `leases` differ from those that were read.
    pub async fn save_leases(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        stored: &StoredLeases,
        leases: &Leases,
    ) -> Result<()> {
        let mut unwritten = group(leases);
        let mut outdated = Vec::new();
        for group in &stored.0 {
            if unwritten.get(&group.first_sequence) == Some(group) {
                unwritten.remove(&group.first_sequence);
            } else {
                outdated.push(params![endpoint, group.first_sequence].to_vec());
            }
        }

        self.execute_each(
            "DELETE FROM leases WHERE endpoint = ?1 AND first_sequence = ?2",
            outdated,
        )
        .await?;
        let sql = LeaseGroup::insert_into("leases", &["endpoint", "organization"]);
        let rows = unwritten
            .values()
            .map(|group| group.values_and(params![endpoint, organization]))
            .collect();
        self.execute_each(&sql, rows).await?;
        Ok(())
    }

    /// Returns the live nodes other than `node`, which time their own leases.
    pub async fn other_nodes(&self, node: NodeId) -> Result<Vec<i64>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        let others = self
            .nodes()
            .await?
            .into_iter()
            .filter(|other| other.is_live && other.id != node);
        Ok(others.map(|other| other.id.0).collect())
    }

    /// Returns the first `limit` groups of leases to end by `until`, of those that `node` is to time.
    pub async fn leases_ending_by(
        &self,
        until: Time,
        node: NodeId,
        limit: usize,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial, Time)>> {
        let is_its_own = if self.is_shared() {
            "(node = ?3 OR node NOT IN (SELECT id FROM nodes WHERE expires_at > statement_timestamp()))"
        } else {
            "?3 IS NOT NULL"
        };
        let sql = format!(
            "SELECT organization, endpoint, ends_at FROM leases WHERE ends_at <= ?1 AND {is_its_own} ORDER BY ends_at LIMIT ?2"
        );
        self.query_all(&sql, params![until, limit, node]).await
    }

    /// Removes the leases of an endpoint that has been deleted.
    pub async fn drop_leases(&self, endpoint: EndpointSerial) -> Result<()> {
        self.execute("DELETE FROM leases WHERE endpoint = ?1", params![endpoint])
            .await?;
        Ok(())
    }
}
