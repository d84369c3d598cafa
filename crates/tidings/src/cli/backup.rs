//! `tidings backup`: writes a SQLite installation, running or not, to one new file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tidings_store::backup;

use super::{
    installation::{self, Installation},
    output::say,
};
use crate::data_dir::{self, DataDir, write_atomically};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    installation: Installation,
}

pub fn run(Arguments { file, installation }: Arguments) -> Result<()> {
    let config = installation.load_config()?;
    let directory = installation::sqlite_data_dir(&config)?;
    installation::ensure_exists(directory)?;
    data_dir::ensure_not_moved(directory)?;
    ensure!(!file.exists(), "{} exists; name a new file", file.display());

    let database = DataDir::database_path(directory);
    write_atomically(&file, |draft| Ok(backup::write(&database, draft)?))
        .with_context(|| format!("cannot copy {} to {}", database.display(), file.display()))?;

    let size = file.metadata()?.len();
    say(format!("Wrote {}, of {size} bytes.", file.display()));
    say("It holds neither key. Keep the master key apart from it: a restore needs both.");
    Ok(())
}
