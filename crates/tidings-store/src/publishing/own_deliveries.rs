//! What a source needs to recognise a request that this installation sent.

use tidings_engine::{DeliveryId, Format, OrganizationSerial, Time};

use crate::{Result, Tx, sql::params};

impl Tx {
    /// Every delivery of one event, whether or not it has ended.
    pub async fn deliveries_made_of(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
    ) -> Result<Vec<(DeliveryId, Format)>> {
        let sql = "SELECT id, format FROM waiting WHERE endpoint = ?1 AND sequence = ?2 UNION ALL
                   SELECT id, format FROM ended WHERE endpoint = ?1 AND sequence = ?2";
        let endpoints = self.endpoint_serials(organization).await?;
        let sets = endpoints
            .iter()
            .map(|endpoint| params![*endpoint, sequence].to_vec())
            .collect();
        Ok(self
            .one_each(sql, sets)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    pub async fn has_sent_test_since(
        &self,
        organization: OrganizationSerial,
        since: Time,
    ) -> Result<bool> {
        let sql =
            "SELECT sent_at FROM test_sends WHERE organization = ?1 AND sent_at >= ?2 LIMIT 1";
        Ok(self
            .one::<Time>(sql, params![organization, since])
            .await?
            .is_some())
    }
}
