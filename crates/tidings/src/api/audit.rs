use axum::{
    Extension,
    http::header,
    response::{IntoResponse, Response},
};

use super::{prelude::*, streamed};
use crate::{
    input::Narrowing,
    listener::Line,
    operations::audit::{
        self, Action, EntryView, Saved, Verdict,
        export::{self, Export, FileFormat},
    },
};

pub fn routes() -> Routes {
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
    State(app): State<App>,
    permit: Within<AuditRead>,
    Query(action): Query<Action>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> Result<List<EntryView>> {
    audit::list(&app, permit, narrowing, action, paging.request()?)
        .await
        .map(List::from)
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
    State(app): State<App>,
    permit: Within<AuditRead>,
    Query(export): Query<Export>,
    Query(action): Query<Action>,
    Query(narrowing): Query<Narrowing>,
    Extension(line): Extension<Line>,
) -> Result<Response> {
    download(&app, permit, narrowing, action, export, line).await
}

pub async fn download(
    app: &App,
    permit: Within<AuditRead>,
    narrowing: Narrowing,
    action: Action,
    export: Export,
    line: Line,
) -> Result<Response> {
    let format = export.format();
    let chunks = export::open(app, permit, narrowing, action, format).await?;
    let content_type = if format == FileFormat::Csv {
        "text/csv; charset=utf-8"
    } else {
        "application/x-ndjson"
    };
    let name = [(
        header::CONTENT_DISPOSITION,
        format!(r#"attachment; filename="audit.{format}""#),
    )];
    Ok((name, streamed::answer(app, line, content_type, chunks)).into_response())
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
    State(app): State<App>,
    permit: Within<AuditRead>,
    Query(saved): Query<Saved>,
) -> Result<Json<Verdict>> {
    audit::verify(&app, permit, saved).await.map(Json)
}
