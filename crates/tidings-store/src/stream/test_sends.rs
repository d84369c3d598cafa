//! When test requests were sent, so that all nodes limit them alike.

use tidings_engine::{EndpointSerial, OrganizationSerial, Time};

use crate::{Endpoint, Result, Stored, Tx, sql::params};

impl Tx {
    /// Those after `since`, oldest first. Earlier ones are forgotten.
    pub async fn test_sends(
        &self,
        organization: OrganizationSerial,
        since: Time,
    ) -> Result<Vec<(EndpointSerial, Time)>> {
        self.execute(
            "DELETE FROM test_sends WHERE organization = ?1 AND sent_at <= ?2",
            params![organization, since],
        )
        .await?;
        let sql =
            "SELECT endpoint, sent_at FROM test_sends WHERE organization = ?1 ORDER BY sent_at";
        self.all(sql, params![organization]).await
    }

    pub async fn count_test_send(&self, endpoint: &Stored<Endpoint>, now: Time) -> Result<()> {
        let sql = "INSERT INTO test_sends (organization, endpoint, sent_at) VALUES (?1, ?2, ?3)";
        self.execute(sql, params![endpoint.organization, endpoint.serial, now])
            .await
            .map(drop)
    }
}
