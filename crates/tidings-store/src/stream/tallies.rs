//! Counting an endpoint's exhausted deliveries for a while, so that a mass of them can be reported
//! as one.

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions, Time};

use crate::{
    Record, Result, Tx,
    sql::{IN_PARTITIONS, each_alone, params, record},
};

record! {
    pub struct Tally in "tallies" {
        pub endpoint: EndpointSerial,
        pub organization: OrganizationSerial,
        pub since: Time,
        pub reported: usize,
        pub unreported: usize,
        /// Of the last.
        pub error_code: Option<ErrorCode>,
    }
}

/// Like outcomes, these are for the partition's holder alone.
impl Tx {
    pub async fn tallies(
        &self,
        endpoints: impl IntoIterator<Item = &EndpointSerial>,
    ) -> Result<Vec<Option<Tally>>> {
        self.one_each(
            &format!(
                "SELECT {} FROM tallies WHERE endpoint = ?1",
                Tally::select_list()
            ),
            each_alone(endpoints),
        )
        .await
    }

    pub async fn set_tallies(&self, tallies: &[Tally]) -> Result<()> {
        let sql = Tally::insert_into("tallies", &[])
            + " ON CONFLICT (endpoint) DO UPDATE SET reported = excluded.reported, unreported = excluded.unreported,
                error_code = excluded.error_code";
        self.execute_each(&sql, tallies.iter().map(Record::values).collect())
            .await
            .map(drop)
    }

    /// Removes up to `limit` that began at or before `horizon`.
    pub async fn take_tallies(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<Vec<Tally>> {
        let sql = format!(
            "DELETE FROM tallies WHERE endpoint IN (SELECT endpoint FROM tallies WHERE {IN_PARTITIONS} AND since <= ?2 LIMIT ?3)
             RETURNING {}",
            Tally::COLUMNS.join(", ")
        );
        self.all(&sql, params![partitions, horizon, limit]).await
    }
}
