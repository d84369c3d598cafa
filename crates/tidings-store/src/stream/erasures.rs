//! Removing what deleted endpoints and organizations left behind.

use crate::{Result, Tx, sql::params};

/// Tables, each with the column that divides its rows into slices. `waiting` comes first, because an attempt that
/// was in flight at the deletion can still move its row from there to the others.
const OF_ENDPOINT: &[(&str, &str)] =
    &[("waiting", "sequence"), ("ended", "sequence"), ("attempts", "sequence"), ("cutoffs", "epoch")];
const OF_ORGANIZATION: &[(&str, &str)] = &[("events", "sequence"), ("resources", "id")];

impl Tx {
    /// Removes about `limit` rows. Returns whether there was anything to do.
    pub async fn sweep_erasure(&self, limit: usize) -> Result<bool> {
        let sql = "SELECT serial, organization, endpoint FROM erasures ORDER BY serial LIMIT 1";
        let Some((serial, organization, endpoint)) = self.one::<(i64, i64, Option<i64>)>(sql, &[]).await? else {
            return Ok(false);
        };
        let (column, owner, tables) = match endpoint {
            Some(endpoint) => ("endpoint", endpoint, OF_ENDPOINT),
            None => ("organization", organization, OF_ORGANIZATION),
        };
        for (table, key) in tables {
            let sql = format!(
                "DELETE FROM {table} WHERE {column} = ?1 AND {key} IN (SELECT {key} FROM {table} WHERE {column} = ?1 LIMIT ?2)"
            );
            if self.execute(&sql, params![owner, limit]).await? >= limit {
                return Ok(true);
            }
        }
        self.execute("DELETE FROM erasures WHERE serial = ?1", params![serial]).await?;
        Ok(true)
    }
}
