//! Passes for the console. A *pass* is an expiring secret that stands in for a key or a session,
//! either in a sign-in link or in a browser.

use tidings_engine::{Time, vocabulary};

use crate::{
    Encrypted, Record, Result, Tx,
    sql::{params, record, single_param_sets, text_column},
};

vocabulary! {
    pub enum PassKind {
        /// A sign-in link, which can be exchanged once for a browser's pass.
        Link = "link",
        /// A sign-in link that has been exchanged.
        UsedLink = "used_link",
        /// The pass that a signed-in browser holds.
        Browser = "browser",
    }
}

text_column!(PassKind);

record! {
    /// A pass for the console. Only the hash of its secret is kept.
    pub struct Pass in "passes" {
        pub hash: Vec<u8>,
        pub kind: PassKind,
        /// The encrypted hash of the key or session that this pass stands in for.
        pub credential: Encrypted,
        pub expires_at: Time,
    }
}

impl Tx {
    pub async fn create_pass(&self, pass: &Pass) -> Result<()> {
        let sql = Pass::insert_into("passes", &[]);
        self.execute(&sql, &pass.values()).await?;
        Ok(())
    }

    /// Finds a pass for each hash of a secret, whether or not it has expired.
    pub async fn passes_by_hash(&self, hashes: &[Vec<u8>]) -> Result<Vec<Option<Pass>>> {
        let sql = format!("SELECT {} FROM passes WHERE hash = ?1", Pass::select_list());
        self.query_optional_each(&sql, single_param_sets(hashes))
            .await
    }

    /// Marks a link as used. If several callers try, only the first gets true.
    pub async fn use_link(&self, hash: &[u8]) -> Result<bool> {
        let sql = "UPDATE passes SET kind = 'used_link' WHERE hash = ?1 AND kind = 'link'";
        let updated = self.execute(sql, params![hash]).await?;
        Ok(updated == 1)
    }

    pub async fn delete_pass(&self, hash: &[u8]) -> Result<()> {
        self.execute("DELETE FROM passes WHERE hash = ?1", params![hash])
            .await?;
        Ok(())
    }

    /// Removes up to `limit` passes that have expired. Returns whether there were any.
    pub async fn sweep_passes(&self, now: Time, limit: usize) -> Result<bool> {
        let sql = "DELETE FROM passes WHERE hash IN \
                   (SELECT hash FROM passes WHERE expires_at <= ?1 LIMIT ?2)";
        let removed = self.execute(sql, params![now, limit]).await?;
        Ok(removed > 0)
    }
}
