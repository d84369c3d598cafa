//! `tidings restore`: makes a store from a backup, holds one that was restored in another way, or
//! resumes one that is held.
//!
//! A restored store is *held* until the operator resumes it: see [`HELP`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use tidings_engine::Time;
use tidings_pipeline::{cluster::FRESHNESS, hold::HELD_ADVICE};
use tidings_store::{StoreError, Tx, backup};

use super::{
    installation::{self, Installation},
    output::say,
};
use crate::{
    config::Config,
    data_dir::{DataDir, InUse, write_atomically},
    startup::open_store,
};

pub const HELP: &str = "\
A restored store is held: it sends nothing, drains no outbox and deletes nothing, and only the \
server's own operator key is accepted. A schema that pg_restore made is held too, as soon as a \
node finds it.";

#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true).multiple(true)))]
pub struct Arguments {
    /// The backup
    #[arg(group = "action")]
    file: Option<PathBuf>,
    /// Hold a store that came back in another way, such as a provider's snapshot
    #[arg(long, group = "action", conflicts_with = "file")]
    in_place: bool,
    /// End the hold. This works by itself too, also while nodes are running
    #[arg(long, group = "action")]
    resume: bool,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let config = arguments.installation.load_config()?;
    let store = config.store_name();

    if let Some(file) = &arguments.file {
        let directory = installation::sqlite_data_dir(&config)?;
        restore_backup(file, directory)?;
        say(format!("Restored {} into {store}.", file.display()));
        say(
            "Start the server with the master key of that time: as TIDINGS_MASTER_KEY, or as \
             master.key in the directory.",
        );
    }
    if arguments.in_place {
        write_to_store(&config, async |tx, now| tx.hold(now).await).await?;
    }

    if !arguments.resume {
        say(format!("The store in {store} is held. {HELD_ADVICE}."));
    } else if resume_if_held(&config).await? {
        say(format!(
            "Resumed {store}. Each organization's sequence has leapt past any that can have been \
             given out."
        ));
    } else {
        say(format!(
            "The store in {store} is not held, so nothing was changed."
        ));
    }
    Ok(())
}

/// Resumes the store, and returns whether it was held. A store that is not held is not even opened,
/// because opening would migrate it.
async fn resume_if_held(config: &Config) -> Result<bool> {
    if !needs_resume(config).await? {
        return Ok(false);
    }
    write_to_store(config, async |tx, now| tx.resume(now).await).await
}

/// Whether the store is held. This fails if there is no store, so that a misspelt path does not
/// become a new one.
async fn needs_resume(config: &Config) -> Result<bool> {
    let name = config.store_name();
    let is_held = config
        .store_location()
        .read(async |tx| tx.needs_resume().await)
        .await
        .with_context(|| format!("cannot use {name}"))?;
    is_held.with_context(|| {
        format!("there is no installation in {name}; name one with --data-dir or --database-url")
    })
}

/// Makes a SQLite store in `directory` from the backup `file`. It never replaces an existing store.
fn restore_backup(file: &Path, directory: &Path) -> Result<()> {
    ensure!(file.is_file(), "{} is not a file", file.display());
    installation::ensure_not_root(directory)?;
    let data_dir = DataDir::open(directory)?;
    if let Some(existing) = data_dir.store_files().find(|file| file.exists()) {
        bail!(
            "{} exists; move the files tidings.* away, or name another --data-dir",
            existing.display()
        );
    }

    // These are the partial files of earlier restores that were killed.
    let leftovers = data_dir.unfinished_files()?;
    let database = DataDir::database_path(directory);
    write_atomically(&database, |draft| Ok(backup::restore(file, draft)?))
        .with_context(|| format!("cannot restore {}", file.display()))?;

    for leftover in leftovers {
        std::fs::remove_file(leftover)?;
    }
    Ok(())
}

/// Runs `work` in one transaction, whether or not servers are running, and returns once they have
/// had time to notice it. It fails with [`InUse`] if a server is running on a SQLite store that is
/// not held.
async fn write_to_store<T: Send + 'static, F>(
    config: &Config,
    work: impl FnOnce(Tx, Time) -> F + Send + 'static,
) -> Result<T>
where
    F: Future<Output = Result<T, StoreError>> + Send + 'static,
{
    let is_held = needs_resume(config).await?;
    if config.database_url.is_none() {
        installation::ensure_not_root(&config.data_dir)?;
    }

    let work = move |tx| work(tx, jiff::Timestamp::now().into());
    match open_store(config).await {
        Ok((store, _lock)) => {
            let result = store.write(work).await;
            store.close().await;
            if store.is_shared() {
                tokio::time::sleep(FRESHNESS).await;
            }
            Ok(result?)
        }
        // A running server has locked the data directory. Writing past the lock works only while
        // the store is held, because only then does the server look for changes that others make.
        Err(error) if error.is::<InUse>() && is_held => {
            let value = config
                .store_location()
                .write(work)
                .await?
                .context("the store is gone")?;
            tokio::time::sleep(FRESHNESS).await;
            Ok(value)
        }
        Err(error) => Err(error),
    }
}
