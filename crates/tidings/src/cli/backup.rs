//! `tidings backup` and `tidings restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{
    installation::{self, Installation},
    say,
};
use crate::data_dir::{DataDir, write_whole};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backup
    file: PathBuf,
    #[command(flatten)]
    installation: Installation,
}

fn data_dir(installation: Installation) -> Result<PathBuf> {
    let config = installation.config()?;
    ensure!(
        config.database_url.is_none(),
        "this installation is on PostgreSQL; use pg_dump and pg_restore on its schema `tidings`"
    );
    Ok(config.data_dir)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied = write_whole(to, |draft| Ok(tidings_store::back_up(from, draft)?));
    copied.with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

pub fn back_up(Arguments { file, installation }: Arguments) -> Result<()> {
    let directory = data_dir(installation)?;
    installation::require(&directory)?;
    ensure!(!file.exists(), "{} exists; name a new file", file.display());
    copy(&DataDir::database(&directory), &file)?;
    say(format!("Wrote {}, of {} bytes.", file.display(), file.metadata()?.len()));
    say("It holds neither key. Keep the master key apart from it: a restore needs both.");
    Ok(())
}

pub fn restore(Arguments { file, installation }: Arguments) -> Result<()> {
    let directory = data_dir(installation)?;
    ensure!(file.is_file(), "{} is not a file", file.display());
    installation::refuse_root(&directory)?;
    let (data_dir, database) = (DataDir::open(&directory)?, DataDir::database(&directory));
    if let Some(found) = data_dir.store_files().find(|file| file.exists()) {
        bail!("{} exists; move the files tidings.* away, or name another --data-dir", found.display());
    }
    let leftovers = data_dir.unfinished()?;
    copy(&file, &database)?;
    leftovers.iter().try_for_each(std::fs::remove_file)?;
    say(format!("Restored {} into {}.", file.display(), directory.display()));
    say("Start the server with the master key of that time: as TIDINGS_MASTER_KEY, or as master.key in the directory.");
    Ok(())
}
