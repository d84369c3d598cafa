//! The leases of pull endpoints. [`tidings_engine::pull`] has the terms and the rules.
//!
//! A lease is to a pull endpoint what a started delivery is to a lane. It has a table of its own, and its
//! delivery's row in `waiting` stays as it is until the lease has an outcome. So resends, replays, cutoffs
//! and erasures need not know of leases, just as they know of no attempt in flight.
//!
//! Whoever grants or ends a lease must first call [`Tx::lock_deliveries`].

use std::sync::LazyLock;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, OrganizationSerial, Time,
    pull::{DeliveryState, Lease, Leases},
};

use crate::{
    Delivery, NodeId, Record, RequeueState, Result, Tx,
    sql::{FromRow, Row, params},
};

impl FromRow for Lease {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sequence: row.take()?,
            attempt: row.take()?,
            ticket: row.take()?,
            key: row.take()?,
            started_at: row.take()?,
            node: row.take()?,
            renewed_at: row.take()?,
            ends_at: row.take()?,
        })
    }
}

/// What the store has of a delivery that has been handed out.
pub enum ReceiptedDelivery {
    Waiting(Delivery, RequeueState),
    Ended {
        id: DeliveryId,
        attempt_count: u32,
        error_code: Option<ErrorCode>,
    },
    Gone,
}

impl ReceiptedDelivery {
    /// Returns the state of the delivery with this id, which is gone if the sequence has another.
    pub fn state(&self, wanted: DeliveryId) -> DeliveryState {
        match *self {
            Self::Waiting(ref delivery, requeue_state) if delivery.id == wanted => {
                DeliveryState::Waiting {
                    attempt_count: delivery.attempt_count,
                    ticket: requeue_state.ticket,
                    error_code: delivery.error_code,
                }
            }
            Self::Ended {
                id,
                attempt_count,
                error_code,
            } if id == wanted => DeliveryState::Ended {
                attempt_count,
                error_code,
            },
            _ => DeliveryState::Gone,
        }
    }
}

impl Tx {
    pub async fn leases(&self, endpoint: EndpointSerial) -> Result<Vec<Lease>> {
        let sql =
            "SELECT sequence, attempt, ticket, order_key, started_at, node, renewed_at, ends_at
                   FROM leases WHERE endpoint = ?1";
        self.query_all(sql, params![endpoint]).await
    }

    /// Returns when a delivery's lease ends, if it has one.
    pub async fn lease_end(&self, delivery: &Delivery) -> Result<Option<Time>> {
        let sql = "SELECT ends_at FROM leases WHERE endpoint = ?1 AND sequence = ?2";
        self.query_optional(sql, params![delivery.endpoint, delivery.sequence])
            .await
    }

    /// Writes what has changed in an endpoint's leases.
    pub async fn save_leases(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        leases: &Leases,
    ) -> Result<()> {
        let changes: Vec<_> = leases.changes().collect();
        let mut ended = Vec::new();
        let mut rows = Vec::new();
        for (sequence, lease) in &changes {
            match lease {
                None => ended.push(params![endpoint, *sequence].to_vec()),
                Some(lease) => rows.push(
                    params![
                        endpoint,
                        *sequence,
                        organization,
                        lease.attempt,
                        lease.ticket,
                        lease.key,
                        lease.started_at,
                        lease.renewed_at,
                        lease.ends_at,
                        lease.node
                    ]
                    .to_vec(),
                ),
            }
        }

        self.execute_each(
            "DELETE FROM leases WHERE endpoint = ?1 AND sequence = ?2",
            ended,
        )
        .await?;
        let sql = "INSERT INTO leases (endpoint, sequence, organization, attempt, ticket, order_key,
                                       started_at, renewed_at, ends_at, node)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (endpoint, sequence) DO UPDATE
                   SET attempt = excluded.attempt, ticket = excluded.ticket, order_key = excluded.order_key,
                       started_at = excluded.started_at, renewed_at = excluded.renewed_at,
                       ends_at = excluded.ends_at, node = excluded.node";
        self.execute_each(sql, rows).await?;
        Ok(())
    }

    /// Returns the endpoint's delivery at each sequence. One that waits in an earlier epoch than
    /// `epoch` has been given up, and counts as gone.
    pub async fn receipted_deliveries(
        &self,
        endpoint: EndpointSerial,
        epoch: i64,
        sequences: &[i64],
    ) -> Result<Vec<ReceiptedDelivery>> {
        static SELECT_WAITING: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {}, {} FROM waiting WHERE endpoint = ?1 AND sequence = ?2 AND epoch + 0 = ?3",
                Delivery::select_list(),
                RequeueState::select_list()
            )
        });

        let keys = sequences
            .iter()
            .map(|sequence| params![endpoint, *sequence, epoch].to_vec())
            .collect();
        let waiting: Vec<Option<(Delivery, RequeueState)>> =
            self.query_optional_each(&SELECT_WAITING, keys).await?;

        let sql = self.ended_and_unfiled(|table| {
            format!("SELECT id, attempt_count, error_code FROM {table} WHERE endpoint = ?1 AND sequence = ?2")
        });
        let other_keys = sequences
            .iter()
            .zip(&waiting)
            .filter(|(_, waiting)| waiting.is_none())
            .map(|(sequence, _)| params![endpoint, *sequence].to_vec())
            .collect();
        let mut ended = self
            .query_optional_each(&sql, other_keys)
            .await?
            .into_iter();

        let deliveries = waiting.into_iter().map(|waiting| match waiting {
            Some((delivery, requeue_state)) => ReceiptedDelivery::Waiting(delivery, requeue_state),
            None => match ended.next().flatten() {
                Some((id, attempt_count, error_code)) => ReceiptedDelivery::Ended {
                    id,
                    attempt_count,
                    error_code,
                },
                None => ReceiptedDelivery::Gone,
            },
        });
        Ok(deliveries.collect())
    }

    /// Rewrites how each delivery's last attempt has ended, from the delivery's `last_error`.
    pub async fn correct_last_attempts(
        &self,
        deliveries: &[&Delivery],
        ended_at: Time,
    ) -> Result<()> {
        let sql = "UPDATE attempts SET error = ?4,
                   duration_ms = CASE WHEN ?5 - started_at BETWEEN 0 AND 4294967295 THEN ?5 - started_at
                                      ELSE duration_ms END
                   WHERE endpoint = ?1 AND sequence = ?2 AND number = ?3";
        let sets = deliveries
            .iter()
            .map(|delivery| {
                params![
                    delivery.endpoint,
                    delivery.sequence,
                    delivery.attempt_count,
                    delivery.last_error,
                    ended_at
                ]
                .to_vec()
            })
            .collect();
        self.execute_each(sql, sets).await?;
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

    /// Returns the first `limit` leases to end by `until`, of those that `node` is to time.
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
