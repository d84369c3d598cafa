use serde_json::value::RawValue;
use tidings_engine::routing::EventType;
use tidings_operations::event_types::EventTypeView;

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
struct List<'a> {
    frame: &'a Frame,
    page: Page<EventTypeView>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    Ok(frame.show(
        "Event types",
        List {
            frame: &frame,
            page: catalog::page(&frame, frame.page()).await?,
        },
    ))
}

#[derive(Template)]
#[template(path = "operator/event_type.html")]
struct Settings<'a> {
    frame: &'a Frame,
    form: &'a Form,
    existing: Option<EventType>,
}

fn show(frame: &Frame, form: &Form, existing: Option<EventType>) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    let title = if existing.is_some() {
        "Event type"
    } else {
        "Add an event type"
    };
    Ok(frame.show_form(
        title,
        form,
        Settings {
            frame,
            form,
            existing,
        },
    ))
}

fn fields(form: &Form) -> Fields<'_> {
    let plain = Fields::of(form)
        .text("description")
        .text("summary")
        .flag("organizationOnly")
        .flag("audit");
    plain.json("schema").json("example").json("notify")
}

async fn save(frame: &Frame, name: EventType, form: &Form, notice: Notice) -> HttpResult<Response> {
    frame
        .services
        .event_types
        .put(frame.operator()?, name, fields(form).read()?)
        .await?;
    Ok(frame.go("event-types", Some(notice)))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    show(&frame, &Form::default(), None)
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    let attempt = async {
        let name: EventType = chosen("name", &form.value("name"))?;
        require_new(
            "name",
            frame
                .services
                .event_types
                .get(frame.signed_in()?, name.clone())
                .await,
        )?;
        save(&frame, name, &form, Notice::Created).await
    };
    attempt
        .await
        .or_else(|HttpError(error)| show(&frame, &form.refused(error)?, None))
}

async fn edit(frame: Frame) -> HttpResult<Response> {
    let (entry, indented) = (catalog::named(&frame).await?, |json: Box<RawValue>| {
        wording::indented(json.get())
    });
    let form = Form::default()
        .with_all("description", entry.description)
        .with_all("summary", entry.summary)
        .with("organizationOnly", entry.organization_only)
        .with("audit", entry.audit)
        .with_all("schema", entry.schema.map(indented))
        .with_all("example", entry.example.map(indented))
        .with_all("notify", entry.notify.map(indented));
    show(&frame, &fields(&form).remembered(), Some(entry.name))
}

async fn update(frame: Frame, form: Form) -> HttpResult<Response> {
    let name = catalog::named(&frame).await?.name;
    save(&frame, name.clone(), &form, Notice::Saved)
        .await
        .or_else(|HttpError(error)| show(&frame, &form.refused(error)?, Some(name)))
}

async fn delete(frame: Frame) -> HttpResult<Response> {
    frame
        .services
        .event_types
        .delete(frame.operator()?, catalog::named(&frame).await?.name)
        .await?;
    Ok(frame.go("event-types", Some(Notice::Deleted)))
}
