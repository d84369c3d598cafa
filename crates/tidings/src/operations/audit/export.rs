//! The audit log as a file, oldest first, written as it is read.

use std::sync::Arc;

use bytes::Bytes;
use csv::{Terminator, WriterBuilder};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tidings_engine::vocabulary;
use tidings_store::{Order, PageRequest, Tx};
use utoipa::IntoParams;

use super::{Action, EntryView, STEP_ENTRIES, filter, view};
use crate::{
    app::App,
    error::Result,
    input::Narrowing,
    operations::access::{AuditRead, Within},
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
        let start =
            part.trim_start_matches(|letter: char| letter.is_whitespace() || letter.is_control() || letter == '"');
        start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let guard = if text.starts_with(['\t', '\r', '\n']) { "'" } else { "" };
    let parts =
        text.split_inclusive([';', '\t', '\r', '\n']).flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]);
    [guard].into_iter().chain(parts).collect()
}

fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = WriterBuilder::new().terminator(Terminator::CRLF).from_writer(Vec::new());
    rows.into_iter().for_each(|row| writer.write_record(row).expect("each row has every column"));
    writer.into_inner().expect("memory does not fail")
}

fn write(format: FileFormat, entries: Vec<EntryView>) -> Vec<u8> {
    let entries = entries.into_iter().map(|entry| json!(entry));
    match format {
        FileFormat::Csv => {
            csv(entries.map(|entry| COLUMNS.iter().map(|(_, place)| cell(entry.pointer(place))).collect()))
        }
        FileFormat::JsonLines => entries.map(|entry| format!("{entry}\n")).collect::<String>().into(),
    }
}

/// It ends before the first event that is accepted after now.
pub async fn open(
    app: &App,
    permit: Within<AuditRead>,
    narrowing: Narrowing,
    action: Action,
    format: FileFormat,
) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
    let (filter, organization) = (filter(&permit, narrowing, action)?, permit.organization);
    let last = app.store.read(async move |tx| tx.stream(organization).await).await?.map_or(0, |stream| stream.sequence);
    let shared = Arc::new((app.clone(), permit, filter));
    let entries = stream::try_unfold(Some(0), move |after: Option<i64>| {
        let shared = shared.clone();
        async move {
            let (Some(after), (app, permit, filter)) = (after, &*shared) else { return Ok(None) };
            permit.renew(app).await?;
            let (filter, span, request) =
                (filter.clone(), (after + 1..=last, Order::OldestFirst), PageRequest::first(STEP_ENTRIES));
            let read = async move |tx: Tx| Ok(tx.audit_entries(organization, &filter, span, request).await?.map(view));
            let page = app.long_read(organization, read).await?;
            Ok(Some((write(format, page.items).into(), page.next)))
        }
    });
    let header =
        (format == FileFormat::Csv).then(|| Ok(csv([COLUMNS.iter().map(|column| column.0.into()).collect()]).into()));
    Ok(stream::iter(header).chain(entries))
}
