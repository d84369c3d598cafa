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
struct List<'a> {
    frame: &'a Frame,
    page: Page<PlanView>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    Ok(frame.show(
        "Plans",
        List {
            frame: &frame,
            page: frame
                .services
                .plans
                .list(frame.operator()?, frame.page())
                .await?,
        },
    ))
}

#[derive(Template)]
#[template(path = "operator/plan.html")]
struct Settings<'a> {
    frame: &'a Frame,
    form: &'a Form,
    existing: Option<PlanId>,
}

fn show(frame: &Frame, form: &Form, existing: Option<PlanId>) -> HttpResult<Response> {
    frame.operator::<OperatorManage>()?;
    Ok(frame.show_form(
        if existing.is_some() {
            "Plan"
        } else {
            "Add a plan"
        },
        form,
        Settings {
            frame,
            form,
            existing,
        },
    ))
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
        webhooks: changed.patch("webhooks")?,
        max_endpoints: changed.patch("maxEndpoints")?,
        max_concurrency: changed.patch("maxConcurrency")?,
        deliveries_per_minute: changed.patch("deliveriesPerMinute")?,
    })
}

async fn save(frame: &Frame, id: PlanId, form: &Form, notice: Notice) -> HttpResult<Response> {
    frame
        .services
        .plans
        .put(frame.operator()?, id, patch(form)?)
        .await?;
    Ok(frame.go("plans", Some(notice)))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    show(&frame, &Form::default().with("webhooks", true), None)
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    let attempt = async {
        let id: PlanId = chosen("id", &form.value("id"))?;
        require_new(
            "id",
            frame
                .services
                .plans
                .get(frame.operator()?, id.clone())
                .await,
        )?;
        save(&frame, id, &form, Notice::Created).await
    };
    attempt
        .await
        .or_else(|HttpError(error)| show(&frame, &form.refused(error)?, None))
}

async fn edit(frame: Frame, Path(id): Path<PlanId>) -> HttpResult<Response> {
    let plan = frame.services.plans.get(frame.operator()?, id).await?;
    let form = Form::default()
        .with("webhooks", plan.webhooks)
        .with_all("maxEndpoints", plan.max_endpoints)
        .with_all("maxConcurrency", plan.max_concurrency)
        .with_all("deliveriesPerMinute", plan.deliveries_per_minute);
    show(&frame, &fields(&form).remembered(), Some(plan.id))
}

async fn update(frame: Frame, Path(id): Path<PlanId>, form: Form) -> HttpResult<Response> {
    frame
        .services
        .plans
        .get(frame.operator()?, id.clone())
        .await?;
    save(&frame, id.clone(), &form, Notice::Saved)
        .await
        .or_else(|HttpError(error)| show(&frame, &form.refused(error)?, Some(id)))
}

async fn delete(frame: Frame, Path(id): Path<PlanId>) -> HttpResult<Response> {
    frame.services.plans.delete(frame.operator()?, id).await?;
    Ok(frame.go("plans", Some(Notice::Deleted)))
}
