//! The table `installation`, which holds named values that belong to the installation as a whole,
//! such as the check of its master key and its stored settings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tidings_engine::Time;

use crate::{Encrypted, Result, StoreError, Tx, sql::params};

/// The settings that the store remembers from earlier starts of the server. They are stored as
/// JSON, so these field names are part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSettings {
    /// A counter that increases with each change of the settings.
    pub version: i64,
    /// The values by setting name, in the form in which a configuration file would give them.
    pub values: Map<String, Value>,
    /// The grace periods, by the name of the retention setting that was shortened.
    pub graces: BTreeMap<String, Grace>,
}

/// A grace period, during which the shortening of a retention can still be undone without loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grace {
    /// The earlier, longer retention, which still applies during the grace period.
    pub retention_ms: u64,
    /// The end of the grace period, in Unix milliseconds.
    pub until: i64,
}

impl Grace {
    pub fn end(&self) -> Time {
        Time(self.until)
    }
}

impl Tx {
    pub(crate) async fn installation_value(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM installation WHERE name = ?1";
        self.query_optional(sql, params![name]).await
    }

    pub(crate) async fn set_installation_value(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO installation (name, value) VALUES (?1, ?2) \
                   ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.execute(sql, params![name, value]).await?;
        Ok(())
    }

    async fn installation_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(json) = self.installation_value(name).await? else {
            return Ok(None);
        };
        let value = serde_json::from_slice(&json)
            .map_err(|_| StoreError::Unreadable("the stored settings"))?;
        Ok(Some(value))
    }

    async fn set_installation_json(
        &self,
        name: &str,
        value: &(impl Serialize + Sync),
    ) -> Result<()> {
        let json = serde_json::to_vec(value).expect("stored types have only string keys");
        self.set_installation_value(name, &json).await
    }

    /// Returns a value that only this database's master key decrypts, by which a wrong key is
    /// detected.
    pub async fn master_key_check(&self) -> Result<Option<Encrypted>> {
        let check = self.installation_value("master_key_check").await?;
        Ok(check.map(Encrypted))
    }

    pub async fn set_master_key_check(&self, check: &Encrypted) -> Result<()> {
        self.set_installation_value("master_key_check", &check.0)
            .await
    }

    /// Returns `None` until the server has once started successfully on this store, and in a store
    /// of format version 3.
    pub async fn stored_settings(&self) -> Result<Option<StoredSettings>> {
        self.installation_json("settings").await
    }

    pub async fn store_settings(&self, settings: &StoredSettings) -> Result<()> {
        self.set_installation_json("settings", settings).await
    }

    /// Returns the merged event types and plans of the configuration files that are in force.
    pub async fn config_file_tables<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.installation_json("file_tables").await
    }

    pub async fn store_config_file_tables(&self, tables: &(impl Serialize + Sync)) -> Result<()> {
        self.set_installation_json("file_tables", tables).await
    }

    /// Returns the event types and plans of each configuration file that is in force.
    pub async fn tables_by_config_file<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.installation_json("tables_by_file").await
    }

    pub async fn store_tables_by_config_file(&self, all: &(impl Serialize + Sync)) -> Result<()> {
        self.set_installation_json("tables_by_file", all).await
    }

    /// Returns the list of which nodes run with which configuration file.
    pub async fn config_file_roster<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.installation_json("file_roster").await
    }

    pub async fn store_config_file_roster(&self, roster: &(impl Serialize + Sync)) -> Result<()> {
        self.set_installation_json("file_roster", roster).await
    }
}
