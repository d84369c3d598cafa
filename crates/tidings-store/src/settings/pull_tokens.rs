//! The tokens with which a pull endpoint's workers authenticate. Only their hashes are kept.

use tidings_engine::{EndpointId, EndpointSerial, OrganizationSerial, Time};

use crate::{
    Result, Tx,
    sql::{FromRow, Row, params, single_param_sets},
};

/// The endpoint that a token is for.
#[derive(Clone, Debug)]
pub struct PullToken {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    pub endpoint_id: EndpointId,
    /// Set once the token has been rotated out.
    pub expires_at: Option<Time>,
}

impl FromRow for PullToken {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            organization: row.take()?,
            endpoint: row.take()?,
            endpoint_id: row.take()?,
            expires_at: row.take()?,
        })
    }
}

/// An endpoint keeps at most this many tokens that were rotated out, as it does signing secrets.
const MAX_RETIRED: usize = 3;

impl Tx {
    pub async fn add_pull_token(&self, endpoint: EndpointSerial, hash: &[u8]) -> Result<()> {
        let sql = "INSERT INTO pull_tokens (hash, endpoint) VALUES (?1, ?2)";
        self.execute(sql, params![hash, endpoint]).await?;
        Ok(())
    }

    /// Has all of the endpoint's tokens expire at `until` at the latest.
    pub async fn retire_pull_tokens(
        &self,
        endpoint: EndpointSerial,
        until: Time,
        now: Time,
    ) -> Result<()> {
        let sql = "UPDATE pull_tokens SET expires_at = ?2
                   WHERE endpoint = ?1 AND (expires_at IS NULL OR expires_at > ?2)";
        self.execute(sql, params![endpoint, until]).await?;

        let sql = "DELETE FROM pull_tokens WHERE endpoint = ?1 AND (expires_at <= ?2 OR hash NOT IN
                   (SELECT hash FROM pull_tokens WHERE endpoint = ?1 ORDER BY expires_at DESC LIMIT ?3))";
        self.execute(sql, params![endpoint, now, MAX_RETIRED])
            .await?;
        Ok(())
    }

    pub async fn pull_tokens_by_hash(&self, hashes: &[Vec<u8>]) -> Result<Vec<Option<PullToken>>> {
        let sql =
            "SELECT organization, serial, id, expires_at FROM pull_tokens CROSS JOIN endpoints
                   WHERE hash = ?1 AND serial = endpoint";
        self.query_optional_each(sql, single_param_sets(hashes))
            .await
    }
}
