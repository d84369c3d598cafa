//! Finds and checks the installation for the commands that work directly on its store. They look
//! for it in the same way as the server.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use secrecy::SecretString;

use crate::{
    config::{Config, Layer},
    data_dir::DataDir,
};

/// The flags that say where the installation is.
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
    pub fn load_config(self) -> Result<Config> {
        let flags = Layer {
            data_dir: self.data_dir,
            database_url: self.database_url,
            ..Layer::default()
        };
        Config::load(flags, self.config.as_deref())
    }
}

/// Returns the data directory for a command that works only on SQLite, and fails on PostgreSQL.
pub fn sqlite_data_dir(config: &Config) -> Result<&Path> {
    ensure!(
        config.database_url.is_none(),
        "this installation is on PostgreSQL; use pg_dump and pg_restore on its schema `tidings`"
    );
    Ok(&config.data_dir)
}

/// Fails if `data_dir` has no database, so that a misspelt path does not become a new, empty
/// installation.
pub fn ensure_exists(data_dir: &Path) -> Result<()> {
    let exists = DataDir::database_path(data_dir).try_exists();
    ensure!(
        exists.unwrap_or(true),
        "there is no installation in {}; name one with --data-dir",
        data_dir.display()
    );
    Ok(())
}

/// Fails if root is running the command on another user's directory, because the server could not
/// read the files that root would write there.
pub fn ensure_not_root(data_dir: &Path) -> Result<()> {
    #[cfg(unix)]
    if let Ok(probe) = tempfile::tempfile_in(data_dir) {
        use std::os::unix::fs::MetadataExt;

        const ROOT: u32 = 0;

        // The owner of a new file shows which user this process writes as.
        let user = probe.metadata()?.uid();
        let owner = data_dir.metadata()?.uid();
        ensure!(
            user != ROOT || owner == ROOT,
            "run this as the owner of {}: sudo -u '#{owner}' …",
            data_dir.display()
        );
    }
    Ok(())
}
