//! The settings that are in force on this node.

use std::sync::Arc;

use parking_lot::RwLock;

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
}
