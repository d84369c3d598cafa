//! Masking the URLs in audit entries without breaking the hash chain.
//!
//! An entry's hash covers its `changes`, and heads that were saved earlier must still verify. So an
//! entry keeps its hash, shows the masked `changes`, and holds the original encrypted for
//! [`restore_hashed_changes`]. The encrypted original is bound to the masked text, so neither can
//! be altered unnoticed.

use std::collections::HashMap;

use secrecy::ExposeSecret;
use tidings_engine::{OrganizationSerial, destination::masking::MASK};
use tidings_store::{AuditEntry, EncryptedColumn, Result, RowKey, RowText, Tx};

use super::json::mask_urls_at;
use crate::vault::{Vault, master_key};

/// Where a URL may be in an audit entry's `changes`.
const URL_POINTERS: &[&str] = &["/url/from", "/url/to"];

pub(super) async fn mask_changes(tx: &Tx, vault: &Vault, after: RowKey) -> Result<Option<RowKey>> {
    let entries = tx.endpoint_audit_changes(after).await?;

    let mut updates = Vec::new();
    for entry in &entries {
        let Some(masked_changes) = mask_urls_at(entry.text.as_bytes(), URL_POINTERS) else {
            continue;
        };
        let organization = OrganizationSerial(entry.key.owner);
        let binding = EncryptedColumn::AuditChanges.at(organization, &masked_changes);
        let original = vault.encrypt(&entry.text.as_str().into(), binding);
        let masked = RowText {
            key: entry.key,
            text: masked_changes,
        };
        updates.push((masked, original));
    }

    master_key::lock_settings(tx, vault).await?;
    tx.set_audit_changes(&updates).await?;
    Ok(entries.last().map(|last| last.key))
}

/// Gives a run of one organization's audit entries the `changes` that their hashes were computed
/// from. The result is for checking the chain, and must not be shown.
pub async fn restore_hashed_changes(
    tx: &Tx,
    vault: &Vault,
    entries: &mut [AuditEntry],
) -> Result<()> {
    let mut masked: Vec<_> = entries.iter_mut().filter(|entry| has_mask(entry)).collect();
    let (Some(first), Some(last)) = (masked.first(), masked.last()) else {
        return Ok(());
    };
    let originals = tx
        .encrypted_audit_changes(first.organization, first.sequence..=last.sequence)
        .await?;
    let originals: HashMap<_, _> = originals.into_iter().collect();

    for entry in &mut masked {
        let Some(encrypted) = originals.get(&entry.sequence) else {
            continue;
        };
        let masked_changes = entry.changes.as_deref().unwrap_or_default();
        let binding = EncryptedColumn::AuditChanges.at(entry.organization, masked_changes);
        // An entry whose original cannot be decrypted has been tampered with. It is left as it is,
        // so that it fails the check.
        if let Some(original) = vault.decrypt(encrypted, binding) {
            entry.changes = Some(original.expose_secret().into());
        }
    }
    Ok(())
}

fn has_mask(entry: &AuditEntry) -> bool {
    entry
        .changes
        .as_ref()
        .is_some_and(|changes| changes.contains(MASK))
}
