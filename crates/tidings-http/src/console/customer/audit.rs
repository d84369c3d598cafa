//! The audit log: reading, exporting and verifying it.

use std::collections::HashMap;

use axum::Extension;
use serde_json::Value;
use tidings_engine::EndpointId;
use tidings_operations::audit::{EntryView, Verdict};

use crate::{api, console::prelude::*, listener::Line};

const FILTERS: &[&str] = &["actorId", "since", "until"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/audit", get(list))
        .route("/audit/export", get(export))
        .route("/audit/verify", get(verify))
}

/// The first of these fields that an actor or a target has.
fn first(object: &Value, names: &[&str]) -> String {
    names
        .iter()
        .map(|name| wording::plain(&object[name]))
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}

#[derive(Template)]
#[template(path = "customer/audit.html")]
struct List<'a> {
    frame: &'a Frame,
    form: &'a Form,
    found: Option<Page<EntryView>>,
    urls: HashMap<EndpointId, String>,
}

impl List<'_> {
    fn target(&self, EntryView { target, .. }: &EntryView) -> String {
        let endpoint = target["id"]
            .as_str()
            .filter(|_| target["type"] == "endpoint")
            .and_then(|id| id.parse().ok());
        endpoint
            .and_then(|id| self.urls.get(&id).cloned())
            .unwrap_or_else(|| first(target, &["name", "id"]))
    }
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let (permit, query) = (frame.within().await?, &frame.query);
    let find = async {
        frame
            .services
            .audit_log
            .list(
                permit,
                query.read(FILTERS)?,
                query.read(&["action"])?,
                frame.page(),
            )
            .await
    };
    let (form, found) = query.outcome(find.await)?;
    let urls = super::endpoints::urls(&frame).await?;
    Ok(frame.show_form(
        "Audit log",
        &form,
        List {
            frame: &frame,
            form: &form,
            found,
            urls,
        },
    ))
}

async fn export(frame: Frame, Extension(line): Extension<Line>) -> HttpResult<Response> {
    let (permit, query) = (frame.within().await?, &frame.query);
    api::audit::download(
        &frame.services.audit_log,
        &frame.services.clock,
        permit,
        query.read(FILTERS)?,
        query.read(&["action"])?,
        query.read(&["format"])?,
        line,
    )
    .await
}

#[derive(Template)]
#[template(path = "customer/verdict.html")]
struct Verification<'a> {
    frame: &'a Frame,
    form: &'a Form,
    found: Option<Verdict>,
}

async fn verify(frame: Frame) -> HttpResult<Response> {
    let (permit, saved) = (frame.within().await?, frame.query.read(&["head"])?);
    let (form, found) = frame
        .query
        .outcome(frame.services.audit_log.verify(permit, saved).await)?;
    Ok(frame.show_form(
        "Verify the audit log",
        &form,
        Verification {
            frame: &frame,
            form: &form,
            found,
        },
    ))
}
