//! Exhausting a whole backlog in one small write. Sending and history honour a cutoff at once; the
//! sweep comes later.

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions};

use crate::{
    Result, Tx,
    sql::{Each, IN_PARTITIONS, NOT_SYSTEM, params},
};

/// Counting what a cutoff exhausts stops here, since the write must stay small.
pub const MAX_COUNTED: usize = 10_000;

impl Tx {
    /// Exhausts what is waiting for one endpoint, or with `None` for all of the organization's, and
    /// cancels replays. `version` is that of this change. Returns how many, without those of
    /// `system.` types.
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
                   AND EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial AND epoch = endpoints.epoch)
                   RETURNING endpoint, epoch";
        let mut count = 0;
        for (endpoint, epoch) in self
            .all::<(EndpointSerial, i64)>(sql, params![organization, endpoint, reason])
            .await?
        {
            let sql = format!(
                "SELECT COUNT(*) FROM (SELECT 1 FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND NOT extra
                                       AND {NOT_SYSTEM} LIMIT ?3) AS counted"
            );
            count += self
                .one::<usize>(&sql, params![endpoint, epoch, MAX_COUNTED - count])
                .await?
                .unwrap_or(0);
        }
        // By the rows just written, since another node may have ended the last delivery in between.
        let sql = "UPDATE endpoints SET epoch = epoch + 1, revision = ?2 WHERE organization = ?1
                   AND EXISTS (SELECT 1 FROM cutoffs WHERE endpoint = serial AND epoch = endpoints.epoch)";
        self.execute(sql, params![organization, version]).await?;
        let sql = "UPDATE replays SET status = 'cancelled'
                   WHERE status = 'running' AND organization = ?1 AND endpoint = COALESCE(?2, endpoint)";
        self.execute(sql, params![organization, endpoint])
            .await
            .map(|_| count)
    }

    /// Moves up to `limit` deliveries that were cut off into the history. Returns whether there was
    /// anything to do.
    pub async fn sweep_cutoff(&self, partitions: Partitions, limit: usize) -> Result<bool> {
        let sql = format!("SELECT endpoint FROM cutoffs WHERE {IN_PARTITIONS} LIMIT 1");
        match self.one(&sql, params![partitions]).await? {
            Some(endpoint) => self.sweep_cutoff_of(endpoint, limit).await,
            None => Ok(false),
        }
    }

    /// The same, for one endpoint.
    pub async fn sweep_cutoff_of(&self, endpoint: EndpointSerial, limit: usize) -> Result<bool> {
        let sql = "SELECT epoch FROM cutoffs WHERE endpoint = ?1 LIMIT 1";
        let Some(epoch) = self.one::<i64>(sql, params![endpoint]).await? else {
            return Ok(false);
        };
        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 ORDER BY aside, due_at, sequence LIMIT ?3";
        let slice: Vec<i64> = self.all(sql, params![endpoint, epoch, limit]).await?;
        let sets = slice
            .iter()
            .map(|sequence| params![endpoint, *sequence, *sequence].to_vec())
            .collect();
        self.give_up(sets).await?;
        if slice.len() < limit {
            self.execute(
                "DELETE FROM cutoffs WHERE endpoint = ?1 AND epoch = ?2",
                params![endpoint, epoch],
            )
            .await?;
        }
        Ok(true)
    }

    /// Ends what is waiting in each stretch (an endpoint, a first and a last sequence): for the
    /// reason of its cutoff, or if it has none, as expired.
    pub(super) async fn give_up(&self, stretches: Each<'_>) -> Result<()> {
        const WITHIN: &str = "endpoint = ?1 AND sequence BETWEEN ?2 AND ?3";
        let sql = format!(
            "INSERT INTO ended (endpoint, sequence, organization, id, event_type, format, created_at, attempt_count,
                                max_attempts, response_code, error_code, expired_event_id)
             SELECT w.endpoint, w.sequence, w.organization, w.id, w.event_type, w.format, w.created_at, w.attempt_count,
                    w.max_attempts, w.response_code, COALESCE(cutoffs.error_code, 'expired'),
                    CASE WHEN cutoffs.error_code IS NULL THEN
                        (SELECT id FROM events WHERE organization = w.organization AND sequence = w.sequence) END
             FROM (SELECT * FROM waiting WHERE {WITHIN} AND NOT extra) AS w
             LEFT JOIN cutoffs ON cutoffs.endpoint = w.endpoint AND cutoffs.epoch = w.epoch"
        );
        self.execute_each(&sql, stretches.clone()).await?;
        self.execute_each(&format!("DELETE FROM waiting WHERE {WITHIN}"), stretches)
            .await
            .map(drop)
    }
}
