//! The settings that are in force on this node.

use std::sync::Arc;

use parking_lot::RwLock;
use tidings_engine::Time;
use tidings_store::{Result, StoreError, StoredSettings, Tx};

use super::Config;

/// A handle on the settings, which are replaced as a whole when the stored ones change.
#[derive(Clone)]
pub struct CurrentConfig(Arc<RwLock<Arc<Config>>>);

impl CurrentConfig {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(RwLock::new(config.into())))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.read().clone()
    }

    /// Puts the installation's settings in force, whatever this node was started with.
    pub fn follow(&self, stored: StoredSettings, now: Time) -> Result<()> {
        let config = with_stored(&self.get(), stored, now)?;
        *self.0.write() = config;
        Ok(())
    }

    /// The settings as a transaction sees them, which may be before this node has heard of a
    /// change. They are for routing and sending, and not for deleting: a shortened retention reads
    /// as the longer one.
    pub async fn seen_by(&self, tx: &Tx) -> Result<Arc<Config>> {
        let known = self.get();
        if known.database_url.is_none() {
            return Ok(known);
        }
        match tx.stored_settings().await? {
            Some(stored) if stored.version != known.stored.version => {
                with_stored(&known, stored, Time::EPOCH)
            }
            _ => Ok(known),
        }
    }
}

fn with_stored(config: &Config, stored: StoredSettings, now: Time) -> Result<Arc<Config>> {
    config
        .with_stored(stored, now)
        .map(Arc::new)
        .map_err(|error| StoreError::Unfit(format!("{error:#}")))
}
