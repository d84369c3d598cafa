//! The pages on which the operator manages plans.

use tidings_engine::PlanId;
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
    let form = Form::default()
        .with("webhooks", plan.webhooks)
        .with_all("maxEndpoints", plan.max_endpoints)
        .with_all("maxConcurrency", plan.max_concurrency)
        .with_all("deliveriesPerMinute", plan.deliveries_per_minute);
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
    find(&plans, &context, &id).await?;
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
    let id = parse_chosen_id("id", &form.value("id"))?;
    require_new("id", find(plans, context, &id).await)?;
    save(plans, context, id, form).await
}

async fn save(plans: &Plans, context: &PageContext, id: PlanId, form: &Form) -> Result<()> {
    let permit = context.operator()?;
    let patch = patch(form)?;
    plans.put(permit, id, patch).await?;
    Ok(())
}

fn fields(form: &Form) -> Fields<'_> {
    Fields::of(form)
        .flag("webhooks")
        .number("maxEndpoints")
        .number("maxConcurrency")
        .number("deliveriesPerMinute")
}

fn patch(form: &Form) -> Result<PlanPatch> {
    let changed = fields(form).changed()?;
    Ok(PlanPatch {
        deliveries_per_minute: changed.patch("deliveriesPerMinute")?,
        max_concurrency: changed.patch("maxConcurrency")?,
        max_endpoints: changed.patch("maxEndpoints")?,
        webhooks: changed.patch("webhooks")?,
    })
}
