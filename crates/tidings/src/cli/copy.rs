//! `tidings copy`.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tidings_store::{PostgresUrl, Progress, Store, StoreError};

use super::{installation, say};
use crate::{
    data_dir::{DataDir, write_whole},
    keys,
};

/// Between the lines for one table.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(path: &Path, to: &PostgresUrl) -> Result<()> {
    installation::require(path)?;
    installation::refuse_root(path)?;
    let data_dir = DataDir::open(path)?;
    let (source, target) =
        (data_dir.open_store()?, Store::connect(to).await.with_context(|| format!("cannot use {to}"))?);

    say(format!("Copying {} into {to}", path.display()));
    let mut shown = Instant::now();
    let show = move |Progress { table, copied, rows }: Progress<'_>| {
        if copied == rows || shown.elapsed() > PROGRESS_INTERVAL {
            say(format!("  {table:<14}{copied:>12} of {rows} rows"));
            shown = Instant::now();
        }
    };
    // The mark comes first, so that no crash leaves two stores that both send.
    let mark = DataDir::moved_mark(path);
    let was_moved = mark.exists();
    let write_mark = || write_whole(&mark, |draft| Ok(fs::write(draft, format!("{to}\n"))?));
    if !was_moved {
        write_mark()?;
    }
    let copied = source.copy_to(&target, show).await;
    source.close().await;
    match &copied {
        Ok(()) => write_mark()?,
        // The commit may have been made all the same.
        Err(StoreError::Unavailable(_)) => {}
        Err(_) if was_moved => {}
        Err(_) => fs::remove_file(&mark)?,
    }
    copied.context("the copy failed")?;

    say("Every table has as many rows as its original. Start each node with --database-url and the same two keys:");
    for (variable, name) in [("TIDINGS_OPERATOR_KEY", "operator.key"), (keys::MASTER, keys::MASTER_FILE)] {
        match data_dir.key_file(name).path {
            file if file.exists() => say(format!("  {variable}_FILE={}", file.display())),
            _ => say(format!("  {variable}, as before")),
        }
    }
    say(format!("The directory is marked as moved, and is no longer served. Deleting {} undoes that.", mark.display()));
    Ok(())
}
