//! What a source needs in order to recognise a request that this installation sent.

use std::sync::Arc;

use tidings_engine::{DeliveryId, OrganizationSerial, Time};

use crate::{Result, Tx, sql::params};

impl Tx {
    /// Returns the id and the format's name of every delivery of one event, whether or not it has
    /// ended, apart from those that are unexpanded and so cannot have been sent.
    pub async fn delivery_ids_of_event(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
    ) -> Result<Vec<(DeliveryId, Arc<str>)>> {
        let endpoints = self.endpoint_serials(organization).await?;

        let sql = "SELECT id, format FROM waiting WHERE endpoint = ?1 AND sequence = ?2
                   UNION ALL
                   SELECT id, format FROM ended WHERE endpoint = ?1 AND sequence = ?2";
        let keys = endpoints
            .iter()
            .map(|endpoint| params![*endpoint, sequence].to_vec())
            .collect();
        let found = self.query_optional_each(sql, keys).await?;

        let mut deliveries: Vec<_> = found.into_iter().flatten().collect();
        if let (Some(&first), Some(&last)) = (endpoints.first(), endpoints.last()) {
            let unfiled = self
                .unfiled_successes_of_event(organization, sequence, first..=last)
                .await?;
            deliveries.extend(
                unfiled
                    .into_iter()
                    .map(|success| (success.id, success.format)),
            );
        }
        Ok(deliveries)
    }

    pub async fn has_sent_test_since(
        &self,
        organization: OrganizationSerial,
        since: Time,
    ) -> Result<bool> {
        let sql =
            "SELECT sent_at FROM test_sends WHERE organization = ?1 AND sent_at >= ?2 LIMIT 1";
        let sent_at: Option<Time> = self
            .query_optional(sql, params![organization, since])
            .await?;
        Ok(sent_at.is_some())
    }
}
