//! The pages on which the operator manages organizations.

use std::collections::BTreeSet;

use tidings_engine::OrganizationId;
use tidings_events::error::both;
use tidings_operations::{
    organizations::{OrganizationPatch, OrganizationView, Organizations},
    plans::Plans,
};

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
    context: &'a PageContext,
    /// The search form.
    form: &'a Form,
    page: Page<OrganizationView>,
}

#[derive(Template)]
#[template(path = "operator/organization.html")]
struct FormPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The organization that is edited, or `None` if the form adds one.
    existing: Option<OrganizationView>,
    /// The ids of the plans to choose from.
    plans: BTreeSet<String>,
}

async fn list(
    State(organizations): State<Arc<Organizations>>,
    context: PageContext,
) -> HttpResult<Response> {
    let permit = context.operator()?;
    let search = Some(context.query.value("q")).filter(|text| !text.is_empty());
    let page = organizations
        .list(permit, search, context.page_request())
        .await?;

    let template = ListPage {
        context: &context,
        form: &context.query,
        page,
    };
    Ok(context.show("Organizations", template))
}

async fn new(State(plans): State<Arc<Plans>>, context: PageContext) -> HttpResult<Response> {
    show_form(&plans, &context, &Form::default(), None).await
}

async fn create(
    State(organizations): State<Arc<Organizations>>,
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    form: Form,
) -> HttpResult<Response> {
    match save_new(&organizations, &context, &form).await {
        Ok(id) => Ok(context.redirect_in_section(&path_of(&id), Some(Confirmation::Created))),
        Err(error) => show_form(&plans, &context, &form.with_error(error)?, None).await,
    }
}

async fn edit(
    State(organizations): State<Arc<Organizations>>,
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    Path(id): Path<OrganizationId>,
) -> HttpResult<Response> {
    let organization = find(&organizations, &context, &id).await?;
    let form = filled(&organization);
    show_form(
        &plans,
        &context,
        &fields(&form).form_with_fingerprints(),
        Some(organization),
    )
    .await
}

async fn update(
    State(organizations): State<Arc<Organizations>>,
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    Path(id): Path<OrganizationId>,
    form: Form,
) -> HttpResult<Response> {
    let existing = find(&organizations, &context, &id).await?;
    let present = filled(&existing);
    let form = fields(&form).form_with_conflicts(&fields(&present));
    match save(&organizations, &context, &id, &form).await {
        Ok(()) => Ok(context.redirect_in_section(&path_of(&id), Some(Confirmation::Saved))),
        Err(error) => show_form(&plans, &context, &form.with_error(error)?, Some(existing)).await,
    }
}

async fn delete(
    State(organizations): State<Arc<Organizations>>,
    context: PageContext,
    Path(id): Path<OrganizationId>,
) -> HttpResult<Response> {
    let permit = context.operator()?;
    organizations.delete(permit, id).await?;
    Ok(context.redirect_in_section("organizations", Some(Confirmation::Deleted)))
}

fn path_of(id: &OrganizationId) -> String {
    format!("organizations/{id}")
}

async fn show_form(
    plans: &Plans,
    context: &PageContext,
    form: &Form,
    existing: Option<OrganizationView>,
) -> HttpResult<Response> {
    let choices = plan_choices(plans, context, form).await?;
    let title = match &existing {
        Some(organization) => organization.name.clone(),
        None => "Add an organization".into(),
    };
    let template = FormPage {
        context,
        form,
        existing,
        plans: choices,
    };
    Ok(context.show_form(&title, form, template))
}

async fn plan_choices(
    plans: &Plans,
    context: &PageContext,
    form: &Form,
) -> Result<BTreeSet<String>> {
    let permit = context.operator()?;
    let request = PageRequest::first(MAX_PLAN_CHOICES);
    let page = plans.list(permit, request).await?;

    let mut choices: BTreeSet<_> = page.items.iter().map(|plan| plan.id.to_string()).collect();
    // The present plan is always offered, so that saving does not lose it however many plans there
    // are.
    choices.extend(form.all("planId").map(String::from));
    Ok(choices)
}

async fn find(
    organizations: &Organizations,
    context: &PageContext,
    id: &OrganizationId,
) -> Result<OrganizationView> {
    let permit = context.operator()?;
    organizations.get(permit, id.clone()).await
}

async fn save_new(
    organizations: &Organizations,
    context: &PageContext,
    form: &Form,
) -> Result<OrganizationId> {
    let permit = context.operator()?;
    let (id, patch) = both(new_id(organizations, context, form).await, patch(form))?;
    organizations.put(permit, id.clone(), patch).await?;
    Ok(id)
}

async fn new_id(
    organizations: &Organizations,
    context: &PageContext,
    form: &Form,
) -> Result<OrganizationId> {
    let id = parse_chosen_id("id", &form.value("id"))?;
    require_new("id", find(organizations, context, &id).await)?;
    Ok(id)
}

async fn save(
    organizations: &Organizations,
    context: &PageContext,
    id: &OrganizationId,
    form: &Form,
) -> Result<()> {
    let permit = context.operator()?;
    let patch = patch(form)?;
    organizations.put(permit, id.clone(), patch).await?;
    Ok(())
}

/// Returns the form as it shows a stored organization.
fn filled(organization: &OrganizationView) -> Form {
    Form::default()
        .with("name", &organization.name)
        .with("slug", &organization.slug)
        .with_all("planId", &organization.plan_id)
        .with("suspended", organization.suspended)
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .text("name")
        .text("slug")
        .text("planId")
        .flag("suspended")
}

fn patch(form: &Form) -> Result<OrganizationPatch> {
    let mut reader = fields(form).reader()?;
    let patch = OrganizationPatch {
        name: reader.patch("name"),
        plan_id: reader.patch("planId"),
        slug: reader.patch("slug"),
        suspended: reader.patch("suspended"),
    };
    reader.finish(patch.check_fields())?;
    Ok(patch)
}
