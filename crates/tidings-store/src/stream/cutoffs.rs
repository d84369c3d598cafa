//! Exhausting an endpoint's whole backlog in one small write.
//!
//! An endpoint has a counter, its *epoch*, and each waiting delivery carries the epoch in which it
//! was queued. A *cutoff* advances the endpoint's epoch and records the reason. From then on,
//! sending and the history treat the rows of the earlier epoch as exhausted. A sweep moves those
//! rows to `ended` later. Deliveries that are [unexpanded](super::fan_outs) are cut off too, and
//! the cutoff is kept until they have had their rows and been swept.

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions};

use super::unexpanded::BacklogScope;
use crate::{
    Result, Tx,
    sql::{IN_PARTITIONS, NOT_SYSTEM, ParamSets, params},
};

/// A cutoff counts at most this many of the deliveries that it exhausts, since the write must stay
/// small.
pub const MAX_CUTOFF_COUNT: usize = 10_000;

/// The condition that tiles may yet add rows of the epoch of a row of `cutoffs`.
const AWAITS_EXPANSION: &str = "EXISTS (SELECT 1 FROM fan_outs
     WHERE organization = cutoffs.organization AND first_sequence <= cutoffs.unexpanded_through)";

/// Returns the condition that the sweep has work to do for a row of `cutoffs`.
fn can_be_swept() -> String {
    format!(
        "(NOT {AWAITS_EXPANSION} OR EXISTS (SELECT 1 FROM waiting
             WHERE endpoint = cutoffs.endpoint AND epoch = cutoffs.epoch))"
    )
}

impl Tx {
    /// Exhausts the waiting deliveries of one endpoint, or with `None` of all the organization's
    /// endpoints, and cancels their replays. `version` is the version of the organization's
    /// settings that this change makes.
    ///
    /// Returns how many deliveries were exhausted, not counting those of `system.` types.
    pub async fn cut_off(
        &self,
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
        reason: ErrorCode,
        version: i64,
    ) -> Result<usize> {
        let sql = "INSERT INTO cutoffs (endpoint, epoch, organization, error_code)
                   SELECT serial, epoch, organization, ?3 FROM endpoints
                   WHERE organization = ?1 AND serial = COALESCE(?2, serial)
                   AND EXISTS (SELECT 1 FROM waiting
                               WHERE endpoint = serial AND epoch = endpoints.epoch)";
        self.execute(sql, params![organization, endpoint, reason])
            .await?;
        let with_rows = self.count_cut_off(organization, endpoint).await?;
        let unexpanded = self
            .cut_off_unexpanded(organization, endpoint, reason)
            .await?;

        // The endpoints are chosen by the cutoffs just written, and not by `waiting` again, since
        // another node may have ended an endpoint's last delivery in between.
        let sql = "UPDATE endpoints SET epoch = epoch + 1, revision = ?2 WHERE organization = ?1
                   AND EXISTS (SELECT 1 FROM cutoffs
                               WHERE endpoint = serial AND epoch = endpoints.epoch)";
        self.execute(sql, params![organization, version]).await?;

        let sql = "UPDATE replays SET status = 'cancelled'
                   WHERE status = 'running' AND organization = ?1
                   AND endpoint = COALESCE(?2, endpoint)";
        self.execute(sql, params![organization, endpoint]).await?;
        Ok((with_rows + unexpanded).min(MAX_CUTOFF_COUNT))
    }

    /// Records a cutoff for each of the endpoints that has unexpanded deliveries. Returns how many
    /// those are, not counting those of `system.` types.
    async fn cut_off_unexpanded(
        &self,
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
        reason: ErrorCode,
    ) -> Result<usize> {
        let scope = match endpoint {
            Some(endpoint) => BacklogScope::Endpoints(organization, endpoint..=endpoint),
            None => BacklogScope::Organization(organization),
        };
        let backlogs = self.unexpanded_backlogs(scope).await?;

        let sql =
            "INSERT INTO cutoffs (endpoint, epoch, organization, error_code, unexpanded_through)
                   VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (endpoint, epoch)
                   DO UPDATE SET unexpanded_through = excluded.unexpanded_through";
        let mut rows = Vec::new();
        let mut count = 0;
        for (endpoint, backlog) in &backlogs {
            rows.push(
                params![
                    *endpoint,
                    backlog.epoch,
                    organization,
                    reason,
                    backlog.last_tile
                ]
                .to_vec(),
            );
            count += backlog.count - backlog.system_count;
        }
        self.execute_each(sql, rows).await?;
        Ok(count)
    }

    /// Counts the rows that a cutoff is about to exhaust, apart from those of `system.` types.
    async fn count_cut_off(
        &self,
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT COUNT(*) FROM (SELECT 1 FROM endpoints CROSS JOIN waiting
                                   WHERE endpoints.organization = ?1 AND serial = COALESCE(?2, serial)
                                   AND endpoint = serial AND waiting.epoch = endpoints.epoch
                                   AND NOT extra AND {NOT_SYSTEM} LIMIT ?3) AS counted"
        );
        let count = self
            .query_optional(&sql, params![organization, endpoint, MAX_CUTOFF_COUNT])
            .await?;
        Ok(count.unwrap_or(0))
    }

    /// Moves up to `limit` deliveries that were cut off into `ended`. Returns whether there was
    /// anything to do.
    pub async fn sweep_cutoff(&self, partitions: Partitions, limit: usize) -> Result<bool> {
        let sql = format!(
            "SELECT organization, endpoint FROM cutoffs WHERE {IN_PARTITIONS} AND {} LIMIT 1",
            can_be_swept()
        );
        match self.query_optional(&sql, params![partitions]).await? {
            Some((organization, endpoint)) => {
                self.lock_deliveries([organization]).await?;
                self.sweep_endpoint_cutoff(endpoint, limit).await
            }
            None => Ok(false),
        }
    }

    /// Does the work of [`Tx::sweep_cutoff`] for one endpoint.
    pub async fn sweep_endpoint_cutoff(
        &self,
        endpoint: EndpointSerial,
        limit: usize,
    ) -> Result<bool> {
        let sql = format!(
            "SELECT epoch FROM cutoffs WHERE endpoint = ?1 AND {} LIMIT 1",
            can_be_swept()
        );
        let Some(epoch) = self.query_optional::<i64>(&sql, params![endpoint]).await? else {
            return Ok(false);
        };

        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2
                   ORDER BY aside, parked, due_at, sequence LIMIT ?3";
        let sequences: Vec<i64> = self.query_all(sql, params![endpoint, epoch, limit]).await?;
        let ranges = sequences
            .iter()
            .map(|sequence| params![endpoint, *sequence, *sequence].to_vec())
            .collect();
        self.exhaust_waiting(ranges).await?;

        let is_finished = sequences.len() < limit;
        if is_finished {
            let sql = format!(
                "DELETE FROM cutoffs WHERE endpoint = ?1 AND epoch = ?2 AND NOT {AWAITS_EXPANSION}"
            );
            self.execute(&sql, params![endpoint, epoch]).await?;
        }
        Ok(true)
    }

    /// Ends the waiting deliveries in each range, which is an endpoint, a first sequence and a last
    /// sequence. A delivery that was cut off ends with its cutoff's reason, and any other as
    /// expired.
    pub(super) async fn exhaust_waiting(&self, ranges: ParamSets<'_>) -> Result<()> {
        const IN_RANGE: &str = "endpoint = ?1 AND sequence BETWEEN ?2 AND ?3";

        self.leave_key_queues(ranges.clone()).await?;

        // An `extra` row is the resend of a delivery that is in `ended` already.
        let sql = format!(
            "INSERT INTO ended (endpoint, sequence, organization, id, event_type, format,
                                created_at, attempt_count, max_attempts, response_code,
                                error_code, expired_event_id, plan_days)
             SELECT w.endpoint, w.sequence, w.organization, w.id, w.event_type, w.format,
                    w.created_at, w.attempt_count, w.max_attempts, w.response_code,
                    COALESCE(cutoffs.error_code, 'expired'),
                    CASE WHEN cutoffs.error_code IS NULL THEN
                        (SELECT id FROM events
                         WHERE organization = w.organization AND sequence = w.sequence) END,
                    (SELECT plan_days FROM events WHERE cutoffs.error_code IS NULL
                     AND organization = w.organization AND sequence = w.sequence)
             FROM (SELECT * FROM waiting WHERE {IN_RANGE} AND NOT extra) AS w
             LEFT JOIN cutoffs ON cutoffs.endpoint = w.endpoint AND cutoffs.epoch = w.epoch"
        );
        self.execute_each(&sql, ranges.clone()).await?;

        let sql = format!("DELETE FROM waiting WHERE {IN_RANGE}");
        self.execute_each(&sql, ranges).await?;
        Ok(())
    }
}
