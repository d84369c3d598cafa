use tidings_engine::{Time, vocabulary};

use crate::{
    Record, Result, Sealed, Tx,
    sql::{params, record, text_column},
};

vocabulary! {
    pub enum PassKind {
        Link = "link",
        UsedLink = "used_link",
        Browser = "browser",
    }
}

text_column!(PassKind);

record! {
    /// Stands in for a key or a session in the console. Only the hash of its secret is kept.
    pub struct Pass in "passes" {
        pub hash: Vec<u8>,
        pub kind: PassKind,
        pub credential: Sealed,
        pub expires_at: Time,
    }
}

impl Tx {
    pub async fn create_pass(&self, pass: &Pass) -> Result<()> {
        self.execute(&Pass::insert_into("passes", &[]), &pass.values())
            .await
            .map(drop)
    }

    pub async fn pass(&self, hash: &[u8], now: Time) -> Result<Option<Pass>> {
        let sql = format!(
            "SELECT {} FROM passes WHERE hash = ?1 AND expires_at > ?2",
            Pass::select_list()
        );
        self.one(&sql, params![hash, now]).await
    }

    /// Returns true to only one caller.
    pub async fn use_link(&self, hash: &[u8]) -> Result<bool> {
        let sql = "UPDATE passes SET kind = 'used_link' WHERE hash = ?1 AND kind = 'link'";
        Ok(self.execute(sql, params![hash]).await? == 1)
    }

    pub async fn delete_pass(&self, hash: &[u8]) -> Result<()> {
        self.execute("DELETE FROM passes WHERE hash = ?1", params![hash])
            .await
            .map(drop)
    }

    /// Removes up to `limit` that have expired. Returns whether there were any.
    pub async fn sweep_passes(&self, now: Time, limit: usize) -> Result<bool> {
        let sql = "DELETE FROM passes WHERE hash IN (SELECT hash FROM passes WHERE expires_at <= ?1 LIMIT ?2)";
        Ok(self.execute(sql, params![now, limit]).await? > 0)
    }
}
