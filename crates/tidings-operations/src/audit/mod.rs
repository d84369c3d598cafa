//! [Listing](list), [exporting](export) and verifying the audit log.
//!
//! The log's entries form a hash chain, which [`audit_chain`] describes. A list, an export or a
//! verification reads the log in steps, each in a snapshot of its own, so the log may grow and be
//! pruned between them.

pub mod export;
mod list;
mod names;

pub use list::AuditQuery;
pub use tidings_events::audit::EntryView;

use crate::export_quota::ExportQuota;
use std::sync::Arc;

use serde::Serialize;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    audit_chain::{self, ChainEnds, ChainVerifier},
    blocking::run_blocking_for,
    live::LiveChannels,
    long_reads::LongReads,
    plain_urls::restore_hashed_changes,
    readers::Readers,
    vault::Vault,
};
use tidings_store::{Reader, ReaderPosition, Tx};
use utoipa::ToSchema;

use crate::access::{Access, AuditRead, Within};

/// The number of entries that an export or a verification reads in one step.
const ENTRIES_PER_STEP: usize = 500;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub valid: bool,
    pub entries: usize,
    /// The hash of the last entry. Keep it elsewhere, to show a rollback later.
    pub head: Option<String>,
    /// The sequence at which the chain first breaks.
    pub first_invalid: Option<i64>,
    /// With `head`. If it is false and the log is valid, retention has removed that entry, and it proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_found: Option<bool>,
    /// See [`ChainVerifier::lacks_only_saved_head`].
    #[serde(skip)]
    pub lacks_only_saved_head: bool,
}

/// The operations on an organization's audit log.
#[derive(Clone)]
pub struct AuditLog {
    pub long_reads: LongReads,
    pub readers: Arc<Readers>,
    pub vault: Vault,
    pub access: Arc<Access>,
    pub live: Arc<LiveChannels>,
    pub exports: ExportQuota,
}

impl AuditLog {
    /// Checks the whole chain, including every event that was accepted before the call.
    ///
    /// `saved_head` is the `head` of an earlier verdict. The log is valid only if it still leads through that entry, or if retention has removed the entry.
    pub async fn verify(
        &self,
        permit: Within<AuditRead>,
        saved_head: Option<String>,
    ) -> Result<Verdict> {
        if let Some(hash) = &saved_head
            && audit_chain::sequence_of(hash).is_none()
        {
            return Err(Error::invalid(
                "head",
                "must be an entry's hash: 64 hexadecimal digits",
            ));
        }
        let has_saved_head = saved_head.is_some();
        let mut check = ChainVerifier::new(saved_head.map(|hash| hash.to_ascii_lowercase()));

        self.readers
            .catch_up(Reader::Audit, permit.organization)
            .await?;
        let ends = loop {
            let (advanced, final_ends) = self.verify_step(permit.organization, check).await?;
            check = advanced;
            if let Some(ends) = final_ends {
                break ends;
            }
        };
        check.finish(&ends);

        Ok(Verdict {
            valid: check.first_invalid.is_none(),
            entries: check.entries,
            head: ends.head,
            first_invalid: check.first_invalid,
            head_found: has_saved_head.then_some(check.has_found_saved_head),
            lacks_only_saved_head: check.lacks_only_saved_head,
        })
    }

    /// Takes `check` through the next entries, and hands it back. If those were the last entries, it also returns the log's ends as of the same snapshot.
    async fn verify_step(
        &self,
        organization: OrganizationSerial,
        mut check: ChainVerifier,
    ) -> Result<(ChainVerifier, Option<ChainEnds>)> {
        let vault = self.vault.clone();
        let read = async move |tx: Tx| -> Result<_> {
            let ends = read_ends(&tx, &vault, organization).await?;
            let from_sequence = check.begin_step(&ends);
            let mut page = tx
                .audit_chain(organization, from_sequence, ENTRIES_PER_STEP)
                .await?;
            restore_hashed_changes(&tx, &vault, &mut page.items).await?;
            Ok((check, ends, page))
        };
        let (mut check, ends, page) = self.long_reads.read(organization, read).await?;

        let vault = self.vault.clone();
        run_blocking_for(organization, move || {
            let is_last_step = page.next.is_none();
            for entry in page.items {
                check.check_entry(&vault, &ends, entry);
            }
            (check, is_last_step.then_some(ends))
        })
        .await
    }
}

/// Reads the two ends of the chain, for one step of an export or a verification.
async fn read_ends(tx: &Tx, vault: &Vault, organization: OrganizationSerial) -> Result<ChainEnds> {
    // A deleted organization's entries are removed in slices, so each step must see in its own
    // snapshot that the organization is still there.
    if tx.stream(organization).await?.is_none() {
        return Err(Error::NotFound("organization"));
    }

    // A lost position counts as one with no seal, which shows as a break in the chain.
    let stored = tx.reader_position(Reader::Audit, organization).await?;
    let position = stored.unwrap_or(ReaderPosition {
        organization,
        reader: Reader::Audit,
        sequence: 0,
        seal: None,
    });
    Ok(ChainEnds::from_position(vault, &position))
}
