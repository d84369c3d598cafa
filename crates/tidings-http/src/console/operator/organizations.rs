use std::collections::BTreeSet;

use tidings_engine::OrganizationId;
use tidings_operations::organizations::OrganizationView;

use super::require_new;
use crate::console::{fields::Fields, prelude::*};

const MAX_PLANS: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/organizations", get(list))
        .route("/organizations-new", get(new).post(create))
        .route("/organizations/{id}", get(edit).post(update))
        .route("/organizations/{id}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "operator/organizations.html")]
struct List<'a> {
    frame: &'a Frame,
    form: &'a Form,
    page: Page<OrganizationView>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let (form, search) = (
        &frame.query,
        Some(frame.query.value("q")).filter(|text| !text.is_empty()),
    );
    let page = frame
        .services
        .organizations
        .list(frame.operator()?, search, frame.page())
        .await?;
    Ok(frame.show(
        "Organizations",
        List {
            frame: &frame,
            form,
            page,
        },
    ))
}

#[derive(Template)]
#[template(path = "operator/organization.html")]
struct Settings<'a> {
    frame: &'a Frame,
    form: &'a Form,
    existing: Option<OrganizationView>,
    plans: BTreeSet<String>,
}

async fn show(
    frame: &Frame,
    form: &Form,
    existing: Option<OrganizationView>,
) -> HttpResult<Response> {
    let plans = frame
        .services
        .plans
        .list(frame.operator()?, PageRequest::first(MAX_PLANS))
        .await?
        .items;
    // With its own, which saving must not lose however many there are.
    let plans = plans
        .iter()
        .map(|plan| plan.id.as_str())
        .chain(form.all("planId"))
        .map(String::from)
        .collect();
    let title = existing
        .as_ref()
        .map_or("Add an organization".into(), |it| it.name.clone());
    Ok(frame.show_form(
        &title,
        form,
        Settings {
            frame,
            form,
            existing,
            plans,
        },
    ))
}

async fn get_one(frame: &Frame, id: &OrganizationId) -> Result<OrganizationView> {
    frame
        .services
        .organizations
        .get(frame.operator()?, id.clone())
        .await
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .text("name")
        .text("slug")
        .text("planId")
        .flag("suspended")
}

async fn save(
    frame: &Frame,
    id: &OrganizationId,
    form: &Form,
    notice: Notice,
) -> HttpResult<Response> {
    frame
        .services
        .organizations
        .put(frame.operator()?, id.clone(), fields(form).read()?)
        .await?;
    Ok(frame.go(&format!("organizations/{id}"), Some(notice)))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    show(&frame, &Form::default(), None).await
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    let attempt = async {
        let id = chosen("id", &form.value("id"))?;
        require_new("id", get_one(&frame, &id).await)?;
        save(&frame, &id, &form, Notice::Created).await
    };
    match attempt.await {
        Err(HttpError(error)) => show(&frame, &form.refused(error)?, None).await,
        done => done,
    }
}

async fn edit(frame: Frame, Path(id): Path<OrganizationId>) -> HttpResult<Response> {
    let it = get_one(&frame, &id).await?;
    let form = Form::default()
        .with("name", &it.name)
        .with("slug", &it.slug)
        .with_all("planId", &it.plan_id);
    show(
        &frame,
        &fields(&form.with("suspended", it.suspended)).remembered(),
        Some(it),
    )
    .await
}

async fn update(frame: Frame, Path(id): Path<OrganizationId>, form: Form) -> HttpResult<Response> {
    let existing = get_one(&frame, &id).await?;
    match save(&frame, &id, &form, Notice::Saved).await {
        Err(HttpError(error)) => show(&frame, &form.refused(error)?, Some(existing)).await,
        done => done,
    }
}

async fn delete(frame: Frame, Path(id): Path<OrganizationId>) -> HttpResult<Response> {
    frame
        .services
        .organizations
        .delete(frame.operator()?, id)
        .await?;
    Ok(frame.go("organizations", Some(Notice::Deleted)))
}
