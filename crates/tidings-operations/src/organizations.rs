//! The operator's customers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_engine::{ErrorCode, OrganizationId, OrganizationSerial, PlanId, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    input::{Patch, ReadOnly},
    report::{Facts, Report},
};
use tidings_pipeline::{
    audit_chain::Ends,
    change::{Change, Changes},
    directory::plan_of,
    settings::CurrentSettings,
};
use tidings_store::{Organization, Page, PageRequest, Store, Stored, Tx};
use utoipa::ToSchema;

use super::{
    MAX_NAME, Put,
    access::{Belonging, Operator, OperatorManage, Within},
};
use crate::outbox::OutboxGuard;

const ABSENT: Error = Error::NotFound("organization");

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OrganizationFields {
    /// The id by default.
    #[serde(default)]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    name: Patch<String>,
    /// The id by default.
    #[serde(default)]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    slug: Patch<String>,
    /// With none, the server's default plan applies; with none of those either, there are no limits.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    plan_id: Patch<PlanId>,
    /// Holds all sending until it is lifted.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    suspended: Patch<bool>,
    #[serde(rename = "id")]
    #[schema(value_type = Option<String>, read_only)]
    _id: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(value_type = Option<String>, read_only)]
    _created_at: ReadOnly,
    #[serde(rename = "updatedAt")]
    #[schema(value_type = Option<String>, read_only)]
    _updated_at: ReadOnly,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Organization)]
pub struct OrganizationView {
    #[schema(value_type = String)]
    pub id: OrganizationId,
    pub name: String,
    pub slug: String,
    #[schema(value_type = Option<String>)]
    pub plan_id: Option<PlanId>,
    pub suspended: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Time,
}

fn view(stored: Stored<Organization>) -> OrganizationView {
    let Organization {
        id,
        name,
        slug,
        plan_id,
        suspended,
        created_at,
        updated_at,
    } = stored.record;
    OrganizationView {
        id,
        name,
        slug,
        plan_id,
        suspended,
        created_at,
        updated_at,
    }
}

fn facts(stored: &Stored<Organization>) -> Facts {
    Facts::new("organization", &stored.id, view(stored.clone()))
}

/// The organization, created with its defaults if it is new.
pub async fn ensure(change: &Change, id: OrganizationId) -> Result<Put<Stored<Organization>>> {
    if let Some(value) = change.organization(&id).await? {
        return Ok(Put {
            created: false,
            value,
        });
    }
    let (name, slug, now) = (id.to_string(), id.to_string(), change.now);
    let new = Organization {
        id,
        name,
        slug,
        plan_id: None,
        suspended: false,
        created_at: now,
        updated_at: now,
    };
    let value = change.create_organization(new).await?;
    Ends::begin(change.vault(), change, value.serial()).await?;
    Ok(Put {
        created: true,
        value,
    })
}

#[derive(Clone)]
pub struct Organizations {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub settings: CurrentSettings,
    pub outbox: OutboxGuard,
}

impl Organizations {
    pub async fn put(
        &self,
        permit: Operator<OperatorManage>,
        id: OrganizationId,
        fields: OrganizationFields,
    ) -> Result<Put<OrganizationView>> {
        let mut findings = Findings::default();
        findings.require(
            id != OrganizationId::operator(),
            "id",
            "`operator` is built in, and cannot be changed",
        );
        findings.text("name", fields.name.value(), 1..=MAX_NAME);
        findings.text("slug", fields.slug.value(), 1..=MAX_NAME);
        findings.finish()?;

        self.outbox.refuse_predecessors_rows(&id).await?;
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                if let Some(plan) = fields.plan_id.value()
                    && change.plan(plan).await?.is_none()
                {
                    return Err(Error::invalid(
                        "planId",
                        format!("`{plan}` does not exist; create it with PUT /api/plans/{plan}"),
                    ));
                }
                let Put {
                    created,
                    value: mut stored,
                } = ensure(&change, id.clone()).await?;
                let (version, before) = (
                    change.revise(stored.serial()).await?,
                    (!created).then(|| facts(&stored)),
                );
                fields.name.apply_or(&mut stored.name, id.to_string());
                fields.slug.apply_or(&mut stored.slug, id.to_string());
                fields.plan_id.apply(&mut stored.plan_id);
                fields.suspended.apply_or(&mut stored.suspended, false);
                stored.updated_at = change.now;
                change.update(&stored).await?;
                for told in [OrganizationSerial::OPERATOR]
                    .into_iter()
                    .chain((!created).then(|| stored.serial()))
                {
                    change.report(
                        told,
                        Some(permit.caller.author()),
                        Report::saved(before.as_ref(), &facts(&stored)),
                    );
                }

                if plan_of(&change, &stored, change.settings().default_plan.as_ref())
                    .await?
                    .is_some_and(|plan| !plan.webhooks)
                {
                    change
                        .give_up(stored.serial(), None, ErrorCode::PlanRequired, version)
                        .await?;
                }
                Ok(Put {
                    created,
                    value: view(stored),
                })
            })
            .await
    }

    pub async fn get(
        &self,
        _: Operator<OperatorManage>,
        id: OrganizationId,
    ) -> Result<OrganizationView> {
        self.store
            .read(async move |tx| tx.organization(&id).await)
            .await?
            .map(view)
            .ok_or(ABSENT)
    }

    pub async fn standing(&self, permit: Within<Belonging>) -> Result<Standing> {
        let config = self.settings.get();
        let read = async move |tx: Tx| {
            let stored = tx
                .organization_by_serial(permit.organization)
                .await?
                .ok_or(ABSENT)?;
            let has_webhooks = plan_of(&tx, &stored, config.default_plan.as_ref())
                .await?
                .is_none_or(|plan| plan.webhooks);
            let Organization {
                id,
                name,
                suspended,
                ..
            } = stored.record;
            Ok(Standing {
                id,
                name,
                suspended,
                has_webhooks,
            })
        };
        self.store.read(read).await
    }

    /// With `part`, those whose id or name has it.
    pub async fn list(
        &self,
        _: Operator<OperatorManage>,
        part: Option<String>,
        page: PageRequest,
    ) -> Result<Page<OrganizationView>> {
        let mut findings = Findings::default();
        findings.text("q", part.as_ref(), 1..=MAX_NAME);
        findings.finish()?;
        Ok(self
            .store
            .read(async move |tx| tx.organizations(part.as_deref(), page).await)
            .await?
            .map(view))
    }

    pub async fn delete(&self, permit: Operator<OperatorManage>, id: OrganizationId) -> Result<()> {
        if id == OrganizationId::operator() {
            return Err(Error::Conflict(
                "`operator` is built in, and cannot be deleted".into(),
            ));
        }
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                let stored = change.organization(&id).await?.ok_or(ABSENT)?;
                change.revise(stored.serial()).await?;
                change.access_revoked();
                change.report(
                    OrganizationSerial::OPERATOR,
                    Some(permit.caller.author()),
                    Report::removed("deleted", &facts(&stored)),
                );
                Ok(change.erase_organization(&stored).await?)
            })
            .await
    }
}

/// An organization, as those in it see it.
pub struct Standing {
    pub id: OrganizationId,
    pub name: String,
    pub suspended: bool,
    pub has_webhooks: bool,
}
