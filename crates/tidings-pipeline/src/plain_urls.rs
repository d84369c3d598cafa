//! Taking plain URLs out of a store that format version 3 wrote. This needs the master key, which a
//! migration lacks, so it is done at the next start, before anything is served.
//!
//! The work goes through one table after another, a slice in each transaction. Its progress commits
//! with each slice, so a start that is killed loses nothing, and nodes that start together share
//! the work. The search index needs no step: format version 4 begins with an empty one, which is
//! made from the masked events.
//!
//! An audit entry's hash covers its `changes`, and heads that were saved earlier must still verify.
//! So an entry keeps its hash, shows the masked `changes`, and holds the original sealed for
//! [`restore_hashed_changes`].

use std::collections::{HashMap, hash_map::Entry};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidings_engine::{
    EndpointSerial, OrganizationSerial,
    destination::masking::{MASK, mask, mask_paths_in},
};
use tidings_store::{
    AuditEntry, EncryptedColumn, Endpoint, ResponseTable, Result, RowKey, RowText, Store,
    StoreError, Tx,
};
use tidings_transport::Redactor;

use crate::vault::{Vault, endpoint_secrets, endpoint_url, master_key::lock_settings};

/// Where a URL may be in an event's `data`, and in an audit entry's `changes`.
const IN_DATA: &[&str] = &["/endpoint/url", "/changes/url/from", "/changes/url/to"];
const IN_CHANGES: &[&str] = &["/url/from", "/url/to"];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Endpoints,
    Events,
    InboxItems,
    AuditEntries,
    Attempts,
    FirstAttempts,
    /// The rows are done. What is left of their earlier versions is in the file's free space.
    FreeSpace,
}

/// Stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    step: Step,
    /// The last row of that step's table that is done.
    after: RowKey,
}

/// On a store that needs nothing, this is one read.
pub async fn remove(store: &Store, vault: &Vault) -> Result<()> {
    if store
        .read(async |tx| tx.plain_urls_progress(false).await)
        .await?
        .is_none()
    {
        return Ok(());
    }
    tracing::info!(
        "encrypting endpoints' URLs and masking them in the history; this is done once, and may be interrupted"
    );
    loop {
        let vault = vault.clone();
        match store
            .write_maintenance(async move |tx| advance(&tx, &vault).await)
            .await?
        {
            None => return Ok(()),
            Some(Step::FreeSpace) => return clear_free_space(store).await,
            Some(_) => {}
        }
    }
}

async fn clear_free_space(store: &Store) -> Result<()> {
    // This needs room for another copy of the database. A lack of that must not keep the server
    // from running.
    if let Err(error) = store.rewrite_file().await {
        tracing::warn!(%error, "plain URLs may remain in the database file's free space; the next start tries again");
        return Ok(());
    }
    store
        .write_maintenance(async |tx| tx.delete_plain_urls_progress().await)
        .await
}

/// Does the next slice. Returns the step that comes next, or `None` if another node has finished
/// the work.
async fn advance(tx: &Tx, vault: &Vault) -> Result<Option<Step>> {
    let Some(saved) = tx.plain_urls_progress(true).await? else {
        return Ok(None);
    };
    let mut progress: Progress = serde_json::from_slice(&saved)
        .map_err(|_| StoreError::Unreadable("the progress of encrypting URLs"))?;

    // Each of these returns the key of the last row that it read, or `None` at the end of its
    // table.
    let after = progress.after;
    let (last, next_step) = match progress.step {
        Step::Endpoints => (seal_endpoints(tx, vault, after).await?, Step::Events),
        Step::Events => (mask_events(tx, after).await?, Step::InboxItems),
        Step::InboxItems => (mask_inbox_items(tx, after).await?, Step::AuditEntries),
        Step::AuditEntries => (mask_audit_entries(tx, vault, after).await?, Step::Attempts),
        Step::Attempts => (
            redact_answers(tx, vault, ResponseTable::Attempts, after).await?,
            Step::FirstAttempts,
        ),
        Step::FirstAttempts => (
            redact_answers(tx, vault, ResponseTable::Ended, after).await?,
            Step::FreeSpace,
        ),
        Step::FreeSpace => return Ok(Some(Step::FreeSpace)),
    };
    progress.after = last.unwrap_or_default();
    if last.is_none() {
        progress.step = next_step;
    }
    tx.save_plain_urls_progress(json!(progress).to_string().as_bytes())
        .await?;
    Ok(Some(progress.step))
}

async fn seal_endpoints(tx: &Tx, vault: &Vault, after: RowKey) -> Result<Option<RowKey>> {
    let mut endpoints = tx.endpoints_with_plain_url(after).await?;
    for endpoint in &mut endpoints {
        // The migration has only renamed the column.
        let url = endpoint.masked_url.clone();
        endpoint_url::set(endpoint, &url, vault);
    }
    lock_settings(tx, vault).await?;
    tx.set_endpoint_urls(&endpoints).await?;
    Ok(endpoints.last().map(|last| RowKey {
        owner: last.serial().0,
        ..RowKey::default()
    }))
}

async fn mask_events(tx: &Tx, after: RowKey) -> Result<Option<RowKey>> {
    let events = tx.system_event_data(after).await?;
    let mask_data = |event: &RowText<Vec<u8>>| {
        let text = mask_json(&event.text, IN_DATA)?.into_bytes();
        Some(RowText {
            key: event.key,
            text,
        })
    };
    let masked: Vec<_> = events.iter().filter_map(mask_data).collect();
    tx.set_event_data(&masked).await?;
    Ok(events.last().map(|last| last.key))
}

async fn mask_inbox_items(tx: &Tx, after: RowKey) -> Result<Option<RowKey>> {
    let titles = tx.deactivation_titles(after).await?;
    let mask_title = |title: &RowText<String>| {
        // A title that was too long has lost its end.
        let url_end = title
            .text
            .rfind(" was deactivated")
            .unwrap_or(title.text.len());
        let (through_url, rest) = title.text.split_at(url_end);
        let text = mask(through_url) + rest;
        (text != title.text).then_some(RowText {
            key: title.key,
            text,
        })
    };
    let masked: Vec<_> = titles.iter().filter_map(mask_title).collect();
    tx.set_notification_titles(&masked).await?;
    Ok(titles.last().map(|last| last.key))
}

async fn mask_audit_entries(tx: &Tx, vault: &Vault, after: RowKey) -> Result<Option<RowKey>> {
    let entries = tx.endpoint_audit_changes(after).await?;
    let mask_changes = |entry: &RowText<String>| {
        let text = mask_json(entry.text.as_bytes(), IN_CHANGES)?;
        let place = EncryptedColumn::AuditChanges.at(OrganizationSerial(entry.key.owner), &text);
        let original = vault.encrypt(&entry.text.as_str().into(), place);
        Some((
            RowText {
                key: entry.key,
                text,
            },
            original,
        ))
    };
    let masked: Vec<_> = entries.iter().filter_map(mask_changes).collect();
    lock_settings(tx, vault).await?;
    tx.set_audit_changes(&masked).await?;
    Ok(entries.last().map(|last| last.key))
}

async fn redact_answers(
    tx: &Tx,
    vault: &Vault,
    table: ResponseTable,
    after: RowKey,
) -> Result<Option<RowKey>> {
    let answers = tx.response_bodies(table, after).await?;
    let mut redactors = HashMap::new();
    let mut redacted = Vec::new();
    for answer in &answers {
        let redactor = match redactors.entry(answer.key.owner) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let endpoint = tx
                    .endpoint_by_serial(EndpointSerial(answer.key.owner))
                    .await?;
                unknown.insert(endpoint.map(|endpoint| AnswerCleaner::of(&endpoint, vault)))
            }
        };
        // Nobody can read the answers of an endpoint that is deleted, and the sweep is about to
        // remove them.
        let text = redactor
            .as_ref()
            .map(|redactor| redactor.clean(&answer.text))
            .unwrap_or_default();
        if text != answer.text {
            redacted.push(RowText {
                key: answer.key,
                text,
            });
        }
    }
    tx.set_response_bodies(table, &redacted).await?;
    Ok(answers.last().map(|last| last.key))
}

/// Hides one endpoint's secrets in its stored answers.
struct AnswerCleaner {
    redactor: Redactor,
    /// The endpoint may have had another URL, which is no longer known. So every path in an answer
    /// is masked.
    may_have_moved: bool,
}

impl AnswerCleaner {
    fn of(endpoint: &Endpoint, vault: &Vault) -> Self {
        Self {
            redactor: endpoint_secrets::redactor(endpoint, vault),
            may_have_moved: endpoint.generation > 0,
        }
    }

    fn clean(&self, answer: &[u8]) -> Vec<u8> {
        let kept = self.redactor.keep(answer);
        if !self.may_have_moved {
            return kept;
        }
        let mut masked = Vec::new();
        for chunk in kept.utf8_chunks() {
            masked.extend(mask_paths_in(chunk.valid(), Redactor::HIDDEN).as_bytes());
            masked.extend(chunk.invalid());
        }
        masked
    }
}

/// The document with the URLs at these pointers masked, or `None` if that changes nothing.
fn mask_json(json: &[u8], pointers: &[&str]) -> Option<String> {
    let mut document: Value = serde_json::from_slice(json).ok()?;
    let mut has_changed = false;
    for pointer in pointers {
        if let Some(Value::String(url)) = document.pointer_mut(pointer) {
            let masked = mask(url);
            has_changed |= masked != *url;
            *url = masked;
        }
    }
    has_changed.then(|| document.to_string())
}

/// Gives a run of one organization's audit entries the `changes` that their hashes were computed
/// from. The result is for checking the chain, and must not be shown.
pub async fn restore_hashed_changes(
    tx: &Tx,
    vault: &Vault,
    entries: &mut [AuditEntry],
) -> Result<()> {
    let has_mask = |entry: &AuditEntry| {
        entry
            .changes
            .as_ref()
            .is_some_and(|changes| changes.contains(MASK))
    };
    let mut masked: Vec<_> = entries.iter_mut().filter(|entry| has_mask(entry)).collect();
    let (Some(first), Some(last)) = (masked.first(), masked.last()) else {
        return Ok(());
    };

    let originals = tx
        .encrypted_audit_changes(first.organization, first.sequence..=last.sequence)
        .await?;
    let originals: HashMap<_, _> = originals.into_iter().collect();
    for entry in &mut masked {
        let place = EncryptedColumn::AuditChanges.at(
            entry.organization,
            entry.changes.as_deref().unwrap_or_default(),
        );
        // An entry whose original does not open has been tampered with. Left as it is, it fails the
        // check.
        if let Some(original) = originals
            .get(&entry.sequence)
            .and_then(|sealed| vault.decrypt(sealed, place))
        {
            entry.changes = Some(original.expose_secret().into());
        }
    }
    Ok(())
}
