//! How the commands that work on the store find it: as the server does.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use secrecy::SecretString;

use crate::{
    config::{Config, Layer},
    data_dir::DataDir,
};

#[derive(clap::Args)]
pub struct Installation {
    /// The server's file of settings, if that says where its data is
    #[arg(long, env = "TIDINGS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// [default: ./tidings-data]
    #[arg(long, env = "TIDINGS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// If it is on PostgreSQL
    #[arg(
        long,
        env = "TIDINGS_DATABASE_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    database_url: Option<SecretString>,
}

impl Installation {
    pub fn config(self) -> Result<Config> {
        let Self {
            config,
            data_dir,
            database_url,
        } = self;
        Config::load(
            Layer {
                data_dir,
                database_url,
                ..Layer::default()
            },
            config.as_deref(),
        )
    }
}

/// The data directory, for a command that works only on SQLite.
pub fn on_sqlite(config: &Config) -> Result<&Path> {
    ensure!(
        config.database_url.is_none(),
        "this installation is on PostgreSQL; use pg_dump and pg_restore on its schema `tidings`"
    );
    Ok(&config.data_dir)
}

/// A misspelt path must not become a new, empty installation.
pub fn require(data_dir: &Path) -> Result<()> {
    let exists = DataDir::database(data_dir).try_exists();
    ensure!(
        exists.unwrap_or(true),
        "there is no installation in {}; name one with --data-dir",
        data_dir.display()
    );
    Ok(())
}

/// What root wrote into another user's directory, the server could not read.
pub fn refuse_root(data_dir: &Path) -> Result<()> {
    #[cfg(unix)]
    if let Ok(own) = tempfile::tempfile_in(data_dir) {
        use std::os::unix::fs::MetadataExt;
        let (user, owner) = (own.metadata()?.uid(), data_dir.metadata()?.uid());
        ensure!(
            user != 0 || owner == 0,
            "run this as the owner of {}: sudo -u '#{owner}' …",
            data_dir.display()
        );
    }
    Ok(())
}
