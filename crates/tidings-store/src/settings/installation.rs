//! What belongs to the installation as a whole: the check of its master key, and the settings that
//! it remembers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tidings_engine::Time;

use crate::{
    Result, StoreError, Tx,
    sql::{Param, ToParam, define_column, params},
};

/// Text encrypted with the master key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed(pub Vec<u8>);

define_column!(Sealed, |this| Param::Blob(&this.0), Blob(bytes) => Some(Self(bytes)));

/// The settings that starts have given. This is stored as JSON, and so is part of the format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSettings {
    /// Advances with each change.
    pub version: i64,
    /// By name, as a configuration file would give them.
    pub values: Map<String, Value>,
    /// By the name of the retention that was shortened.
    pub graces: BTreeMap<String, Grace>,
}

/// The time in which a retention that was shortened can still be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grace {
    /// The longer retention, which deleting goes by meanwhile.
    pub retention_ms: u64,
    /// In Unix milliseconds.
    pub until: i64,
}

impl Grace {
    pub fn end(&self) -> Time {
        Time(self.until)
    }
}

impl Tx {
    pub(crate) async fn installation_value(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.one(
            "SELECT value FROM installation WHERE name = ?1",
            params![name],
        )
        .await
    }

    pub(crate) async fn set_installation_value(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO installation (name, value) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, &[name.to_param(), value.to_param()])
            .await
            .map(drop)
    }

    async fn installation_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(json) = self.installation_value(name).await? else {
            return Ok(None);
        };
        serde_json::from_slice(&json)
            .map(Some)
            .or(Err(StoreError::Unreadable("the stored settings")))
    }

    async fn set_installation_json(
        &self,
        name: &str,
        value: &(impl Serialize + Sync),
    ) -> Result<()> {
        let json = serde_json::to_vec(value).expect("stored types have only string keys");
        self.set_installation_value(name, &json).await
    }

    /// A value that only this database's master key opens.
    pub async fn master_key_check(&self) -> Result<Option<Sealed>> {
        Ok(self
            .installation_value("master_key_check")
            .await?
            .map(Sealed))
    }

    pub async fn set_master_key_check(&self, check: &Sealed) -> Result<()> {
        self.set_installation_value("master_key_check", &check.0)
            .await
    }

    /// `None` until a start has succeeded on this store, and in a store of format version 3.
    pub async fn stored_settings(&self) -> Result<Option<StoredSettings>> {
        self.installation_json("settings").await
    }

    pub async fn store_settings(&self, settings: &StoredSettings) -> Result<()> {
        self.set_installation_json("settings", settings).await
    }

    /// The event types and plans of the last configuration file that a start was given.
    pub async fn file_tables<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.installation_json("file_tables").await
    }

    pub async fn store_file_tables(&self, tables: &(impl Serialize + Sync)) -> Result<()> {
        self.set_installation_json("file_tables", tables).await
    }
}
