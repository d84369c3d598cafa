//! Removing the audit entries that are older than the audit log's retention.

use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{AuditEntry, Reader, ReaderPosition, Result, Tx};

use super::{SLICE_ROWS, Sweeper};
use crate::{
    audit_chain::ChainEnds,
    plain_urls,
    vault::{Vault, master_key},
};

impl Sweeper {
    /// Removes the entries that were accepted at or before `horizon`.
    pub(super) async fn prune_audit_logs(&self, horizon: Time) -> Result<()> {
        let held = self.cluster.held_partitions();
        let organizations = self
            .store
            .read(async move |tx| tx.audits_to_prune(held, horizon).await)
            .await?;

        for organization in organizations {
            let mut may_have_more = true;
            while may_have_more
                && self.may_delete_until(horizon, self.settings.get().audit_retention)
            {
                let vault = self.vault.clone();
                let prune = async move |tx| prune_slice(&tx, &vault, organization, horizon).await;
                may_have_more = self.store.write_secondary(prune).await?;
            }
        }
        Ok(())
    }
}

/// Removes the oldest entries, checking each against the hash chain. Returns whether more may have
/// expired.
async fn prune_slice(
    tx: &Tx,
    vault: &Vault,
    organization: OrganizationSerial,
    horizon: Time,
) -> Result<bool> {
    let mut positions = tx.lock_positions(Reader::Audit, &[organization]).await?;
    let Some(position) = positions.pop().flatten() else {
        return Ok(false);
    };
    master_key::confirm(tx, vault).await?;

    let mut oldest = tx
        .audit_chain(organization, i64::MIN, SLICE_ROWS)
        .await?
        .items;
    plain_urls::restore_hashed_changes(tx, vault, &mut oldest).await?;
    let corrections = tx.time_corrections(organization).await?;
    let is_expired =
        |entry: &&AuditEntry| corrections.apply(entry.sequence, entry.accepted_at) <= horizon;
    let expired: Vec<_> = oldest.iter().take_while(is_expired).collect();
    let Some(last) = expired.last() else {
        return Ok(false);
    };

    let mut ends = ChainEnds::from_position(vault, &position);
    for entry in &expired {
        ends.prune(entry);
    }
    tx.prune_audit(organization, last.sequence).await?;
    let position = ReaderPosition {
        seal: Some(ends.encrypt(vault, organization)),
        ..position
    };
    tx.set_positions(&[position]).await?;
    Ok(expired.len() == oldest.len())
}
