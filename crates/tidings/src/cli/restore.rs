//! `tidings restore`: making a store from a backup, holding one that came back in another way, and
//! resuming.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use tidings_engine::Time;
use tidings_pipeline::{cluster::FRESHNESS, hold::HELD_ADVICE};
use tidings_store::{StoreError, Tx, backup};

use super::{
    installation::{self, Installation},
    say,
};
use crate::{
    config::Config,
    data_dir::{DataDir, InUse, write_whole},
    startup::open_store,
};

pub const HELP: &str = "\
A restored store is held: it sends nothing, drains no outbox and deletes nothing, and only the environment's operator \
key is accepted. A schema that pg_restore made is held too, as soon as a node finds it.";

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

pub async fn run(
    Arguments {
        file,
        in_place,
        resume,
        installation,
    }: Arguments,
) -> Result<()> {
    let config = installation.config()?;
    let store = config.store_name();
    if let Some(file) = &file {
        from_backup(file, installation::on_sqlite(&config)?)?;
        say(format!("Restored {} into {store}.", file.display()));
        say(
            "Start the server with the master key of that time: as TIDINGS_MASTER_KEY, or as master.key in the directory.",
        );
    }
    if in_place {
        write(&config, async |tx, now| tx.hold(now).await).await?;
    }
    if !resume {
        say(format!("The store in {store} is held. {HELD_ADVICE}."));
    } else if resume_if_held(&config).await? {
        say(format!(
            "Resumed {store}. Each organization's sequence has leapt past any that can have been given out."
        ));
    } else {
        say(format!(
            "The store in {store} is not held, so nothing was changed."
        ));
    }
    Ok(())
}

/// A store that is not held is not opened either, since that would migrate it.
async fn resume_if_held(config: &Config) -> Result<bool> {
    if !awaits_resuming(config).await? {
        return Ok(false);
    }
    write(config, async |tx, now| tx.resume(now).await).await
}

/// It fails if there is no store, so that a misspelt path does not become a new one.
async fn awaits_resuming(config: &Config) -> Result<bool> {
    let name = config.store_name();
    let found = config
        .store_location()
        .read(async |tx| tx.needs_resume().await)
        .await;
    found
        .with_context(|| format!("cannot use {name}"))?
        .with_context(|| {
            format!(
                "there is no installation in {name}; name one with --data-dir or --database-url"
            )
        })
}

fn from_backup(file: &Path, directory: &Path) -> Result<()> {
    ensure!(file.is_file(), "{} is not a file", file.display());
    installation::refuse_root(directory)?;
    let data_dir = DataDir::open(directory)?;
    if let Some(found) = data_dir.store_files().find(|file| file.exists()) {
        bail!(
            "{} exists; move the files tidings.* away, or name another --data-dir",
            found.display()
        );
    }
    let leftovers = data_dir.unfinished()?;
    let restored = write_whole(&DataDir::database(directory), |draft| {
        Ok(backup::restore(file, draft)?)
    });
    restored.with_context(|| format!("cannot restore {}", file.display()))?;
    Ok(leftovers.iter().try_for_each(std::fs::remove_file)?)
}

/// Runs one transaction, whether or not servers are running. It returns once they have heard of it.
/// It fails as [`InUse`] if a server is running on a SQLite store that is not held.
async fn write<T: Send + 'static, F>(
    config: &Config,
    work: impl FnOnce(Tx, Time) -> F + Send + 'static,
) -> Result<T>
where
    F: Future<Output = Result<T, StoreError>> + Send + 'static,
{
    let is_held = awaits_resuming(config).await?;
    if config.database_url.is_none() {
        installation::refuse_root(&config.data_dir)?;
    }
    let work = move |tx| work(tx, jiff::Timestamp::now().into());
    match open_store(config).await {
        Ok((store, _lock)) => {
            let value = store.write(work).await;
            store.close().await;
            if store.is_shared() {
                tokio::time::sleep(FRESHNESS).await;
            }
            Ok(value?)
        }
        // The server that has the directory looks for a change only while its store is held.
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
