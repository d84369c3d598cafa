use tidings_engine::PlanId;

use super::require_new;
use crate::{
    console::{fields::Fields, prelude::*},
    operations::plans::{self, PlanView},
};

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

async fn list(frame: Frame) -> Result<Response> {
    Ok(frame.show(
        "Plans",
        List {
            frame: &frame,
            page: plans::list(&frame.app, frame.operator()?, frame.page()).await?,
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

fn show(frame: &Frame, form: &Form, existing: Option<PlanId>) -> Result<Response> {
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

async fn save(frame: &Frame, id: PlanId, form: &Form, notice: Notice) -> Result<Response> {
    plans::put(&frame.app, frame.operator()?, id, fields(form).read()?).await?;
    Ok(frame.go("plans", Some(notice)))
}

async fn new(frame: Frame) -> Result<Response> {
    show(&frame, &Form::default().with("webhooks", true), None)
}

async fn create(frame: Frame, form: Form) -> Result<Response> {
    let attempt = async {
        let id: PlanId = chosen("id", &form.value("id"))?;
        require_new(
            "id",
            plans::get(&frame.app, frame.operator()?, id.clone()).await,
        )?;
        save(&frame, id, &form, Notice::Created).await
    };
    attempt
        .await
        .or_else(|error| show(&frame, &form.refused(error)?, None))
}

async fn edit(frame: Frame, Path(id): Path<PlanId>) -> Result<Response> {
    let plan = plans::get(&frame.app, frame.operator()?, id).await?;
    let form = Form::default()
        .with("webhooks", plan.webhooks)
        .with_all("maxEndpoints", plan.max_endpoints)
        .with_all("maxConcurrency", plan.max_concurrency)
        .with_all("deliveriesPerMinute", plan.deliveries_per_minute);
    show(&frame, &fields(&form).remembered(), Some(plan.id))
}

async fn update(frame: Frame, Path(id): Path<PlanId>, form: Form) -> Result<Response> {
    plans::get(&frame.app, frame.operator()?, id.clone()).await?;
    save(&frame, id.clone(), &form, Notice::Saved)
        .await
        .or_else(|error| show(&frame, &form.refused(error)?, Some(id)))
}

async fn delete(frame: Frame, Path(id): Path<PlanId>) -> Result<Response> {
    plans::delete(&frame.app, frame.operator()?, id).await?;
    Ok(frame.go("plans", Some(Notice::Deleted)))
}
