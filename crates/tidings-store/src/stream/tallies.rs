//! Counting an endpoint's exhausted deliveries for a while, so that a burst of them can be reported
//! in one event.
//!
//! Only whoever may record an endpoint's outcomes may use its tally.

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions, Time};

use crate::{
    Record, Result, Tx,
    sql::{IN_PARTITIONS, params, record, single_param_sets},
};

record! {
    /// The count of an endpoint's deliveries that were exhausted in a window of time.
    pub struct Tally in "tallies" {
        pub endpoint: EndpointSerial,
        pub organization: OrganizationSerial,
        /// When the window began.
        pub since: Time,
        /// How many of the deliveries have raised an event.
        pub reported: usize,
        /// How many of the deliveries have yet to be reported.
        pub unreported: usize,
        /// The error code of the last delivery that was counted.
        pub error_code: Option<ErrorCode>,
    }
}

impl Tx {
    pub async fn tallies(
        &self,
        endpoints: impl IntoIterator<Item = &EndpointSerial>,
    ) -> Result<Vec<Option<Tally>>> {
        let sql = format!(
            "SELECT {} FROM tallies WHERE endpoint = ?1",
            Tally::select_list()
        );
        self.query_optional_each(&sql, single_param_sets(endpoints))
            .await
    }

    pub async fn set_tallies(&self, tallies: &[Tally]) -> Result<()> {
        let sql = Tally::insert_into("tallies", &[])
            + " ON CONFLICT (endpoint) DO UPDATE
                SET reported = excluded.reported, unreported = excluded.unreported,
                    error_code = excluded.error_code";
        let rows = tallies.iter().map(Record::values).collect();
        self.execute_each(&sql, rows).await?;
        Ok(())
    }

    /// Removes and returns up to `limit` tallies that began at or before `horizon`.
    pub async fn take_tallies(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<Vec<Tally>> {
        let sql = format!(
            "SELECT organization FROM tallies WHERE {IN_PARTITIONS} AND since <= ?2 LIMIT ?3"
        );
        let organizations: Vec<OrganizationSerial> = self
            .query_all(&sql, params![partitions, horizon, limit])
            .await?;
        if organizations.is_empty() {
            return Ok(Vec::new());
        }
        self.lock_deliveries(organizations).await?;

        let sql = format!(
            "DELETE FROM tallies WHERE endpoint IN
             (SELECT endpoint FROM tallies WHERE {IN_PARTITIONS} AND since <= ?2 LIMIT ?3)
             RETURNING {}",
            Tally::COLUMNS.join(", ")
        );
        self.query_all(&sql, params![partitions, horizon, limit])
            .await
    }
}
