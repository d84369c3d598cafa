//! The limits that organizations share.

use std::sync::Arc;

use serde::Serialize;
use tidings_engine::{ErrorCode, OrganizationSerial, PlanId, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    input::Patch,
    report::{Facts, Report},
};
use tidings_pipeline::change::{Change, Changes};
use tidings_store::{Page, PageRequest, Plan, Store, Stored};
use utoipa::ToSchema;

use super::{
    Put,
    access::{Caller, Operator, OperatorManage},
};

const ABSENT: Error = Error::NotFound("plan");

/// What to set on a plan. A field that is absent keeps its value, and null brings back its default.
#[derive(Default)]
pub struct PlanPatch {
    pub webhooks: Patch<bool>,
    pub max_endpoints: Patch<u32>,
    pub max_concurrency: Patch<u32>,
    pub deliveries_per_minute: Patch<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Plan)]
pub struct PlanView {
    #[schema(value_type = String)]
    pub id: PlanId,
    pub webhooks: bool,
    pub max_endpoints: Option<u32>,
    pub max_concurrency: Option<u32>,
    pub deliveries_per_minute: Option<u32>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Time,
}

fn view(plan: Plan) -> PlanView {
    let Plan {
        id,
        webhooks,
        max_endpoints,
        max_concurrency,
        deliveries_per_minute,
        created_at,
        updated_at,
        ..
    } = plan;
    PlanView {
        id,
        webhooks,
        max_endpoints,
        max_concurrency,
        deliveries_per_minute,
        created_at,
        updated_at,
    }
}

fn facts(plan: &Plan) -> Facts {
    Facts::new("plan", &plan.id, view(plan.clone()))
}

/// In place of what was `found`, if anything.
pub async fn save(
    change: &Change,
    author: Option<&Caller>,
    found: Option<Stored<Plan>>,
    plan: Plan,
) -> Result<Plan> {
    let report = Report::saved(found.as_deref().map(facts).as_ref(), &facts(&plan));
    // Each start saves those of the configuration again, and a `PUT` that changes nothing takes
    // none from it.
    let latest = found
        .as_deref()
        .filter(|_| report.changes_nothing())
        .unwrap_or(&plan);
    let (updated_at, configured) = (latest.updated_at, latest.configured);
    change.report(
        OrganizationSerial::OPERATOR,
        author.map(Caller::author),
        report,
    );
    let created_at = found
        .as_ref()
        .map_or(plan.created_at, |stored| stored.created_at);
    Ok(change
        .update_or_insert(
            found,
            Plan {
                created_at,
                updated_at,
                configured,
                ..plan
            },
        )
        .await?
        .record)
}

pub async fn remove(change: &Change, author: Option<&Caller>, plan: &Stored<Plan>) -> Result<()> {
    change.report(
        OrganizationSerial::OPERATOR,
        author.map(Caller::author),
        Report::removed("deleted", &facts(plan)),
    );
    Ok(change.delete(plan).await?)
}

#[derive(Clone)]
pub struct Plans {
    pub store: Store,
    pub changes: Arc<Changes>,
}

impl Plans {
    pub async fn put(
        &self,
        permit: Operator<OperatorManage>,
        id: PlanId,
        patch: PlanPatch,
    ) -> Result<Put<PlanView>> {
        let mut findings = Findings::default();
        // The document says that these fit 32 bits with a sign.
        findings.number(
            "maxEndpoints",
            patch.max_endpoints.value().copied(),
            0..=i32::MAX as u32,
        );
        for (field, limit) in [
            ("maxConcurrency", &patch.max_concurrency),
            ("deliveriesPerMinute", &patch.deliveries_per_minute),
        ] {
            findings.number(field, limit.value().copied(), 0..=i32::MAX as u32);
            findings.require(
                limit.value() != Some(&0),
                field,
                "must be at least 1, or null",
            );
        }
        findings.finish()?;

        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                let now = change.now;
                let found = change.plan(&id).await?;
                let (created, mut plan) = (
                    found.is_none(),
                    found.as_deref().cloned().unwrap_or(Plan::new(id, now)),
                );
                patch.webhooks.apply_or(&mut plan.webhooks, true);
                patch.max_endpoints.apply(&mut plan.max_endpoints);
                patch.max_concurrency.apply(&mut plan.max_concurrency);
                patch
                    .deliveries_per_minute
                    .apply(&mut plan.deliveries_per_minute);
                (plan.configured, plan.updated_at) = (false, now);
                let plan = save(&change, Some(&permit.caller), found, plan).await?;
                enforce(&change, &plan).await?;
                Ok(Put {
                    created,
                    value: view(plan),
                })
            })
            .await
    }

    pub async fn get(&self, _: Operator<OperatorManage>, id: PlanId) -> Result<PlanView> {
        self.store
            .read(async move |tx| tx.plan(&id).await)
            .await?
            .map(|stored| view(stored.record))
            .ok_or(ABSENT)
    }

    pub async fn list(
        &self,
        _: Operator<OperatorManage>,
        page: PageRequest,
    ) -> Result<Page<PlanView>> {
        Ok(self
            .store
            .read(async move |tx| tx.plans(page).await)
            .await?
            .map(|stored| view(stored.record)))
    }

    pub async fn delete(&self, permit: Operator<OperatorManage>, id: PlanId) -> Result<()> {
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                let plan = change.plan(&id).await?.ok_or(ABSENT)?;
                if change.settings().default_plan.as_ref() == Some(&id) {
                    return Err(Error::Conflict(
                        "The plan is in use as the server's default plan".into(),
                    ));
                }
                match change.organizations_on_plan(&id, false).await?.len() {
                    0 => remove(&change, Some(&permit.caller), &plan).await,
                    count => Err(Error::Conflict(format!(
                        "The plan is in use; organizations on it: {count}"
                    ))),
                }
            })
            .await
    }
}

/// Brings a plan's organizations under its present limits.
pub async fn enforce(change: &Change, plan: &Plan) -> Result<()> {
    let is_default = change.settings().default_plan.as_ref() == Some(&plan.id);
    let organizations = change.organizations_on_plan(&plan.id, is_default).await?;
    // A plan may have very many. One with nothing waiting can learn of the change at its next
    // event.
    change.advance_versions(&organizations).await?;
    for organization in change.organizations_with_backlog(&organizations).await? {
        let version = change.revise(organization).await?;
        if !plan.webhooks {
            change
                .give_up(organization, None, ErrorCode::PlanRequired, version)
                .await?;
        }
    }
    Ok(())
}
