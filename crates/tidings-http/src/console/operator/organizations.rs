//! The pages on which the operator manages organizations.

use std::collections::BTreeSet;

use tidings_engine::OrganizationId;
use tidings_operations::organizations::{OrganizationPatch, OrganizationView};

use super::require_new;
use crate::console::{fields::Fields, prelude::*};

/// The form offers at most this many plans to choose from, besides the organization's own.
const MAX_PLAN_CHOICES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/organizations", get(list))
        .route("/organizations-new", get(new).post(create))
        .route("/organizations/{id}", get(edit).post(update))
        .route("/organizations/{id}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "operator/organizations.html")]
struct ListPage<'a> {
    frame: &'a Frame,
    /// The search form.
    form: &'a Form,
    page: Page<OrganizationView>,
}

#[derive(Template)]
#[template(path = "operator/organization.html")]
struct FormPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// The organization that is edited, or `None` if the form adds one.
    existing: Option<OrganizationView>,
    /// The ids of the plans to choose from.
    plans: BTreeSet<String>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let organizations = &frame.services.organizations;
    let permit = frame.operator()?;
    let search = Some(frame.query.value("q")).filter(|text| !text.is_empty());
    let page = organizations
        .list(permit, search, frame.page_request())
        .await?;

    let template = ListPage {
        frame: &frame,
        form: &frame.query,
        page,
    };
    Ok(frame.show("Organizations", template))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    show_form(&frame, &Form::default(), None).await
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    match save_new(&frame, &form).await {
        Ok(id) => Ok(frame.redirect_in_section(&path_of(&id), Some(Notice::Created))),
        Err(error) => show_form(&frame, &form.with_error(error)?, None).await,
    }
}

async fn edit(frame: Frame, Path(id): Path<OrganizationId>) -> HttpResult<Response> {
    let organization = find(&frame, &id).await?;
    let form = Form::default()
        .with("name", &organization.name)
        .with("slug", &organization.slug)
        .with_all("planId", &organization.plan_id)
        .with("suspended", organization.suspended);
    show_form(
        &frame,
        &fields(&form).form_with_fingerprints(),
        Some(organization),
    )
    .await
}

async fn update(frame: Frame, Path(id): Path<OrganizationId>, form: Form) -> HttpResult<Response> {
    let existing = find(&frame, &id).await?;
    match save(&frame, &id, &form).await {
        Ok(()) => Ok(frame.redirect_in_section(&path_of(&id), Some(Notice::Saved))),
        Err(error) => show_form(&frame, &form.with_error(error)?, Some(existing)).await,
    }
}

async fn delete(frame: Frame, Path(id): Path<OrganizationId>) -> HttpResult<Response> {
    let permit = frame.operator()?;
    frame.services.organizations.delete(permit, id).await?;
    Ok(frame.redirect_in_section("organizations", Some(Notice::Deleted)))
}

fn path_of(id: &OrganizationId) -> String {
    format!("organizations/{id}")
}

async fn show_form(
    frame: &Frame,
    form: &Form,
    existing: Option<OrganizationView>,
) -> HttpResult<Response> {
    let plans = plan_choices(frame, form).await?;
    let title = match &existing {
        Some(organization) => organization.name.clone(),
        None => "Add an organization".into(),
    };
    let template = FormPage {
        frame,
        form,
        existing,
        plans,
    };
    Ok(frame.show_form(&title, form, template))
}

async fn plan_choices(frame: &Frame, form: &Form) -> Result<BTreeSet<String>> {
    let permit = frame.operator()?;
    let request = PageRequest::first(MAX_PLAN_CHOICES);
    let plans = frame.services.plans.list(permit, request).await?.items;

    let mut choices: BTreeSet<_> = plans.iter().map(|plan| plan.id.to_string()).collect();
    // The present plan is always offered, so that saving does not lose it however many plans there
    // are.
    choices.extend(form.all("planId").map(String::from));
    Ok(choices)
}

async fn find(frame: &Frame, id: &OrganizationId) -> Result<OrganizationView> {
    let permit = frame.operator()?;
    frame.services.organizations.get(permit, id.clone()).await
}

async fn save_new(frame: &Frame, form: &Form) -> Result<OrganizationId> {
    let id = parse_chosen_id("id", &form.value("id"))?;
    require_new("id", find(frame, &id).await)?;
    save(frame, &id, form).await?;
    Ok(id)
}

async fn save(frame: &Frame, id: &OrganizationId, form: &Form) -> Result<()> {
    let organizations = &frame.services.organizations;
    let permit = frame.operator()?;
    let patch = patch(form)?;
    organizations.put(permit, id.clone(), patch).await?;
    Ok(())
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .text("name")
        .text("slug")
        .text("planId")
        .flag("suspended")
}

fn patch(form: &Form) -> Result<OrganizationPatch> {
    let changed = fields(form).changed()?;
    Ok(OrganizationPatch {
        name: changed.patch("name")?,
        plan_id: changed.patch("planId")?,
        slug: changed.patch("slug")?,
        suspended: changed.patch("suspended")?,
    })
}
