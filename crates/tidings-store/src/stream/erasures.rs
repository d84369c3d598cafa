//! Removing what deleted endpoints and organizations left behind.

use tidings_engine::Partitions;

use crate::{
    Result, Tx,
    sql::{IN_PARTITIONS, params},
};

/// Tables, each with the column that divides its rows into slices. `waiting` comes first, because
/// an attempt that was in flight at the deletion can still move its row from there to the others.
const OF_ENDPOINT: &[(&str, &str)] = &[
    ("waiting", "sequence"),
    ("ended", "sequence"),
    ("attempts", "sequence"),
    ("cutoffs", "epoch"),
    ("replays", "serial"),
    ("resends", "sequence"),
    ("health", "endpoint"),
    ("failures", "endpoint"),
    ("tallies", "endpoint"),
];
/// These also say how their index names the organization. The search index follows the events by
/// itself.
const OF_ORGANIZATION: &[(&str, &str, &str)] = &[
    ("events", "organization", "sequence"),
    ("resources", "organization", "id"),
    ("idempotency_keys", "organization", "name"),
    ("expired_messages", "organization", "signed_at"),
    ("test_sends", "organization", "sent_at"),
    ("audit_entries", "organization", "sequence"),
    ("notifications", "organization", "sequence"),
    ("inbox_items", "organization + 0", "sequence"),
    ("inbox_readings", "organization + 0", "sequence"),
    ("inbox_marks", "organization + 0", "sequence"),
];

impl Tx {
    /// Removes about `limit` rows. Returns whether there was anything to do.
    pub async fn sweep_erasure(&self, partitions: Partitions, limit: usize) -> Result<bool> {
        let sql = format!(
            "SELECT serial, organization, endpoint FROM erasures WHERE {IN_PARTITIONS} ORDER BY serial LIMIT 1"
        );
        let Some((serial, organization, endpoint)) = self
            .one::<(i64, i64, Option<i64>)>(&sql, params![partitions])
            .await?
        else {
            return Ok(false);
        };
        let (owner, tables) = match endpoint {
            Some(endpoint) => (
                endpoint,
                OF_ENDPOINT
                    .iter()
                    .map(|&(table, key)| (table, "endpoint", key))
                    .collect(),
            ),
            None => (organization, OF_ORGANIZATION.to_vec()),
        };
        for (table, column, key) in tables {
            let sql = format!(
                "DELETE FROM {table} WHERE {column} = ?1 AND {key} <= (SELECT MAX({key}) FROM
                 (SELECT {key} FROM {table} WHERE {column} = ?1 ORDER BY {key} LIMIT ?2) AS slice)"
            );
            if self.execute(&sql, params![owner, limit]).await? >= limit {
                return Ok(true);
            }
        }
        self.execute("DELETE FROM erasures WHERE serial = ?1", params![serial])
            .await?;
        Ok(true)
    }
}
