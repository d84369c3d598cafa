//! How much of a rate has been spent, for the rates that pull endpoints are under.
//!
//! The scheduler keeps a rate's *pace* in memory: when the last attempt would have started if all were
//! evenly spaced. Any node hands out leases, so for those the pace is stored.

use tidings_engine::{EndpointSerial, OrganizationSerial, Time, scheduler::Rate};

use crate::{
    Result, Tx,
    sql::{Param, params},
};

/// Whose rate a pace belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PaceOwner {
    pub organization: OrganizationSerial,
    /// `None` for the rate of the organization's plan.
    pub endpoint: Option<EndpointSerial>,
}

impl PaceOwner {
    fn key(self) -> [Param<'static>; 2] {
        [
            self.organization.0,
            self.endpoint.map_or(0, |endpoint| endpoint.0),
        ]
        .map(Param::Integer)
    }
}

/// Attempts that count against a rate.
pub struct SpentRate {
    pub owner: PaceOwner,
    pub rate: Rate,
    pub attempts: usize,
}

impl Tx {
    /// Returns a pace in nanoseconds since the Unix epoch, unless its rate has never been spent.
    pub async fn pace(&self, owner: PaceOwner) -> Result<Option<i64>> {
        let sql = "SELECT paced_nanos FROM paces WHERE organization = ?1 AND endpoint = ?2";
        self.query_optional(sql, &owner.key()).await
    }

    /// Moves each pace on, as [`RateLimiter::count_attempt`](tidings_engine::scheduler::RateLimiter::count_attempt)
    /// would for each attempt. Another transaction may do the same at the same time.
    pub async fn spend_rates(&self, spent: &[SpentRate], now: Time) -> Result<()> {
        let sql = "INSERT INTO paces (organization, endpoint, paced_nanos) VALUES (?1, ?2, ?3)
                   ON CONFLICT (organization, endpoint) DO UPDATE
                   SET paced_nanos = CASE WHEN paces.paced_nanos + ?4 > ?3 THEN paces.paced_nanos + ?4 ELSE ?3 END";
        for SpentRate {
            owner,
            rate,
            attempts,
        } in spent.iter().filter(|spent| spent.attempts > 0)
        {
            let spent_nanos = rate.interval_nanos() * *attempts as i64;
            let from_idle = now.0 * 1_000_000 + spent_nanos - rate.interval_nanos();
            self.execute(
                sql,
                &[&owner.key(), &params![from_idle, spent_nanos][..]].concat(),
            )
            .await?;
        }
        Ok(())
    }

    pub(super) async fn delete_pace(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
    ) -> Result<()> {
        let sql = "DELETE FROM paces WHERE organization = ?1 AND endpoint = ?2";
        self.execute(sql, params![organization, endpoint]).await?;
        Ok(())
    }
}
