//! Listing, [exporting](export) and verifying the audit log.
//!
//! The log's entries form a hash chain, which [`audit_chain`] describes. A list, an export or a
//! verification reads the log in steps, each in a snapshot of its own, so the log may grow and be
//! pruned between them.

pub mod export;
mod names;

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Result},
    view::ActorView,
};
use tidings_pipeline::{
    audit_chain::{self, ChainEnds, ChainVerifier},
    blocking::run_blocking_for,
    long_reads::LongReads,
    plain_urls::restore_hashed_changes,
    readers::Readers,
    vault::Vault,
};
use tidings_store::{
    AuditEntry, AuditListing, MAX_PAGE_BYTES, Order, Page, PageRequest, Reader, ReaderPosition, Tx,
};
use tokio::time::timeout;
use utoipa::ToSchema;

use self::export::ExportQuota;
use crate::{
    access::{Access, AuditRead, Within},
    query::EventQuery,
    stepped_read::read_in_steps,
};

/// The number of entries that an export or a verification reads in one step.
const ENTRIES_PER_STEP: usize = 500;
/// How long a list for people waits for the entries of the latest events.
const MAX_CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = AuditEntry)]
pub struct EntryView {
    /// Of its event, in the stream.
    pub sequence: i64,
    pub event_id: String,
    /// When it happened, as its publisher says.
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    #[schema(value_type = String, format = DateTime)]
    pub received_at: Time,
    #[schema(value_type = ActorView)]
    pub actor: Value,
    /// The event's type.
    pub action: String,
    /// `{"type", "id", "name"}`.
    #[schema(value_type = Option<Object>)]
    pub target: Value,
    pub resource_id: Option<String>,
    /// `success` or `failure`.
    pub outcome: String,
    /// `{"field": {"from", "to"}}`. Empty but for Tidings' own changes.
    #[schema(value_type = Object)]
    pub changes: Value,
    pub hash: String,
}

impl EntryView {
    fn new(entry: AuditEntry) -> Self {
        let parse = |json: String| serde_json::from_str::<Value>(&json).ok();
        Self {
            sequence: entry.sequence,
            event_id: entry.event_id,
            time: entry.time,
            received_at: entry.accepted_at,
            actor: parse(entry.actor).unwrap_or_default(),
            action: entry.event_type,
            target: entry.target.and_then(parse).unwrap_or_default(),
            resource_id: entry.resource_id,
            outcome: entry.outcome,
            changes: entry.changes.and_then(parse).unwrap_or(json!({})),
            hash: entry.hash,
        }
    }
}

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
    pub exports: ExportQuota,
}

impl AuditLog {
    /// Returns a page of entries, newest first.
    pub async fn list(
        &self,
        permit: Within<AuditRead>,
        query: EventQuery,
        page: PageRequest,
    ) -> Result<Page<EntryView>> {
        let filter = query.into_filter(&permit.caller)?;
        let sequences = 0..=page.before.saturating_sub(1);

        let organization = permit.organization;

        let first_step = async move |tx: Tx| -> Result<_> {
            let listing = tx
                .begin_audit_listing(organization, filter, sequences, Order::NewestFirst, page)
                .await?;
            take_list_step(tx, listing).await
        };
        let entries =
            read_in_steps(&self.long_reads, organization, first_step, take_list_step).await?;
        Ok(entries.map(EntryView::new))
    }

    /// Like [`list`](Self::list), for showing to people. It has the change that the visitor has
    /// just made, and [names](names::fill_in) that the stored entries lack.
    pub async fn list_with_names(
        &self,
        permit: Within<AuditRead>,
        query: EventQuery,
        page: PageRequest,
    ) -> Result<Page<EntryView>> {
        let organization = permit.organization;
        // A log that is far behind, or that cannot be written to, is still shown as it is.
        let _ = timeout(MAX_CATCH_UP, self.readers.catch_up_audit(organization)).await;

        let mut entries = self.list(permit, query, page).await?;
        self.long_reads
            .read(organization, async move |tx| {
                names::fill_in(&tx, organization, &mut entries.items).await?;
                Ok(entries)
            })
            .await
    }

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

        self.readers.catch_up_audit(permit.organization).await?;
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

        run_blocking_for(organization, move || {
            let is_last_step = page.next.is_none();
            for entry in page.items {
                check.check_entry(&ends, entry);
            }
            (check, is_last_step.then_some(ends))
        })
        .await
    }
}

/// Takes one step of the search for a page.
async fn take_list_step(
    tx: Tx,
    mut listing: AuditListing,
) -> Result<ControlFlow<Page<AuditEntry>, AuditListing>> {
    let is_over = tx.continue_audit_listing(&mut listing).await?;
    if !is_over {
        return Ok(ControlFlow::Continue(listing));
    }
    let entries = tx.audit_page(&listing, MAX_PAGE_BYTES).await?;
    Ok(ControlFlow::Break(entries))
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
