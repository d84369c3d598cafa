//! URLs that are subscribed to event types.

mod check;
mod fields;
mod read;
pub mod reports;
pub mod test;
mod url_change;
mod view;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{
    EndpointId, ErrorCode, OrganizationSerial, filter::Filter, routing::TypePattern,
};
use tidings_events::{
    error::{Error, Findings, Result},
    input::{NamedResource, Patch},
    report::{Facts, Report},
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
    clock::Clock,
    directory::plan_of,
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::{self, Vault, keyring},
};
use tidings_store::{EncryptedColumn, Endpoint, EndpointCondition, Json, Plan, Stored, Tx};
use tidings_transport::Transport;
use uuid::Uuid;
use view::Viewer;

use super::access::{Caller, WebhookCreate, WebhookManage, Within};

pub use fields::{EndpointFields, Rotation};
pub use read::{COUNTED, UNCOUNTED};
pub use url_change::HEADER_NEEDED;
pub use view::EndpointView;

const MAX_GRACE_SECONDS: u32 = 7 * 86_400;

pub(super) async fn find(
    tx: &Tx,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<Stored<Endpoint>> {
    tx.endpoint(organization, id)
        .await?
        .ok_or(Error::NotFound("endpoint"))
}

pub fn facts(endpoint: &Stored<Endpoint>) -> Facts {
    let view = EndpointView::masked(
        endpoint.clone(),
        EndpointCondition::default(),
        endpoint.updated_at,
    );
    Facts::new("endpoint", &endpoint.id, view).in_resource(endpoint.resource_id.clone())
}

fn given_or_new(secret: Option<SecretString>) -> SecretString {
    secret.unwrap_or_else(|| vault::new_key("whsec_"))
}

/// As [`find`], if deliveries may be made for it.
pub(super) async fn find_taking(
    change: &Change,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<Stored<Endpoint>> {
    let endpoint = find(change, organization, id).await?;
    check_webhooks(change, organization).await?;
    if !endpoint.active {
        return Err(Error::Conflict(
            r#"The endpoint is inactive. Reactivate it first, with {"active": true}"#.into(),
        ));
    }
    Ok(endpoint)
}

fn with_secret(mut view: EndpointView, secret: &SecretString) -> EndpointView {
    view.secret = Some(secret.expose_secret().into());
    view
}

#[derive(Clone)]
pub struct Endpoints {
    pub long_reads: LongReads,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub vault: Vault,
    pub catalog: CurrentCatalog,
    pub transport: Arc<Transport>,
}

impl Endpoints {
    pub async fn create(
        &self,
        permit: Within<WebhookCreate>,
        mut fields: EndpointFields,
    ) -> Result<EndpointView> {
        let resource = NamedResource::either([
            ("resourceId", fields.resource_id.value().cloned()),
            ("mailboxId", fields.mailbox_id.value().cloned()),
        ])?;
        self.check_fields(&fields, None).await?;
        let (id, secret) = (
            fields.id.take().unwrap_or_else(|| Uuid::now_v7().into()),
            given_or_new(fields.secret.take()),
        );

        self.changes
            .run(permit.organization, async move |change| {
                let organization = permit.organization;
                let revision = change.revise(organization).await?;
                if change.endpoint(organization, &id).await?.is_some() {
                    return Err(Error::Conflict(format!(
                        "An endpoint with the id `{id}` exists"
                    )));
                }
                check_plan(&change, organization).await?;
                if let Some(named) = &resource {
                    let found = change.resource(organization, &named.id).await?;
                    found
                        .filter(|resource| !resource.deleted)
                        .ok_or_else(|| named.unknown())?;
                }
                let format = fields.format_after(None, &change.settings())?;
                let sealed = change.vault().encrypt(
                    &secret,
                    EncryptedColumn::SigningSecret.at(organization, &id),
                );
                let mut endpoint = Endpoint {
                    revision,
                    subscribed_after: last_sequence(&change, organization).await?,
                    resource_id: resource.map(|named| named.id),
                    format: format.as_str().into(),
                    signatures: Json(fields::scheme_names(change.settings().schemes_for(format))),
                    ..Endpoint::new(organization, id, sealed, change.now)
                };
                fields.apply(&mut endpoint, &change.settings(), change.vault())?;
                check_system_types(&permit.caller, &endpoint)?;
                let endpoint = change.create_endpoint(endpoint).await?;
                change.report(
                    organization,
                    Some(permit.caller.author()),
                    Report::saved(None, &facts(&endpoint)),
                );
                Ok(with_secret(
                    Viewer::new(change.vault(), change.clock(), &permit.caller)
                        .view(endpoint, EndpointCondition::default()),
                    &secret,
                ))
            })
            .await
    }

    pub async fn update(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        mut fields: EndpointFields,
        max_waiting: u32,
    ) -> Result<EndpointView> {
        // Checked first, because a name cannot be looked up inside a transaction.
        let (current, condition) = self
            .with_condition(permit.organization, id.clone(), max_waiting)
            .await?;
        let unchanged_url = url_change::take_if_unchanged(&mut fields, &current, &self.vault);
        self.check_fields(&fields, Some(&current)).await?;
        if !permit.caller.visibility().has_system_events() && !fields.url.is_absent() {
            let endpoint = current.serial();
            if self
                .long_reads
                .read(permit.organization, async move |tx| {
                    Ok(tx.has_system_waiting(endpoint).await?)
                })
                .await?
            {
                return Err(Error::Forbidden(
                    "`system.` events are waiting for it, so a new URL needs the scope audit:read"
                        .into(),
                ));
            }
        }
        // Another request may change the URL first. This one's header must still go to the URL that
        // this one names.
        if let Some(url) = unchanged_url {
            fields.url = Patch::Value(url);
        }
        let caller = permit.caller.clone();
        let apply = move |endpoint: &mut Endpoint, change: &Change| {
            url_change::take_if_unchanged(&mut fields, endpoint, change.vault());
            url_change::check_header(&fields, endpoint, &caller, &change.settings())?;
            let has_new_url = !fields.url.is_absent();
            let was_stopped = !endpoint.active || endpoint.paused;
            fields.apply(endpoint, &change.settings(), change.vault())?;
            endpoint.disabled_reason.take_if(|_| endpoint.active);
            // What its receiver did before is no longer held against it.
            if has_new_url || was_stopped && endpoint.active && !endpoint.paused {
                endpoint.generation += 1;
            }
            Ok(())
        };
        let report = |before: &Stored<Endpoint>, after: &Stored<Endpoint>| {
            let is_replaced = after.auth_header_value.is_some()
                && after.auth_header_value != before.auth_header_value;
            let report = Report::saved(Some(&facts(before)), &facts(after))
                .with_hidden_change("authHeader", is_replaced);
            if after.sealed_url == before.sealed_url {
                return report;
            }
            report.with_masked_change("url", &before.masked_url, &after.masked_url)
        };
        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        let endpoint = self.edit(permit, id, apply, report).await?;
        Ok(viewer.view(endpoint, condition))
    }

    pub async fn rotate_secret(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        rotation: Rotation,
        max_waiting: u32,
    ) -> Result<EndpointView> {
        let mut findings = Findings::default();
        check::secret(&mut findings, rotation.secret.as_ref());
        findings.number(
            "graceSeconds",
            rotation.grace_seconds,
            0..=MAX_GRACE_SECONDS,
        );
        findings.finish()?;
        // Before the change, so that no failure after it can lose the new secret.
        let (_, condition) = self
            .with_condition(permit.organization, id.clone(), max_waiting)
            .await?;
        let (secret, grace) = (
            given_or_new(rotation.secret),
            Duration::from_secs(rotation.grace_seconds.unwrap_or(0).into()),
        );
        let new = secret.clone();
        let rotate = move |endpoint: &mut _, change: &Change| {
            keyring::rotate(endpoint, &new, grace, change.vault(), change.now)
        };
        let report = move |before: &_, after: &_| {
            Report::changed("secret_rotated", Some(&facts(before)), &facts(after))
                .with("graceSeconds", grace.as_secs())
        };
        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        let endpoint = self.edit(permit, id, rotate, report).await?;
        Ok(with_secret(viewer.view(endpoint, condition), &secret))
    }

    async fn edit(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        edit: impl FnOnce(&mut Endpoint, &Change) -> Result<()> + Send + 'static,
        report: impl FnOnce(&Stored<Endpoint>, &Stored<Endpoint>) -> Report + Send + 'static,
    ) -> Result<Stored<Endpoint>> {
        self.changes
            .run(permit.organization, async move |change| {
                let revision = change.revise(permit.organization).await?;
                let before = find(&change, permit.organization, &id).await?;
                check_system_types(&permit.caller, &before)?;
                let mut endpoint = before.clone();
                edit(&mut endpoint, &change)?;
                check_system_types(&permit.caller, &endpoint)?;
                if !has_same_subscription(&before, &endpoint) {
                    endpoint.subscribed_after = last_sequence(&change, permit.organization).await?;
                }
                (endpoint.revision, endpoint.updated_at) = (revision, change.now);
                change.update(&endpoint).await?;
                change.report(
                    permit.organization,
                    Some(permit.caller.author()),
                    report(&before, &endpoint),
                );
                if !endpoint.active {
                    change
                        .give_up(
                            permit.organization,
                            Some(endpoint.serial()),
                            ErrorCode::EndpointInactive,
                            revision,
                        )
                        .await?;
                }
                Ok(endpoint)
            })
            .await
    }

    pub async fn delete(&self, permit: Within<WebhookManage>, id: EndpointId) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                change.revise(permit.organization).await?;
                let endpoint = find(&change, permit.organization, &id).await?;
                check_system_types(&permit.caller, &endpoint)?;
                remove(&change, &permit.caller, &endpoint).await
            })
            .await
    }
}

/// A client may keep these lists as sets, and send them back in another order.
fn has_same_subscription(one: &Endpoint, other: &Endpoint) -> bool {
    let no_filter = Filter::default();
    let [one_filter, other_filter] =
        [one, other].map(|it| it.event_filter.as_deref().unwrap_or(&no_filter));
    let has_same_types = BTreeSet::from_iter(one.event_types.iter())
        == BTreeSet::from_iter(other.event_types.iter());
    has_same_types && one_filter.is_equivalent(other_filter)
}

/// The change has locked the stream, so every later event is routed by the settings as the change
/// leaves them.
async fn last_sequence(change: &Change, organization: OrganizationSerial) -> Result<Option<i64>> {
    Ok(change
        .stream(organization)
        .await?
        .map(|stream| stream.sequence))
}

/// Whoever can point such an endpoint somewhere can read those events.
fn check_system_types(caller: &Caller, endpoint: &Endpoint) -> Result<()> {
    if endpoint.event_types.iter().any(TypePattern::is_system)
        && !caller.visibility().has_system_events()
    {
        return Err(Error::Forbidden(
            "An endpoint that subscribes to `system.` types needs the scope audit:read".into(),
        ));
    }
    Ok(())
}

/// Returns the organization's plan, unless that has no webhooks.
pub(super) async fn check_webhooks(
    change: &Change,
    serial: OrganizationSerial,
) -> Result<Option<Stored<Plan>>> {
    let organization = change
        .organization_by_serial(serial)
        .await?
        .ok_or(Error::NotFound("organization"))?;
    match plan_of(
        change,
        &organization,
        change.settings().default_plan.as_ref(),
    )
    .await?
    {
        Some(plan) if !plan.webhooks => Err(Error::PlanRequired),
        plan => Ok(plan),
    }
}

/// The stream is locked, so racing requests count one after the other.
async fn check_plan(change: &Change, serial: OrganizationSerial) -> Result<()> {
    match check_webhooks(change, serial)
        .await?
        .and_then(|plan| plan.max_endpoints)
    {
        Some(limit) if change.endpoint_count(serial).await? >= limit => {
            Err(Error::EndpointLimit(limit))
        }
        _ => Ok(()),
    }
}

pub(super) async fn remove(
    change: &Change,
    author: &Caller,
    endpoint: &Stored<Endpoint>,
) -> Result<()> {
    change.report(
        endpoint.organization,
        Some(author.author()),
        Report::removed("deleted", &facts(endpoint)),
    );
    Ok(change.erase_endpoint(endpoint).await?)
}
