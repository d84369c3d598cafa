//! Opening the store that the configuration names.

use anyhow::{Context, Result};
use tidings_store::Store;

use crate::{
    config::Config,
    data_dir::{DataDir, refuse_moved},
};

/// With the data directory, unless it is on PostgreSQL.
pub async fn open_store(config: &Config) -> Result<(Store, Option<DataDir>)> {
    if let Some(url) = &config.database_url {
        return Ok((
            Store::connect(url)
                .await
                .with_context(|| format!("cannot use {url}"))?,
            None,
        ));
    }
    let data_dir = DataDir::open(&config.data_dir)?;
    refuse_moved(&config.data_dir)?;
    Ok((data_dir.open_store()?, Some(data_dir)))
}
