//! What becomes of an erased event's deliveries. Those that wait are exhausted, and all lose what their
//! receivers answered, since an answer may repeat the event.

use std::collections::BTreeSet;

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial};

use super::{Delivery, key_order::range_of, unfiled::UNFILED};
use crate::{
    Json, Record, Result, Tx,
    sql::{ParamSets, params},
};

/// Stands in for the message of a failed attempt, which may quote the receiver.
const ERASED_ERROR: &str = "The attempt failed. The reason was erased with the event";

/// A delivery's endpoint and its sequence.
pub type DeliveryKey = (EndpointSerial, i64);

pub(super) fn key_sets(deliveries: &[DeliveryKey]) -> ParamSets<'_> {
    deliveries
        .iter()
        .map(|(endpoint, sequence)| params![*endpoint, *sequence].to_vec())
        .collect()
}

impl Tx {
    /// Returns an organization's endpoints, with the deleted ones whose deliveries are still to be removed.
    pub async fn endpoints_with_deliveries(
        &self,
        organization: OrganizationSerial,
    ) -> Result<Vec<EndpointSerial>> {
        let mut endpoints = self.endpoint_serials(organization).await?;
        let sql = "SELECT endpoint FROM deletions WHERE organization = ?1 AND endpoint IS NOT NULL";
        endpoints.extend(
            self.query_all::<EndpointSerial>(sql, params![organization])
                .await?,
        );
        Ok(endpoints)
    }

    /// Returns the deliveries that these endpoints have of the events at `sequences`, each with the
    /// number of its attempts. The events must have been expanded.
    pub async fn deliveries_among(
        &self,
        endpoints: &[EndpointSerial],
        sequences: &[i64],
    ) -> Result<Vec<(DeliveryKey, usize)>> {
        let list = if self.is_shared() {
            "= ANY (CAST(translate(?2, '[]', '{}') AS BIGINT[]))"
        } else {
            "IN (SELECT value FROM json_each(?2))"
        };
        let select_from = |table: &str| {
            // Each run has few rows of an endpoint, so it is looked into once and not for each sequence.
            let sequence = if table == UNFILED {
                "sequence + 0"
            } else {
                "sequence"
            };
            format!(
                "SELECT endpoint, sequence, attempt_count FROM {table} WHERE endpoint = ?1 AND {sequence} {list}"
            )
        };
        let sql = format!(
            "{} UNION {}",
            self.ended_and_unfiled(select_from),
            select_from("waiting")
        );

        let sequences = Json(sequences);
        let sets = endpoints
            .iter()
            .map(|endpoint| params![*endpoint, sequences].to_vec())
            .collect();
        let by_endpoint: Vec<Vec<_>> = self.query_all_each(&sql, sets).await?;
        Ok(by_endpoint.concat())
    }

    /// Exhausts those of the deliveries that are waiting, and drops the answers of all. Only the holder
    /// of their partition may do this. Returns the deliveries that were waiting.
    pub async fn erase_deliveries(&self, deliveries: &[DeliveryKey]) -> Result<Vec<DeliveryKey>> {
        let endpoints: BTreeSet<_> = deliveries.iter().map(|&(endpoint, _)| endpoint).collect();
        self.announce_pullable(endpoints.iter().copied()).await?;
        for endpoint in endpoints {
            self.file_endpoint(endpoint).await?;
        }

        let ranges = deliveries
            .iter()
            .map(|&(endpoint, sequence)| range_of(endpoint, sequence));
        self.leave_key_queues(ranges.collect()).await?;

        // An `extra` row is the resend of a delivery that is in `ended` already. A delivery that was cut
        // off keeps that as its reason.
        let sql = format!(
            "INSERT INTO ended ({})
             SELECT endpoint, sequence, organization, id, event_type, format, created_at, attempt_count,
                    max_attempts, response_code,
                    COALESCE((SELECT error_code FROM cutoffs WHERE endpoint = ?1 AND epoch = waiting.epoch), '{}'),
                    CAST(NULL AS TEXT)
             FROM waiting WHERE endpoint = ?1 AND sequence = ?2 AND NOT extra",
            Delivery::COLUMNS.join(", "),
            ErrorCode::Erased
        );
        self.execute_each(&sql, key_sets(deliveries)).await?;
        let sql = "DELETE FROM waiting WHERE endpoint = ?1 AND sequence = ?2";
        let were_waiting = self.execute_each(sql, key_sets(deliveries)).await?;
        self.drop_answers(deliveries).await?;

        let with_flags = deliveries.iter().zip(were_waiting);
        Ok(with_flags
            .filter_map(|(&delivery, was_waiting)| was_waiting.then_some(delivery))
            .collect())
    }

    /// The deliveries must be filed.
    pub(super) async fn drop_answers(&self, deliveries: &[DeliveryKey]) -> Result<()> {
        if deliveries.is_empty() {
            return Ok(());
        }
        let replace =
            |column| format!("{column} = CASE WHEN {column} IS NOT NULL THEN '{ERASED_ERROR}' END");
        let statements = [
            format!(
                "UPDATE ended SET first_response = NULL, {}
                 WHERE endpoint = ?1 AND sequence = ?2 AND (first_response IS NOT NULL OR last_error IS NOT NULL)",
                replace("last_error")
            ),
            format!("UPDATE attempts SET response_body = NULL, {} WHERE endpoint = ?1 AND sequence = ?2", replace("error")),
            format!(
                "UPDATE failures SET {} WHERE endpoint = ?1
                 AND delivery = (SELECT id FROM ended WHERE endpoint = ?1 AND sequence = ?2)",
                replace("error")
            ),
        ];
        for sql in statements {
            self.execute_each(&sql, key_sets(deliveries)).await?;
        }
        self.drop_answers_to_batches(deliveries).await
    }

    /// The answer to a batch is stored with one of its members, and may repeat any of them.
    async fn drop_answers_to_batches(&self, members: &[DeliveryKey]) -> Result<()> {
        let sql = "SELECT endpoint, answer_in FROM attempts
                   WHERE endpoint = ?1 AND sequence = ?2 AND answer_in IS NOT NULL";
        let by_member = self.query_all_each(sql, key_sets(members)).await?;
        let holders = Vec::from_iter(BTreeSet::<DeliveryKey>::from_iter(by_member.concat()));

        let sql = "UPDATE attempts SET response_body = NULL WHERE endpoint = ?1 AND sequence = ?2";
        self.execute_each(sql, key_sets(&holders)).await?;
        Ok(())
    }
}
