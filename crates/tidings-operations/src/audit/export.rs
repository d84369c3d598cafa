//! Exporting the audit log as a file, oldest entry first. The file is written as the log is read.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tidings_engine::vocabulary;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{blocking::run_blocking_for, quota::QuotaPermit};
use tidings_store::{AuditEntry, AuditFilter, Order, Page, PageRequest, Reader, Tx};

use super::{AuditLog, AuditQuery, ENTRIES_PER_STEP, EntryView, read_ends};
use crate::access::{AuditRead, Within};
use crate::spreadsheet::{cell, encode_csv};

/// A page takes no further entry once it has this size. An export whose caller reads slowly keeps a
/// page in memory.
const PAGE_BYTES: usize = 256 << 10;
/// A page asks for at least this many entries, however large the earlier ones were.
const MIN_PAGE_ENTRIES: usize = 16;

/// The columns of a CSV file: the name of each, and the JSON pointer to its value in an entry.
const COLUMNS: &[(&str, &str)] = &[
    ("sequence", "/sequence"),
    ("eventId", "/eventId"),
    ("time", "/time"),
    ("receivedAt", "/receivedAt"),
    ("actorType", "/actor/type"),
    ("actorId", "/actor/id"),
    ("actorName", "/actor/name"),
    ("actorEmail", "/actor/email"),
    ("actorAddress", "/actor/address"),
    ("action", "/action"),
    ("targetType", "/target/type"),
    ("targetId", "/target/id"),
    ("targetName", "/target/name"),
    ("resourceId", "/resourceId"),
    ("outcome", "/outcome"),
    ("changes", "/changes"),
    ("hash", "/hash"),
    // These were added later, and come last so that the earlier columns keep their places.
    ("context", "/context"),
    ("erased", "/erased"),
];

vocabulary! {
    pub enum FileFormat {
        Csv = "csv",
        JsonLines = "jsonl",
    }
}

/// Says which entries an export reads next.
#[derive(Clone, Copy)]
struct NextPage {
    /// The sequence after which the page begins, which is 0 for the first page.
    after: i64,
    limit: usize,
}

impl NextPage {
    const FIRST: Self = Self {
        after: 0,
        limit: ENTRIES_PER_STEP,
    };

    /// Returns the page that follows `page`, which was read for this one.
    fn following(self, page: &Page<AuditEntry>) -> Option<Self> {
        // PostgreSQL sends all the entries that are asked for, so large ones are asked for a few at
        // a time.
        let bytes: usize = page.items.iter().map(AuditEntry::text_bytes).sum();
        let limit = if bytes >= PAGE_BYTES / 2 {
            page.items.len()
        } else {
            2 * self.limit
        };
        Some(Self {
            after: page.next?,
            limit: limit.clamp(MIN_PAGE_ENTRIES, ENTRIES_PER_STEP),
        })
    }
}

impl AuditLog {
    /// Returns the chunks of a file that covers every event that was accepted before the call, and
    /// no later one. If the file cannot be completed, the chunks end in an error.
    pub async fn export(
        &self,
        permit: Within<AuditRead>,
        query: AuditQuery,
        format: FileFormat,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let filter = query.into_filter(&permit.caller)?;
        let _quota_permit = self.exports.acquire(permit.organization).await?;
        let last_sequence = self
            .readers
            .catch_up(Reader::Audit, permit.organization)
            .await?;
        let export = Arc::new(RunningExport {
            audit_log: self.clone(),
            permit,
            filter,
            last_sequence,
            _quota_permit,
        });

        // The state is `None` after the last page.
        let pages = stream::try_unfold(Some(NextPage::FIRST), move |next: Option<NextPage>| {
            let export = export.clone();
            async move {
                let Some(next) = next else { return Ok(None) };
                let page = export.read_page(next).await?;
                let following = next.following(&page);
                let encode = move || encode_entries(format, page.items);
                let chunk = run_blocking_for(export.permit.organization, encode).await?;
                Ok(Some((chunk, following)))
            }
        });

        let header = match format {
            FileFormat::Csv => Some(Ok(csv_header())),
            FileFormat::JsonLines => None,
        };
        Ok(stream::iter(header).chain(pages))
    }
}

/// An export in progress, which is read a page at a time as its caller takes it.
struct RunningExport {
    audit_log: AuditLog,
    permit: Within<AuditRead>,
    filter: AuditFilter,
    /// The stream's last sequence when the export began.
    last_sequence: i64,
    _quota_permit: QuotaPermit,
}

impl RunningExport {
    /// Takes one step through the log, which under a filter may find no entry. It fails if retention
    /// has removed any entries since the page before.
    async fn read_page(&self, next: NextPage) -> Result<Page<AuditEntry>> {
        let NextPage { after, limit } = next;
        self.permit.revalidate(&self.audit_log.access).await?;

        let vault = self.audit_log.vault.clone();
        let organization = self.permit.organization;
        let filter = self.filter.clone();
        let sequences = after + 1..=self.last_sequence;
        let read = async move |tx: Tx| {
            let ends = read_ends(&tx, &vault, organization).await?;
            let pruned_through = ends.pruned_through();
            if after > 0 && pruned_through > after {
                return Err(Error::CursorExpired {
                    oldest: pruned_through + 1,
                });
            }

            let request = PageRequest::first(limit);
            let mut listing = tx
                .begin_audit_listing(organization, filter, sequences, Order::OldestFirst, request)
                .await?;
            tx.continue_audit_listing(&mut listing).await?;
            Ok(tx.audit_page(&listing, PAGE_BYTES).await?)
        };
        self.audit_log.long_reads.read(organization, read).await
    }
}

fn encode_entries(format: FileFormat, entries: Vec<AuditEntry>) -> Bytes {
    let views = entries.into_iter().map(EntryView::new);
    let entries = views.map(|view| json!(view));
    match format {
        FileFormat::Csv => encode_csv(entries.map(|entry| csv_row(&entry))),
        FileFormat::JsonLines => {
            let lines: String = entries.map(|entry| format!("{entry}\n")).collect();
            lines.into()
        }
    }
}

fn csv_header() -> Bytes {
    let names = COLUMNS.iter().map(|&(name, _)| name.to_owned()).collect();
    encode_csv([names])
}

fn csv_row(entry: &Value) -> Vec<String> {
    COLUMNS
        .iter()
        .map(|(_, pointer)| cell(entry.pointer(pointer)))
        .collect()
}
