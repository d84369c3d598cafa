//! The pages that list, export and verify the audit log.

use std::collections::HashMap;

use axum::Extension;
use serde_json::Value;
use tidings_engine::EndpointId;
use tidings_operations::{
    audit::{AuditLog, EntryView, Verdict},
    endpoints::reports::EndpointReports,
    query::EventQuery,
};
use tidings_pipeline::clock::Clock;

use crate::{
    api::audit::{Export, audit_query, download},
    console::prelude::*,
    listener::CallerConnection,
};

/// The page's filters other than `action`, which only the audit log has.
const FILTERS: &[&str] = &["actorId", "since", "until"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/audit", get(list))
        .route("/audit/export", get(export))
        .route("/audit/verify", get(verify))
}

fn read_filters(form: &Form) -> Result<EventQuery> {
    let narrowing = form.read(FILTERS)?;
    let action = form.read(&["action"])?;
    audit_query(narrowing, action)
}

/// Returns the text of the first of these fields that is not empty in a JSON object.
fn first_text(object: &Value, names: &[&str]) -> String {
    names
        .iter()
        .map(|name| wording::plain(&object[name]))
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}

#[derive(Template)]
#[template(path = "customer/audit.html")]
struct AuditPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The entries, or `None` if the filters are invalid.
    found: Option<Page<EntryView>>,
    urls: HashMap<EndpointId, String>,
}

impl AuditPage<'_> {
    /// Names an entry's target: an endpoint by its URL if that is known, and anything else by its
    /// name or id.
    fn target_label(&self, entry: &EntryView) -> String {
        let target = &entry.target;
        if target["type"] == "endpoint"
            && let Some(id) = target["id"].as_str()
            && let Ok(id) = id.parse::<EndpointId>()
            && let Some(url) = self.urls.get(&id)
        {
            return url.clone();
        }
        first_text(target, &["name", "id"])
    }
}

async fn list(
    State(audit_log): State<Arc<AuditLog>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let entries = find_entries(&audit_log, &context, permit).await;
    let has_items = matches!(&entries, Ok(page) if !page.items.is_empty());
    if let Some(redirect) = context.retry_as_typed(has_items) {
        return Ok(redirect);
    }
    let (form, found) = context.query.with_search_result(entries)?;
    let urls = super::endpoints::masked_urls(&reports, &context).await?;

    let content = AuditPage {
        context: &context,
        form: &form,
        found,
        urls,
    };
    Ok(context.show_form("Audit log", &form, content))
}

async fn find_entries(
    audit_log: &AuditLog,
    context: &PageContext,
    permit: Within<AuditRead>,
) -> Result<Page<EntryView>> {
    let query = read_filters(&context.query)?;
    audit_log.list(permit, query, context.page_request()).await
}

async fn export(
    State(audit_log): State<Arc<AuditLog>>,
    State(clock): State<Clock>,
    context: PageContext,
    Extension(connection): Extension<CallerConnection>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let query = read_filters(&context.query)?;
    let format = context.query.read::<Export>(&["format"])?.format();

    download(&audit_log, &clock, permit, query, format, connection).await
}

#[derive(Template)]
#[template(path = "customer/verdict.html")]
struct VerdictPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The verdict, or `None` if what was typed is not a hash.
    found: Option<Verdict>,
}

async fn verify(
    State(audit_log): State<Arc<AuditLog>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let saved_head = Some(context.query.value("head")).filter(|hash| !hash.is_empty());

    let verdict = audit_log.verify(permit, saved_head).await;
    let (form, found) = context.query.with_search_result(verdict)?;

    let content = VerdictPage {
        context: &context,
        form: &form,
        found,
    };
    Ok(context.show_form("Verify the audit log", &form, content))
}
