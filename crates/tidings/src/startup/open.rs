//! Opens the store that the configuration names.

use anyhow::{Context, Result};
use tidings_store::Store;

use crate::{
    config::Config,
    data_dir::{DataDir, ensure_not_moved},
};

/// Opens the store. Unless that is on PostgreSQL, this also returns the locked data directory,
/// which must be kept for as long as the store is used.
pub async fn open_store(config: &Config) -> Result<(Store, Option<DataDir>)> {
    if let Some(url) = &config.database_url {
        let store = Store::connect(url)
            .await
            .with_context(|| format!("cannot use {url}"))?;
        return Ok((store, None));
    }

    let data_dir = DataDir::open(&config.data_dir)?;
    ensure_not_moved(&config.data_dir)?;

    // Migrating can take minutes, during which the caller must still notice a signal to stop.
    let open = move || Ok((data_dir.open_store()?, Some(data_dir)));
    tokio::task::spawn_blocking(open).await?
}
