//! The audit log as a file, oldest first, written as it is read.

use std::sync::Arc;

use bytes::Bytes;
use csv::{Terminator, WriterBuilder};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tidings_engine::vocabulary;
use tidings_events::error::{Error, Result};
use tidings_store::{EventFilter, Order, Page, PageRequest, Tx};
use utoipa::IntoParams;

use super::{Action, AuditLog, EntryView, STEP_ENTRIES, filter, view};
use crate::{
    access::{AuditRead, Within},
    query::Narrowing,
};

/// Each with its place in an entry.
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
];

vocabulary! {
    pub enum FileFormat {
        Csv = "csv",
        JsonLines = "jsonl",
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Export {
    /// `csv`, or by default `jsonl`.
    #[param(value_type = Option<String>, pattern = "^(csv|jsonl)$")]
    format: Option<FileFormat>,
}

impl Export {
    pub fn format(&self) -> FileFormat {
        self.format.unwrap_or(FileFormat::JsonLines)
    }
}

/// An apostrophe goes before whatever a spreadsheet could take for a formula. One that parts cells at semicolons or
/// tabs does not see the quotes, so a cell may also begin after one of those, or on a new line.
pub fn cell(value: Option<&Value>) -> String {
    let text = match value {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Null) | None => String::new(),
        Some(other) => other.to_string(),
    };
    let is_formula = |part: &str| {
        let start = part.trim_start_matches(|letter: char| {
            letter.is_whitespace() || letter.is_control() || letter == '"'
        });
        start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let guard = if text.starts_with(['\t', '\r', '\n']) {
        "'"
    } else {
        ""
    };
    let parts = text
        .split_inclusive([';', '\t', '\r', '\n'])
        .flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]);
    [guard].into_iter().chain(parts).collect()
}

fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = WriterBuilder::new()
        .terminator(Terminator::CRLF)
        .from_writer(Vec::new());
    rows.into_iter()
        .for_each(|row| writer.write_record(row).expect("each row has every column"));
    writer.into_inner().expect("memory does not fail")
}

fn write(format: FileFormat, entries: Vec<EntryView>) -> Vec<u8> {
    let entries = entries.into_iter().map(|entry| json!(entry));
    match format {
        FileFormat::Csv => csv(entries.map(|entry| {
            COLUMNS
                .iter()
                .map(|(_, place)| cell(entry.pointer(place)))
                .collect()
        })),
        FileFormat::JsonLines => entries
            .map(|entry| format!("{entry}\n"))
            .collect::<String>()
            .into(),
    }
}

/// One export, which is read a page at a time as its caller takes it.
struct Walk {
    audit: AuditLog,
    permit: Within<AuditRead>,
    filter: EventFilter,
    /// The stream's last sequence when the export began.
    last: i64,
}

impl Walk {
    /// The entries after a sequence, which is 0 for the first page. It fails if retention has removed any of them
    /// since the page before.
    async fn page(&self, after: i64) -> Result<Page<EntryView>> {
        self.permit.renew(&self.audit.access).await?;
        let app = self.audit.clone();
        let organization = self.permit.organization;
        let filter = self.filter.clone();
        let span = (after + 1..=self.last, Order::OldestFirst);
        let read = async move |tx: Tx| {
            let pruned = app.read_ends(&tx, organization).await?.pruned_through();
            if after > 0 && pruned > after {
                return Err(Error::Expired { oldest: pruned + 1 });
            }
            let page = tx
                .audit_entries(
                    organization,
                    &filter,
                    span,
                    PageRequest::first(STEP_ENTRIES),
                )
                .await?;
            Ok(page.map(view))
        };
        self.audit.long_reads.read(organization, read).await
    }
}

impl AuditLog {
    /// It has every event that was accepted before now, and no later one. Where it cannot, it ends in an error.
    pub async fn export(
        &self,
        permit: Within<AuditRead>,
        narrowing: Narrowing,
        action: Action,
        format: FileFormat,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let filter = filter(&permit, narrowing, action)?;
        let last = self.readers.catch_up_audit(permit.organization).await?;
        let walk = Arc::new(Walk {
            audit: self.clone(),
            permit,
            filter,
            last,
        });
        let entries = stream::try_unfold(Some(0), move |after: Option<i64>| {
            let walk = walk.clone();
            async move {
                let Some(after) = after else { return Ok(None) };
                let page = walk.page(after).await?;
                Ok(Some((write(format, page.items).into(), page.next)))
            }
        });
        let header = (format == FileFormat::Csv)
            .then(|| Ok(csv([COLUMNS.iter().map(|column| column.0.into()).collect()]).into()));
        Ok(stream::iter(header).chain(entries))
    }
}
