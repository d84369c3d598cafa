//! The times at which test requests were sent, so that all nodes apply the same limit to them.

use tidings_engine::{EndpointSerial, OrganizationSerial, Time};

use crate::{Endpoint, Result, Stored, Tx, sql::params};

impl Tx {
    /// Returns an organization's test requests after `since`, oldest first, and deletes the earlier
    /// ones.
    pub async fn test_sends(
        &self,
        organization: OrganizationSerial,
        since: Time,
    ) -> Result<Vec<(EndpointSerial, Time)>> {
        let sql = "DELETE FROM test_sends WHERE organization = ?1 AND sent_at <= ?2";
        self.execute(sql, params![organization, since]).await?;

        let sql =
            "SELECT endpoint, sent_at FROM test_sends WHERE organization = ?1 ORDER BY sent_at";
        self.query_all(sql, params![organization]).await
    }

    pub async fn record_test_send(&self, endpoint: &Stored<Endpoint>, now: Time) -> Result<()> {
        let sql = "INSERT INTO test_sends (organization, endpoint, sent_at) VALUES (?1, ?2, ?3)";
        self.execute(sql, params![endpoint.organization, endpoint.serial, now])
            .await?;
        Ok(())
    }
}
