//! The pages on which the operator edits the catalogue. An event type's name is in the query and
//! not in the path, since it may hold any character.

use serde_json::value::RawValue;
use tidings_engine::routing::EventType;
use tidings_events::input::Object;
use tidings_operations::event_types::{EventTypePatch, EventTypeView};

use super::require_new;
use crate::console::{customer::catalog, fields::Fields, prelude::*};

pub fn routes() -> Routes {
    Routes::new()
        .route("/event-types", get(list))
        .route("/event-types/new", get(new).post(create))
        .route("/event-types/edit", get(edit).post(update))
        .route("/event-types/delete", post(delete))
}

#[derive(Template)]
#[template(path = "operator/event_types.html")]
struct ListPage<'a> {
    frame: &'a Frame,
    page: Page<EventTypeView>,
}

#[derive(Template)]
#[template(path = "operator/event_type.html")]
struct FormPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// The event type that is edited, or `None` if the form adds one.
    existing: Option<EventType>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    let page = catalog::sorted_page(&frame, frame.page_request()).await?;
    let template = ListPage {
        frame: &frame,
        page,
    };
    Ok(frame.show("Event types", template))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    show_form(&frame, &Form::default(), None)
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    match save_new(&frame, &form).await {
        Ok(()) => Ok(frame.redirect_in_section("event-types", Some(Notice::Created))),
        Err(error) => show_form(&frame, &form.with_error(error)?, None),
    }
}

async fn edit(frame: Frame) -> HttpResult<Response> {
    let entry = catalog::named_in_query(&frame).await?;
    let indented = |json: Box<RawValue>| wording::indented(json.get());
    let form = Form::default()
        .with_all("description", entry.description)
        .with_all("summary", entry.summary)
        .with("organizationOnly", entry.organization_only)
        .with("audit", entry.audit)
        .with_all("schema", entry.schema.map(indented))
        .with_all("example", entry.example.map(indented))
        .with_all("notify", entry.notify.map(indented));
    show_form(
        &frame,
        &fields(&form).form_with_fingerprints(),
        Some(entry.name),
    )
}

async fn update(frame: Frame, form: Form) -> HttpResult<Response> {
    let entry = catalog::named_in_query(&frame).await?;
    match save(&frame, entry.name.clone(), &form).await {
        Ok(()) => Ok(frame.redirect_in_section("event-types", Some(Notice::Saved))),
        Err(error) => show_form(&frame, &form.with_error(error)?, Some(entry.name)),
    }
}

async fn delete(frame: Frame) -> HttpResult<Response> {
    let event_types = &frame.services.event_types;
    let permit = frame.operator()?;
    let entry = catalog::named_in_query(&frame).await?;
    event_types.delete(permit, entry.name).await?;
    Ok(frame.redirect_in_section("event-types", Some(Notice::Deleted)))
}

fn show_form(frame: &Frame, form: &Form, existing: Option<EventType>) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    let title = match existing {
        Some(_) => "Event type",
        None => "Add an event type",
    };
    let template = FormPage {
        frame,
        form,
        existing,
    };
    Ok(frame.show_form(title, form, template))
}

async fn save_new(frame: &Frame, form: &Form) -> Result<()> {
    let event_types = &frame.services.event_types;
    let name: EventType = parse_chosen_id("name", &form.value("name"))?;
    let lookup = event_types.get(frame.signed_in()?, name.clone()).await;
    require_new("name", lookup)?;
    save(frame, name, form).await
}

async fn save(frame: &Frame, name: EventType, form: &Form) -> Result<()> {
    let permit = frame.operator()?;
    let patch = patch(form)?;
    frame.services.event_types.put(permit, name, patch).await?;
    Ok(())
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .text("description")
        .text("summary")
        .flag("organizationOnly")
        .flag("audit")
        .json("schema")
        .json("example")
        .json("notify")
}

fn patch(form: &Form) -> Result<EventTypePatch> {
    let changed = fields(form).changed()?;
    Ok(EventTypePatch {
        audit: changed.patch("audit")?,
        description: changed.patch("description")?,
        example: changed.patch("example")?,
        notify: changed.patch("notify")?.map(|Object(notify)| notify),
        organization_only: changed.patch("organizationOnly")?,
        schema: changed.patch("schema")?,
        summary: changed.patch("summary")?,
    })
}
