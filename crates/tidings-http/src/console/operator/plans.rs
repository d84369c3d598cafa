//! The pages on which the operator manages plans.

use tidings_engine::PlanId;
use tidings_operations::plans::{PlanPatch, PlanView};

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
    frame: &'a Frame,
    page: Page<PlanView>,
}

#[derive(Template)]
#[template(path = "operator/plan.html")]
struct FormPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// The plan that is edited, or `None` if the form adds one.
    existing: Option<PlanId>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let permit = frame.operator()?;
    let page = frame
        .services
        .plans
        .list(permit, frame.page_request())
        .await?;
    let template = ListPage {
        frame: &frame,
        page,
    };
    Ok(frame.show("Plans", template))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    let form = Form::default().with("webhooks", true);
    show_form(&frame, &form, None)
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    match save_new(&frame, &form).await {
        Ok(()) => Ok(frame.redirect_in_section("plans", Some(Notice::Created))),
        Err(error) => show_form(&frame, &form.with_error(error)?, None),
    }
}

async fn edit(frame: Frame, Path(id): Path<PlanId>) -> HttpResult<Response> {
    let plan = find(&frame, &id).await?;
    let form = Form::default()
        .with("webhooks", plan.webhooks)
        .with_all("maxEndpoints", plan.max_endpoints)
        .with_all("maxConcurrency", plan.max_concurrency)
        .with_all("deliveriesPerMinute", plan.deliveries_per_minute);
    show_form(
        &frame,
        &fields(&form).form_with_fingerprints(),
        Some(plan.id),
    )
}

async fn update(frame: Frame, Path(id): Path<PlanId>, form: Form) -> HttpResult<Response> {
    // Without this check, saving would bring back a plan that has been deleted.
    find(&frame, &id).await?;
    match save(&frame, id.clone(), &form).await {
        Ok(()) => Ok(frame.redirect_in_section("plans", Some(Notice::Saved))),
        Err(error) => show_form(&frame, &form.with_error(error)?, Some(id)),
    }
}

async fn delete(frame: Frame, Path(id): Path<PlanId>) -> HttpResult<Response> {
    frame.services.plans.delete(frame.operator()?, id).await?;
    Ok(frame.redirect_in_section("plans", Some(Notice::Deleted)))
}

fn show_form(frame: &Frame, form: &Form, existing: Option<PlanId>) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    let title = match existing {
        Some(_) => "Plan",
        None => "Add a plan",
    };
    let template = FormPage {
        frame,
        form,
        existing,
    };
    Ok(frame.show_form(title, form, template))
}

async fn find(frame: &Frame, id: &PlanId) -> Result<PlanView> {
    let permit = frame.operator()?;
    frame.services.plans.get(permit, id.clone()).await
}

async fn save_new(frame: &Frame, form: &Form) -> Result<()> {
    let id = parse_chosen_id("id", &form.value("id"))?;
    require_new("id", find(frame, &id).await)?;
    save(frame, id, form).await
}

async fn save(frame: &Frame, id: PlanId, form: &Form) -> Result<()> {
    let permit = frame.operator()?;
    let patch = patch(form)?;
    frame.services.plans.put(permit, id, patch).await?;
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
