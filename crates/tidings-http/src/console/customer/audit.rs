//! The pages that list, export and verify the audit log.

use std::collections::HashMap;

use axum::Extension;
use serde_json::Value;
use tidings_engine::EndpointId;
use tidings_operations::{
    audit::{EntryView, Verdict},
    query::EventQuery,
};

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
    frame: &'a Frame,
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

async fn list(frame: Frame) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let entries = find_entries(&frame, permit).await;
    let (form, found) = frame.query.with_search_result(entries)?;
    let urls = super::endpoints::masked_urls(&frame).await?;

    let content = AuditPage {
        frame: &frame,
        form: &form,
        found,
        urls,
    };
    Ok(frame.show_form("Audit log", &form, content))
}

async fn find_entries(frame: &Frame, permit: Within<AuditRead>) -> Result<Page<EntryView>> {
    let query = read_filters(&frame.query)?;
    let audit_log = &frame.services.audit_log;
    audit_log.list(permit, query, frame.page_request()).await
}

async fn export(
    frame: Frame,
    Extension(line): Extension<CallerConnection>,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let query = read_filters(&frame.query)?;
    let format = frame.query.read::<Export>(&["format"])?.format();

    let services = &frame.services;
    download(
        &services.audit_log,
        &services.clock,
        permit,
        query,
        format,
        line,
    )
    .await
}

#[derive(Template)]
#[template(path = "customer/verdict.html")]
struct VerdictPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// The verdict, or `None` if what was typed is not a hash.
    found: Option<Verdict>,
}

async fn verify(frame: Frame) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let saved_head = Some(frame.query.value("head")).filter(|hash| !hash.is_empty());

    let verdict = frame.services.audit_log.verify(permit, saved_head).await;
    let (form, found) = frame.query.with_search_result(verdict)?;

    let content = VerdictPage {
        frame: &frame,
        form: &form,
        found,
    };
    Ok(frame.show_form("Verify the audit log", &form, content))
}
