//! `tidings backup`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tidings_store::backup;

use super::{
    installation::{self, Installation},
    say,
};
use crate::data_dir::{self, DataDir, write_whole};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    installation: Installation,
}

pub fn run(Arguments { file, installation }: Arguments) -> Result<()> {
    let config = installation.config()?;
    let directory = installation::on_sqlite(&config)?;
    installation::require(directory)?;
    data_dir::refuse_moved(directory)?;
    ensure!(!file.exists(), "{} exists; name a new file", file.display());
    let database = DataDir::database(directory);
    let written = write_whole(&file, |draft| Ok(backup::write(&database, draft)?));
    written.with_context(|| format!("cannot copy {} to {}", database.display(), file.display()))?;
    say(format!(
        "Wrote {}, of {} bytes.",
        file.display(),
        file.metadata()?.len()
    ));
    say("It holds neither key. Keep the master key apart from it: a restore needs both.");
    Ok(())
}
