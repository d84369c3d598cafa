//! What ties a database to its master key.

use crate::{
    Result, Tx,
    sql::{Param, define_column, params},
};

/// Text encrypted with the master key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed(pub Vec<u8>);

define_column!(Sealed, |this| Param::Blob(&this.0), Blob(bytes) => Some(Self(bytes)));

impl Tx {
    /// A value that only this database's master key opens.
    pub async fn master_key_check(&self) -> Result<Option<Sealed>> {
        self.one("SELECT value FROM installation WHERE name = 'master_key_check'", &[]).await
    }

    pub async fn set_master_key_check(&self, check: &Sealed) -> Result<()> {
        let sql = "INSERT INTO installation (name, value) VALUES ('master_key_check', ?1)
                   ON CONFLICT (name) DO UPDATE SET value = ?1";
        self.execute(sql, params![check]).await.map(drop)
    }
}
