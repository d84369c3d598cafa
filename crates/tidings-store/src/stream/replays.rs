//! Replays, and how far each has come.

use std::{collections::HashSet, ops::RangeInclusive};

use tidings_core::JsonText;
use tidings_engine::{
    EndpointId, EndpointSerial, Include, OrganizationSerial, Partitions, ReplayStatus, ResourceId,
    Time, routing::EventType,
};

use crate::{
    Json, Page, PageRequest, Result, Stored, Tx,
    sql::{IN_PARTITIONS, params, record},
};

/// How a `system.endpoint.updated` event's JSON names a change of subscription. Inside a string the
/// quotes would be escaped.
const SUBSCRIPTION_CHANGES: [&str; 2] = [r#""eventTypes":{"from":"#, r#""filter":{"from":"#];

record! {
    pub struct Replay in "replays" {
        pub id: String,
        pub organization: OrganizationSerial,
        pub endpoint: EndpointSerial,
        pub since: Time,
        pub until: Option<Time>,
        pub includes: Json<Vec<Include>>,
        /// Only events after this sequence count as missing.
        pub missing_after: i64,
        /// Whoever started it may see `system.` types.
        pub with_system: bool,
        pub status: ReplayStatus,
        pub first_sequence: i64,
        /// What is left of it.
        pub next_sequence: i64,
        pub last_sequence: i64,
        pub queued: usize,
        pub created_at: Time,
    }
}

record! {
    /// What routing needs of an event.
    pub struct Heading in "events" {
        pub sequence: i64,
        pub accepted_at: Time,
        pub event_type: EventType,
        pub resource_id: Option<ResourceId>,
    }
}

impl Tx {
    /// Of the events that are stored now, and were accepted from `since` and before `until`.
    pub async fn sequences_between(
        &self,
        organization: OrganizationSerial,
        since: Time,
        until: Option<Time>,
    ) -> Result<RangeInclusive<i64>> {
        let first = self.sequence_at(organization, since).await?.unwrap_or(1);
        let end = self
            .sequence_at(organization, until.unwrap_or(Time(i64::MAX)))
            .await?
            .unwrap_or(1);
        Ok(first..=end - 1)
    }

    /// The sequence of the `system.` event that created an endpoint or last changed its
    /// `eventTypes` or `filter`. `None` if the audit log no longer has it.
    pub async fn last_subscription_event(
        &self,
        organization: OrganizationSerial,
        endpoint: &EndpointId,
    ) -> Result<Option<i64>> {
        // No index of `events` has the subject, so only those that the audit log has yet to take
        // are looked through.
        let sql = "SELECT sequence, event_type, data FROM events WHERE organization = ?1 AND subject = ?2
                   AND sequence > (SELECT sequence FROM positions WHERE organization = ?1 AND reader = 'audit')
                   AND event_type IN ('system.endpoint.created', 'system.endpoint.updated') ORDER BY sequence DESC";
        let unaudited: Vec<(i64, String, JsonText)> =
            self.all(sql, params![organization, endpoint]).await?;
        for (sequence, event_type, data) in unaudited {
            let changes_subscription = SUBSCRIPTION_CHANGES
                .iter()
                .any(|change| data.as_str().contains(change));
            if event_type == "system.endpoint.created" || changes_subscription {
                return Ok(Some(sequence));
            }
        }
        let sql = "SELECT sequence FROM audit_entries WHERE organization + 0 = ?1 AND subject = ?2
                   AND (event_type = 'system.endpoint.created'
                        OR event_type = 'system.endpoint.updated' AND (changes LIKE ?3 OR changes LIKE ?4))
                   ORDER BY sequence DESC LIMIT 1";
        let [types, filter] = SUBSCRIPTION_CHANGES.map(|change| format!("%{change}%"));
        self.one(sql, params![organization, endpoint, types, filter])
            .await
    }

    pub async fn replay(
        &self,
        endpoint: EndpointSerial,
        id: &str,
    ) -> Result<Option<Stored<Replay>>> {
        self.find("id = ?2 AND endpoint + 0 = ?1", params![endpoint, id])
            .await
    }

    pub async fn replays(
        &self,
        endpoint: EndpointSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Replay>>> {
        self.find_page("endpoint = ?1", params![endpoint], page)
            .await
    }

    pub async fn running_replays(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial, String)>> {
        let sql = format!(
            "SELECT organization, endpoint, id FROM replays WHERE status = 'running' AND {IN_PARTITIONS}"
        );
        self.all(&sql, params![partitions]).await
    }

    pub async fn running_replay_count(
        &self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
    ) -> Result<usize> {
        let sql = "SELECT COUNT(*) FROM replays WHERE status = 'running' AND organization = ?1 AND endpoint = ?2";
        Ok(self
            .one(sql, params![organization, endpoint])
            .await?
            .unwrap_or(0))
    }

    /// One that is done stays so.
    pub async fn cancel_replay(&self, replay: &Stored<Replay>) -> Result<()> {
        let sql =
            "UPDATE replays SET status = 'cancelled' WHERE serial = ?1 AND status = 'running'";
        self.execute(sql, params![replay.serial]).await.map(drop)
    }

    /// Returns false if it is no longer as it was read. Otherwise it cannot be cancelled until the
    /// commit.
    pub async fn claim_replay(&self, replay: &Stored<Replay>) -> Result<bool> {
        let sql = "UPDATE replays SET queued = queued WHERE serial = ?1 AND status = 'running' AND next_sequence = ?2";
        Ok(self
            .execute(sql, params![replay.serial, replay.next_sequence])
            .await?
            == 1)
    }

    /// Removes those that were started until `horizon`, by when their events are gone too.
    pub async fn sweep_replays(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let sql = format!(
            "DELETE FROM replays WHERE serial IN (SELECT serial FROM replays WHERE created_at <= ?2 AND {IN_PARTITIONS} LIMIT ?3)"
        );
        Ok(self
            .execute(&sql, params![partitions, horizon, limit])
            .await?
            > 0)
    }

    /// The first `limit` among `sequences`.
    pub async fn headings(
        &self,
        organization: OrganizationSerial,
        sequences: &RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<Heading>> {
        let sql = "SELECT sequence, accepted_at, event_type, resource_id FROM events
                   WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence LIMIT ?4";
        self.all(
            sql,
            params![organization, sequences.start(), sequences.end(), limit],
        )
        .await
    }

    /// Those among `sequences` of which the endpoint has a delivery.
    pub async fn delivered(
        &self,
        endpoint: EndpointSerial,
        sequences: &RangeInclusive<i64>,
    ) -> Result<HashSet<i64>> {
        let sql = "SELECT sequence FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 UNION ALL
                   SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3";
        Ok(HashSet::from_iter(
            self.all::<i64>(sql, params![endpoint, sequences.start(), sequences.end()])
                .await?,
        ))
    }
}
