//! The routes that list, export and verify the audit log.

use axum::{
    Extension,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::Stream;
use serde::Deserialize;
use tidings_events::error::Error;
use tidings_operations::{
    audit::{AuditLog, EntryView, Verdict, export::FileFormat},
    query::EventQuery,
};
use tidings_pipeline::clock::Clock;
use utoipa::IntoParams;

use super::{
    parameters::{Narrowing, TypeList},
    prelude::*,
    streamed,
};
use crate::listener::CallerConnection;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Action {
    /// Another name for `type`.
    #[serde(default)]
    #[param(value_type = Option<Vec<String>>)]
    action: TypeList,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Saved {
    /// A `head` from an earlier answer. The log is valid only if it still leads through that entry.
    head: Option<String>,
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

/// Makes one query of the audit log's filters. `action` and `type` may both be given if they agree.
pub fn audit_query(narrowing: Narrowing, action: Action) -> Result<EventQuery> {
    let mut query = narrowing.into_query()?;
    let TypeList(actions) = action.action;
    if actions.is_empty() {
        return Ok(query);
    }

    if !query.event_types.is_empty() && query.event_types != actions {
        return Err(Error::invalid("action", "must be the same as type"));
    }
    query.event_types = actions;
    Ok(query)
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_audit))
        .routes(routes!(export_audit))
        .routes(routes!(verify_audit))
}

/// List the audit log
#[utoipa::path(
    get, path = "/api/audit", tag = "Audit",
    security(("bearer" = ["audit:read"]), ("organizationKey" = ["audit:read"])),
    params(Action, Narrowing, Paging),
    responses((status = 200, body = List<EntryView>, description = "A page")),
)]
async fn list_audit(
    State(audit_log): State<Arc<AuditLog>>,
    permit: Within<AuditRead>,
    Query(action): Query<Action>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EntryView>> {
    let request = paging.into_page_request()?;
    let query = audit_query(narrowing, action)?;

    let page = audit_log.list(permit, query, request).await?;
    Ok(List::from(page.limit_json_size(|entry| entry.sequence)))
}

/// Export the audit log
///
/// Oldest first, with all that was accepted before the request. If it cannot be finished, the connection is cut. In
/// CSV, an apostrophe stands before whatever a spreadsheet would take for a formula.
#[utoipa::path(
    get, path = "/api/audit/export", tag = "Audit",
    security(("bearer" = ["audit:read"]), ("organizationKey" = ["audit:read"])),
    params(Export, Action, Narrowing),
    responses((status = 200, content((String = "application/x-ndjson"), (String = "text/csv")), description = "The file")),
)]
async fn export_audit(
    State(audit_log): State<Arc<AuditLog>>,
    State(clock): State<Clock>,
    permit: Within<AuditRead>,
    Query(export): Query<Export>,
    Query(action): Query<Action>,
    Query(narrowing): Query<Narrowing>,
    Extension(line): Extension<CallerConnection>,
) -> HttpResult<Response> {
    let query = audit_query(narrowing, action)?;
    let format = export.format();

    let chunks = audit_log.export(permit, query, format).await?;
    Ok(download(&clock, line, format, chunks))
}

/// Responds with an export as a file to save. The console offers the same download.
pub fn download(
    clock: &Clock,
    line: CallerConnection,
    format: FileFormat,
    chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    let content_type = match format {
        FileFormat::Csv => "text/csv; charset=utf-8",
        FileFormat::JsonLines => "application/x-ndjson",
    };
    let disposition = format!(r#"attachment; filename="audit.{format}""#);
    let response = streamed::response(clock, line, content_type, chunks);
    ([(header::CONTENT_DISPOSITION, disposition)], response).into_response()
}

/// Verify the audit log
///
/// Checks every entry against the one before, and both ends against their seal. It covers all that was accepted
/// before the request.
#[utoipa::path(
    get, path = "/api/audit/verify", tag = "Audit",
    security(("bearer" = ["audit:read"]), ("organizationKey" = ["audit:read"])),
    params(Saved),
    responses((status = 200, body = Verdict, description = "Whether it is whole")),
)]
async fn verify_audit(
    State(audit_log): State<Arc<AuditLog>>,
    permit: Within<AuditRead>,
    Query(saved): Query<Saved>,
) -> HttpResult<Json<Verdict>> {
    let verdict = audit_log.verify(permit, saved.head).await?;
    Ok(Json(verdict))
}
