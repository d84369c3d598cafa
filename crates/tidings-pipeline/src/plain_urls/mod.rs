//! Taking plain URLs out of a store that format version 3 wrote. This needs the master key, which a
//! migration lacks, so it is done at the next start, before anything is served.
//!
//! Endpoints' URLs are encrypted, and their copies in the history are *masked*, which hides the
//! parts that may be secret.
//!
//! The work goes through one table after another, a slice in each transaction. Its progress commits
//! with each slice, so a start that is killed loses nothing, and nodes that start together share
//! the work. The search index needs no step: format version 4 begins with an empty one, which is
//! made from the masked events.
//!
//! The function for each table takes the key of the last row that is done, and does the next slice.
//! It returns the key of the last row that it read, or `None` at the end of the table.

mod audit;
mod endpoints;
mod events;
mod json;
mod responses;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidings_store::{ResponseTable, Result, RowKey, StepLog, Store, StoreError, Tx};

pub use audit::restore_hashed_changes;

use crate::vault::Vault;

/// The steps of the work, in their order. Their names are part of the stored [`Progress`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Endpoints,
    Events,
    InboxItems,
    AuditEntries,
    Attempts,
    /// The first attempts that succeeded, which are kept in their deliveries' rows.
    FirstAttempts,
    /// The rows are done. What is left of their earlier versions is in the file's free space.
    FreeSpace,
}

impl Step {
    const COUNT: usize = Self::FreeSpace as usize + 1;

    fn description(self) -> &'static str {
        match self {
            Self::Endpoints => "endpoints",
            Self::Events => "events",
            Self::InboxItems => "inbox items",
            Self::AuditEntries => "audit entries",
            Self::Attempts => "attempts",
            Self::FirstAttempts => "deliveries",
            Self::FreeSpace => "rewriting the database file",
        }
    }

    fn next(self) -> Self {
        match self {
            Self::Endpoints => Self::Events,
            Self::Events => Self::InboxItems,
            Self::InboxItems => Self::AuditEntries,
            Self::AuditEntries => Self::Attempts,
            Self::Attempts => Self::FirstAttempts,
            Self::FirstAttempts | Self::FreeSpace => Self::FreeSpace,
        }
    }
}

/// How far the work has come. It is stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    step: Step,
    /// The last row of that step's table that is done.
    after: RowKey,
}

/// Does whatever is left of the work. On a store that needs nothing, this is one read.
pub async fn remove(store: &Store, vault: &Vault) -> Result<()> {
    let read_without_lock = async |tx: Tx| tx.plain_urls_progress(false).await;
    if store.read(read_without_lock).await?.is_none() {
        return Ok(());
    }
    tracing::info!(
        "encrypting endpoints' URLs and masking them in the history; this is done once, and may \
         be interrupted"
    );

    let log = StepLog::start("encrypting and masking URLs".into(), Step::COUNT);
    let mut next_step = Some(Step::default());
    while let Some(step) = next_step {
        log.begin_step(step as usize, step.description());
        if matches!(step, Step::FreeSpace) {
            return clear_free_space(store).await;
        }

        let vault = vault.clone();
        let slice = async move |tx: Tx| do_next_slice(&tx, &vault).await;
        next_step = store.write_maintenance(slice).await?;
    }
    Ok(())
}

/// Does one slice, and saves the progress. Returns the step that comes next, or `None` if another
/// node has finished the work.
async fn do_next_slice(tx: &Tx, vault: &Vault) -> Result<Option<Step>> {
    // The progress is locked, so that two nodes do not take the same slice.
    let Some(saved) = tx.plain_urls_progress(true).await? else {
        return Ok(None);
    };
    let Progress { step, after } = serde_json::from_slice(&saved)
        .map_err(|_| StoreError::Unreadable("the progress of encrypting URLs"))?;

    let last_row = match step {
        Step::Endpoints => endpoints::encrypt_urls(tx, vault, after).await?,
        Step::Events => events::mask_event_data(tx, after).await?,
        Step::InboxItems => events::mask_inbox_titles(tx, after).await?,
        Step::AuditEntries => audit::mask_changes(tx, vault, after).await?,
        Step::Attempts => responses::redact(tx, vault, ResponseTable::Attempts, after).await?,
        Step::FirstAttempts => responses::redact(tx, vault, ResponseTable::Ended, after).await?,
        Step::FreeSpace => return Ok(Some(Step::FreeSpace)),
    };

    let progress = match last_row {
        Some(after) => Progress { step, after },
        None => Progress {
            step: step.next(),
            after: RowKey::default(),
        },
    };
    let progress_json = json!(progress).to_string();
    tx.save_plain_urls_progress(progress_json.as_bytes())
        .await?;
    Ok(Some(progress.step))
}

/// Rewrites the database file, and then notes that the work is finished.
async fn clear_free_space(store: &Store) -> Result<()> {
    // Rewriting needs room for another copy of the database. A lack of room must not keep the
    // server from running.
    if let Err(error) = store.rewrite_file().await {
        tracing::warn!(
            %error,
            "plain URLs may remain in the database file's free space; the next start tries again"
        );
        return Ok(());
    }

    store
        .write_maintenance(async |tx| tx.delete_plain_urls_progress().await)
        .await
}
