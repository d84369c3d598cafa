//! How old the stored events and audit entries are, for judging a retention before it is applied.

use tidings_engine::{OrganizationSerial, Partitions, Time};

use crate::{Result, Tx, sql::params};

/// What a retention removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    Events,
    AuditEntries,
}

impl Retained {
    fn table(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::AuditEntries => "audit_entries",
        }
    }
}

impl Tx {
    /// When the oldest that is stored was accepted.
    pub async fn oldest_accepted(&self, kind: Retained) -> Result<Option<Time>> {
        let table = kind.table();
        let sql = format!(
            "SELECT MIN((SELECT accepted_at FROM {table} WHERE organization = streams.organization
                         ORDER BY sequence LIMIT 1)) FROM streams"
        );
        Ok(self.one(&sql, &[]).await?.flatten())
    }

    /// The organizations that have any that were accepted at or before `horizon`.
    pub async fn owners_until(
        &self,
        kind: Retained,
        horizon: Time,
    ) -> Result<Vec<OrganizationSerial>> {
        self.with_rows_until(kind.table(), Partitions::ALL, horizon)
            .await
    }

    /// How many of an organization's were accepted at or before `horizon`.
    pub async fn count_until(
        &self,
        kind: Retained,
        organization: OrganizationSerial,
        horizon: Time,
    ) -> Result<usize> {
        let table = kind.table();
        let Some(end) = self
            .sequence_in(table, organization, Time(horizon.0 + 1))
            .await?
        else {
            return Ok(0);
        };
        let sql = format!("SELECT COUNT(*) FROM {table} WHERE organization = ?1 AND sequence < ?2");
        Ok(self
            .one(&sql, params![organization, end])
            .await?
            .unwrap_or(0))
    }
}
