//! `tidings copy`.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tidings_store::{CopyProgress, PostgresUrl, Store, StoreError};

use super::{installation, say};
use crate::{
    data_dir::{DataDir, refuse_moved, write_whole},
    keys,
};

/// Between the lines for one table.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(path: &Path, to: &PostgresUrl) -> Result<()> {
    installation::require(path)?;
    installation::refuse_root(path)?;
    let data_dir = DataDir::open(path)?;
    let (mark, destination) = (DataDir::moved_mark(path), format!("{to}\n"));
    // A copy that was interrupted may be run again. One to another place would make a second, stale
    // installation.
    let is_repeat = fs::read_to_string(&mark).is_ok_and(|marked| marked == destination);
    if !is_repeat {
        refuse_moved(path)?;
    }
    let (source, target) = (
        data_dir.open_store()?,
        Store::connect(to)
            .await
            .with_context(|| format!("cannot use {to}"))?,
    );

    say(format!("Copying {} into {to}", path.display()));
    let mut shown = Instant::now();
    let show = move |CopyProgress {
                         table,
                         copied,
                         rows,
                     }: CopyProgress<'_>| {
        if copied == rows || shown.elapsed() > PROGRESS_INTERVAL {
            say(format!("  {table:<14}{copied:>12} of {rows} rows"));
            shown = Instant::now();
        }
    };
    // The mark comes first, so that no crash leaves two stores that both send.
    write_whole(&mark, |draft| Ok(fs::write(draft, &destination)?))?;
    let copied = source.copy_to(&target, show).await;
    source.close().await;
    // If the database went away, the commit may have been made all the same.
    if !is_repeat && !matches!(copied, Ok(()) | Err(StoreError::Unavailable(_))) {
        fs::remove_file(&mark)?;
    }
    copied.context("the copy failed")?;

    say(
        "Every table has as many rows as its original. Start each node with --database-url and the same two keys:",
    );
    for (variable, name) in [
        ("TIDINGS_OPERATOR_KEY", "operator.key"),
        (keys::MASTER, keys::MASTER_FILE),
    ] {
        match data_dir.key_file(name).path {
            file if file.exists() => say(format!("  {variable}_FILE={}", file.display())),
            _ => say(format!("  {variable}, as before")),
        }
    }
    say(format!(
        "The directory is marked as moved, and is no longer served. Deleting {} undoes that.",
        mark.display()
    ));
    Ok(())
}
