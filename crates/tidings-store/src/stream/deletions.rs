//! Removing the rows that deleted endpoints and organizations left behind.
//!
//! Each deletion adds a row to the table `deletions`, which names the endpoint or the organization.
//! The sweep works through those rows in order, and removes each once no table has anything left
//! for it.

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions};

use super::events::{STORED_EVENT_BYTES, removal_rows};
use crate::{
    Result, StaleCause, Tx,
    sql::{IN_PARTITIONS, params},
};

/// A table in which an endpoint or an organization has rows.
struct OwnedTable {
    name: &'static str,
    /// The SQL expression for a row's owner, exactly as the table's index has it.
    owner: &'static str,
    /// The column by which one owner's rows are divided into batches.
    key: &'static str,
}

impl OwnedTable {
    const fn new(name: &'static str, owner: &'static str, key: &'static str) -> Self {
        Self { name, owner, key }
    }
}

/// The tables with an endpoint's rows. `waiting` comes first, because an attempt that was in flight
/// at the deletion can still move its row from there to the others.
const ENDPOINT_TABLES: &[OwnedTable] = &[
    OwnedTable::new("waiting", "endpoint", "sequence"),
    OwnedTable::new("ended", "endpoint", "sequence"),
    OwnedTable::new("attempts", "endpoint", "sequence"),
    OwnedTable::new("leases", "endpoint", "first_sequence"),
    OwnedTable::new("order_marks", "endpoint", "endpoint"),
    OwnedTable::new("cutoffs", "endpoint", "epoch"),
    OwnedTable::new("replays", "endpoint", "serial"),
    OwnedTable::new("resends", "endpoint", "sequence"),
    OwnedTable::new("retries", "endpoint", "replay"),
    OwnedTable::new("earlier_urls", "endpoint", "last_generation"),
    OwnedTable::new("health", "endpoint", "endpoint"),
    OwnedTable::new("failures", "endpoint", "endpoint"),
    OwnedTable::new("tallies", "endpoint", "endpoint"),
    OwnedTable::new("alerts", "endpoint + 0", "recipient"),
];

/// The tables with an organization's rows. The search index is not listed, because it drops the
/// events that are gone by itself.
const ORGANIZATION_TABLES: &[OwnedTable] = &[
    OwnedTable::new("fan_outs", "organization", "first_sequence"),
    OwnedTable::new("kept_events", "organization", "sequence"),
    OwnedTable::new("events", "organization", "sequence"),
    OwnedTable::new("retention_marks", "organization", "organization"),
    OwnedTable::new("erasure_remains", "organization", "sequence"),
    OwnedTable::new("resources", "organization", "id"),
    OwnedTable::new("idempotency_keys", "organization", "name"),
    OwnedTable::new("expired_messages", "organization", "signed_at"),
    OwnedTable::new("paces", "organization", "endpoint"),
    OwnedTable::new("test_sends", "organization", "sent_at"),
    OwnedTable::new("audit_entries", "organization", "sequence"),
    OwnedTable::new("notifications", "organization", "sequence"),
    OwnedTable::new("inbox_items", "organization + 0", "sequence"),
    OwnedTable::new("inbox_readings", "organization + 0", "sequence"),
    OwnedTable::new("inbox_marks", "organization + 0", "sequence"),
    OwnedTable::new("inbox_tallies", "organization", "audience"),
    OwnedTable::new("inbox_subscriptions", "organization + 0", "user_id"),
];

impl Tx {
    /// Removes about `limit` rows for the oldest deletion. Returns whether there was anything to do.
    pub async fn sweep_deletion(&self, partitions: Partitions, limit: usize) -> Result<bool> {
        let sql = format!(
            "SELECT serial, organization, endpoint FROM deletions WHERE {IN_PARTITIONS}
             ORDER BY serial LIMIT 1"
        );
        let deletion: Option<(i64, i64, Option<i64>)> =
            self.query_optional(&sql, params![partitions]).await?;
        let Some((deletion_serial, organization, endpoint)) = deletion else {
            return Ok(false);
        };

        self.lock_deliveries([OrganizationSerial(organization)])
            .await?;

        let (owner_serial, tables) = match endpoint {
            Some(endpoint) => {
                self.file_endpoint(EndpointSerial(endpoint)).await?;
                self.delete_pace(OrganizationSerial(organization), EndpointSerial(endpoint))
                    .await?;
                (endpoint, ENDPOINT_TABLES)
            }
            None => (organization, ORGANIZATION_TABLES),
        };
        for OwnedTable { name, owner, key } in tables {
            let limit = match *name {
                "events" => self.events_in_slice(organization, limit).await?,
                _ => limit,
            };
            let sql = format!(
                "DELETE FROM {name} WHERE {owner} = ?1 AND {key} <= (SELECT MAX({key}) FROM
                 (SELECT {key} FROM {name} WHERE {owner} = ?1 ORDER BY {key} LIMIT ?2) AS slice)"
            );
            let removed = self.execute(&sql, params![owner_serial, limit]).await?;
            if removed >= limit {
                return Ok(true);
            }
        }

        if endpoint.is_none() {
            // The note has the disk cleared of the organization, even after a crash.
            let organization = OrganizationSerial(organization);
            self.drop_stale_notes(StaleCause::Erasure, &[organization])
                .await?;
            self.note_stale_disk(StaleCause::Deletion, organization)
                .await?;
        }
        let sql = "DELETE FROM deletions WHERE serial = ?1";
        self.execute(sql, params![deletion_serial]).await?;
        Ok(true)
    }

    /// Returns how many of an organization's oldest events are as much work to remove as `rows`
    /// small rows.
    async fn events_in_slice(&self, organization: i64, rows: usize) -> Result<usize> {
        let sql = format!(
            "SELECT {STORED_EVENT_BYTES} FROM events WHERE organization = ?1
             ORDER BY sequence LIMIT ?2"
        );
        let sizes: Vec<usize> = self.query_all(&sql, params![organization, rows]).await?;

        let mut total = 0;
        let last_that_fits = sizes.into_iter().position(|bytes| {
            total += removal_rows(bytes);
            total >= rows
        });
        Ok(last_that_fits.map_or(rows, |index| index + 1))
    }
}
