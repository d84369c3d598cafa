//! `tidings copy`: moves a stopped SQLite installation into an empty PostgreSQL database.
//!
//! A file in the data directory marks it as moved, and names the destination. No server starts on a
//! directory with that mark.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tidings_store::{CopyProgress, PostgresUrl, Store, StoreError};

use super::{installation, output::say};
use crate::{
    data_dir::{DataDir, ensure_not_moved, write_atomically},
    keys,
};

/// The time between two lines of progress for the same table.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(path: &Path, target_url: &PostgresUrl) -> Result<()> {
    installation::ensure_exists(path)?;
    installation::ensure_not_root(path)?;
    let data_dir = DataDir::open(path)?;

    // An interrupted copy may be run again. A copy to a different database is rejected, because it
    // would make a second, stale installation.
    let mark = DataDir::moved_marker_path(path);
    let mark_text = format!("{target_url}\n");
    let is_repeat = fs::read_to_string(&mark).is_ok_and(|text| text == mark_text);
    if !is_repeat {
        ensure_not_moved(path)?;
    }

    let source = data_dir.open_store()?;
    let target = Store::connect(target_url)
        .await
        .with_context(|| format!("cannot use {target_url}"))?;

    say(format!("Copying {} into {target_url}", path.display()));
    let mut last_shown = Instant::now();
    let show_progress = move |progress: CopyProgress<'_>| {
        let CopyProgress {
            table,
            copied,
            rows,
        } = progress;
        if copied == rows || last_shown.elapsed() > PROGRESS_INTERVAL {
            say(format!("  {table:<14}{copied:>12} of {rows} rows"));
            last_shown = Instant::now();
        }
    };

    // The mark is written first, so that no crash leaves two stores that both send.
    write_atomically(&mark, |draft| Ok(fs::write(draft, &mark_text)?))?;
    let result = source.copy_to(&target, show_progress).await;
    source.close().await;

    // If the database became unavailable, it may have committed the copy all the same.
    let may_have_committed = matches!(result, Ok(()) | Err(StoreError::Unavailable(_)));
    if !is_repeat && !may_have_committed {
        fs::remove_file(&mark)?;
    }
    result.context("the copy failed")?;

    print_next_steps(&data_dir, &mark);
    Ok(())
}

fn print_next_steps(data_dir: &DataDir, mark: &Path) {
    say(
        "Every table has as many rows as its original. Start each node with --database-url and \
         the same two keys:",
    );
    for (variable, file_name) in [
        ("TIDINGS_OPERATOR_KEY", "operator.key"),
        (keys::MASTER, keys::MASTER_FILE),
    ] {
        let file = data_dir.key_file(file_name).path;
        if file.exists() {
            say(format!("  {variable}_FILE={}", file.display()));
        } else {
            say(format!("  {variable}, as before"));
        }
    }
    say(format!(
        "The directory is marked as moved, and is no longer served. Deleting {} undoes that.",
        mark.display()
    ));
}
