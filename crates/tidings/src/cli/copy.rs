//! `tidings copy`.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tidings_store::{PostgresUrl, Progress, Store};

use super::{installation, say};
use crate::{data_dir::DataDir, keys};

/// Between the lines for one table.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(path: &Path, to: &PostgresUrl) -> Result<()> {
    installation::require(path)?;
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
    let copied = source.copy_to(&target, show).await;
    source.close().await;
    copied.context("the copy failed")?;

    say("Every table has as many rows as its original. Start each node with --database-url and the same two keys:");
    for (variable, name) in [("TIDINGS_OPERATOR_KEY", "operator.key"), (keys::MASTER, keys::MASTER_FILE)] {
        match data_dir.key_file(name).path {
            file if file.exists() => say(format!("  {variable}_FILE={}", file.display())),
            _ => say(format!("  {variable}, as before")),
        }
    }
    say("Do not serve from the directory again: it would send its waiting deliveries too.");
    Ok(())
}
