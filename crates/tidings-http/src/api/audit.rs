use axum::{
    Extension,
    http::header,
    response::{IntoResponse, Response},
};
use tidings_operations::{
    audit::{
        Action, AuditLog, EntryView, Saved, Verdict,
        export::{Export, FileFormat},
    },
    query::Narrowing,
};
use tidings_pipeline::clock::Clock;

use super::{prelude::*, streamed};
use crate::listener::Line;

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
    Ok(audit_log
        .list(permit, narrowing, action, paging.request()?)
        .await
        .map(List::from)?)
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
    Extension(line): Extension<Line>,
) -> HttpResult<Response> {
    download(&audit_log, &clock, permit, narrowing, action, export, line).await
}

pub async fn download(
    audit_log: &AuditLog,
    clock: &Clock,
    permit: Within<AuditRead>,
    narrowing: Narrowing,
    action: Action,
    export: Export,
    line: Line,
) -> HttpResult<Response> {
    let format = export.format();
    let chunks = audit_log.export(permit, narrowing, action, format).await?;
    let content_type = if format == FileFormat::Csv {
        "text/csv; charset=utf-8"
    } else {
        "application/x-ndjson"
    };
    let name = [(
        header::CONTENT_DISPOSITION,
        format!(r#"attachment; filename="audit.{format}""#),
    )];
    Ok((name, streamed::answer(clock, line, content_type, chunks)).into_response())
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
    Ok(audit_log.verify(permit, saved).await.map(Json)?)
}
