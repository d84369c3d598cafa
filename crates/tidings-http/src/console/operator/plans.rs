//! The pages on which the operator manages plans.

use tidings_engine::PlanId;
use tidings_events::error::both;
use tidings_operations::plans::{PlanPatch, PlanView, Plans};

use super::require_new;
use crate::console::{fields::Fields, prelude::*};

pub fn routes() -> Routes {
    Routes::new()
        .route("/plans", get(list))
        .route("/plans-new", get(new).post(create))
        .route("/plans/{id}", get(edit).post(update))
        .route("/plans/{id}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "operator/plans.html")]
struct ListPage<'a> {
    context: &'a PageContext,
    page: Page<PlanView>,
}

#[derive(Template)]
#[template(path = "operator/plan.html")]
struct FormPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The plan that is edited, or `None` if the form adds one.
    existing: Option<PlanId>,
}

async fn list(State(plans): State<Arc<Plans>>, context: PageContext) -> HttpResult<Response> {
    let permit = context.operator()?;
    let page = plans.list(permit, context.page_request()).await?;
    let template = ListPage {
        context: &context,
        page,
    };
    Ok(context.show("Plans", template))
}

async fn new(context: PageContext) -> HttpResult<Response> {
    let form = Form::default().with("webhooks", true);
    show_form(&context, &form, None)
}

async fn create(
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    form: Form,
) -> HttpResult<Response> {
    match save_new(&plans, &context, &form).await {
        Ok(()) => Ok(context.redirect_in_section("plans", Some(Confirmation::Created))),
        Err(error) => show_form(&context, &form.with_error(error)?, None),
    }
}

async fn edit(
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    Path(id): Path<PlanId>,
) -> HttpResult<Response> {
    let plan = find(&plans, &context, &id).await?;
    let form = filled(&plan);
    show_form(
        &context,
        &fields(&form).form_with_fingerprints(),
        Some(plan.id),
    )
}

async fn update(
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    Path(id): Path<PlanId>,
    form: Form,
) -> HttpResult<Response> {
    // Without this check, saving would bring back a plan that has been deleted.
    let plan = find(&plans, &context, &id).await?;
    let present = filled(&plan);
    let form = fields(&form).form_with_conflicts(&fields(&present));
    match save(&plans, &context, id.clone(), &form).await {
        Ok(()) => Ok(context.redirect_in_section("plans", Some(Confirmation::Saved))),
        Err(error) => show_form(&context, &form.with_error(error)?, Some(id)),
    }
}

async fn delete(
    State(plans): State<Arc<Plans>>,
    context: PageContext,
    Path(id): Path<PlanId>,
) -> HttpResult<Response> {
    plans.delete(context.operator()?, id).await?;
    Ok(context.redirect_in_section("plans", Some(Confirmation::Deleted)))
}

fn show_form(context: &PageContext, form: &Form, existing: Option<PlanId>) -> HttpResult<Response> {
    context.operator::<OperatorManage>()?;
    let title = match existing {
        Some(_) => "Plan",
        None => "Add a plan",
    };
    let template = FormPage {
        context,
        form,
        existing,
    };
    Ok(context.show_form(title, form, template))
}

async fn find(plans: &Plans, context: &PageContext, id: &PlanId) -> Result<PlanView> {
    let permit = context.operator()?;
    plans.get(permit, id.clone()).await
}

async fn save_new(plans: &Plans, context: &PageContext, form: &Form) -> Result<()> {
    let permit = context.operator()?;
    let (id, patch) = both(new_id(plans, context, form).await, patch(form))?;
    plans.put(permit, id, patch).await?;
    Ok(())
}

async fn new_id(plans: &Plans, context: &PageContext, form: &Form) -> Result<PlanId> {
    let id: PlanId = parse_chosen_id("id", &form.value("id"))?;
    require_new("id", plans.get(context.operator()?, id.clone()).await)?;
    Ok(id)
}

async fn save(plans: &Plans, context: &PageContext, id: PlanId, form: &Form) -> Result<()> {
    let permit = context.operator()?;
    let patch = patch(form)?;
    plans.put(permit, id, patch).await?;
    Ok(())
}

/// Returns the form as it shows a stored plan.
fn filled(plan: &PlanView) -> Form {
    Form::default()
        .with("webhooks", plan.webhooks)
        .with_all("maxEndpoints", plan.max_endpoints)
        .with_all("maxConcurrency", plan.max_concurrency)
        .with_all("deliveriesPerMinute", plan.deliveries_per_minute)
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .flag("webhooks")
        .number("maxEndpoints")
        .number("maxConcurrency")
        .number("deliveriesPerMinute")
}

fn patch(form: &Form) -> Result<PlanPatch> {
    let mut reader = fields(form).reader()?;
    let patch = PlanPatch {
        deliveries_per_minute: reader.patch("deliveriesPerMinute"),
        max_concurrency: reader.patch("maxConcurrency"),
        max_endpoints: reader.patch("maxEndpoints"),
        webhooks: reader.patch("webhooks"),
    };
    reader.finish(patch.check())?;
    Ok(patch)
}
