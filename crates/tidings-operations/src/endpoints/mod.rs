//! Endpoints: the URLs and the pulling workers that an organization has subscribed to event types.
//!
//! [`Endpoints`] creates, reads, updates and deletes them. [`reports`] says how they have been
//! doing, and [`test_sends`](crate::test_sends) sends one an example event.
//!
//! An endpoint's *subscription* is its event types together with its filter. Its *backlog* is the
//! deliveries that wait for an attempt.
//!
//! Managing an endpoint does not let a caller read more than it otherwise may. Only one who may see
//! `system.` events can point them at a URL, and a stored authentication header does not follow
//! the URL to another origin (see `url_change`).

mod check;
mod combinations;
mod create;
mod patch;
mod pull_token;
mod read;
pub mod reports;
mod rotate;
mod series;
mod update;
mod url_change;
mod view;

use std::sync::Arc;

use secrecy::SecretString;
use tidings_engine::{EndpointId, OrganizationSerial, routing::TypePattern};
use tidings_events::{
    error::{Error, Result},
    report::{ObjectState, SystemEvent},
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
    clock::Clock,
    directory::plan_of,
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::{self, Vault},
};
use tidings_store::{Endpoint, EndpointCondition, Plan, Scope, Stored, Tx};
use tidings_transport::Transport;

use crate::access::{Caller, WebhookManage, Within};

pub use create::CreateEndpoint;
pub use patch::{EndpointPatch, NewAuthHeader};
pub use read::BacklogCount;
pub use rotate::RotateSecret;
pub use update::{ImmutableFields, RestatedResource, UpdateEndpoint};
pub use url_change::{AUTH_HEADER_REQUIRED, OTHER_ORIGIN};
pub use view::{BatchView, EndpointView, HealthView, RetryView};

/// The operations on an organization's endpoints.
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
    /// Deletes an endpoint with its backlog and its history.
    pub async fn delete(&self, permit: Within<WebhookManage>, id: EndpointId) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                change.revise(permit.organization).await?;
                let endpoint = find(&change, &permit.caller, permit.organization, &id).await?;
                check_may_direct(&permit.caller, &endpoint)?;
                remove(&change, &permit.caller, &endpoint).await
            })
            .await
    }
}

/// Deletes an endpoint as part of a change, and reports that `author` did so.
pub(crate) async fn remove(
    change: &Change,
    author: &Caller,
    endpoint: &Stored<Endpoint>,
) -> Result<()> {
    let report = SystemEvent::removed("deleted", &object_state(endpoint));
    change.report(endpoint.organization, Some(author.author()), report);
    change.delete_endpoint(endpoint).await?;
    if endpoint.is_pull() {
        change.access_revoked(endpoint.organization);
    }
    Ok(())
}

/// Finds an endpoint that the caller reaches.
pub(crate) async fn find(
    tx: &Tx,
    caller: &Caller,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<Stored<Endpoint>> {
    let endpoint = tx.endpoint(organization, id).await?;
    endpoint
        .filter(|endpoint| caller.reaches(endpoint.resource_id.as_ref()))
        .ok_or(Error::NotFound("endpoint"))
}

/// Finds an endpoint whose deliveries the caller may read, or have sent.
pub(crate) async fn find_for_deliveries(
    tx: &Tx,
    caller: &Caller,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<Stored<Endpoint>> {
    let endpoint = find(tx, caller, organization, id).await?;
    check_audit_entries(caller, &endpoint)?;
    Ok(endpoint)
}

/// Whether the caller reaches the endpoint, and may read its deliveries.
pub(crate) fn shows_deliveries(caller: &Caller, endpoint: &Endpoint) -> bool {
    caller.reaches(endpoint.resource_id.as_ref()) && check_audit_entries(caller, endpoint).is_ok()
}

/// Finds an endpoint for which deliveries may be queued: it is active, and its organization's plan
/// has webhooks.
pub(crate) async fn find_deliverable(
    change: &Change,
    caller: &Caller,
    organization: OrganizationSerial,
    id: &EndpointId,
) -> Result<Stored<Endpoint>> {
    let endpoint = find_for_deliveries(change, caller, organization, id).await?;
    require_plan_with_webhooks(change, organization).await?;
    if !endpoint.active {
        return Err(Error::Conflict(
            "The endpoint is inactive. Reactivate it first, by setting `active` to true".into(),
        ));
    }
    Ok(endpoint)
}

/// Describes an endpoint for a `system.` event, with its URL masked.
pub(crate) fn object_state(endpoint: &Stored<Endpoint>) -> ObjectState {
    let view = EndpointView::masked(
        endpoint.clone(),
        EndpointCondition::default(),
        endpoint.updated_at,
    );
    ObjectState::new("endpoint", &endpoint.id, view).in_resource(endpoint.resource_id.clone())
}

/// Whether the endpoint's own settings let attempts be made.
pub(crate) fn is_sending(endpoint: &Endpoint) -> bool {
    endpoint.active && !endpoint.paused
}

fn generate_secret() -> SecretString {
    vault::new_key("whsec_")
}

/// Returns the sequence of the organization's latest event. The change has locked the stream, so
/// every later event is routed by the settings as the change leaves them.
async fn last_sequence(change: &Change, organization: OrganizationSerial) -> Result<Option<i64>> {
    let stream = change.stream(organization).await?;
    Ok(stream.map(|stream| stream.sequence))
}

/// Rejects a caller who may not see `system.` events or audit entries if the endpoint gets any,
/// because whoever can set such an endpoint's URL can read them.
pub(crate) fn check_may_direct(caller: &Caller, endpoint: &Endpoint) -> Result<()> {
    let gets_system_events = endpoint.event_types.iter().any(TypePattern::is_system);
    if gets_system_events && !caller.delivery_visibility().system_events {
        return Err(Error::Forbidden(
            "An endpoint that subscribes to `system.` types needs the scope audit:read".into(),
        ));
    }
    check_audit_entries(caller, endpoint)
}

/// Rejects a caller who may not read the audit log, if the endpoint has or has had its entries.
fn check_audit_entries(caller: &Caller, endpoint: &Endpoint) -> Result<()> {
    let reads_audit_log = caller.has(Scope::AuditRead) && caller.resources().is_none();
    if endpoint.has_had_audit_entries && !reads_audit_log {
        let detail = "An endpoint that has or has had the format `audit` needs the scope audit:read \
                      for the whole organization";
        return Err(Error::Forbidden(detail.into()));
    }
    Ok(())
}

/// Returns the organization's plan, if it has one. Fails if that plan has no webhooks.
pub(crate) async fn require_plan_with_webhooks(
    change: &Change,
    serial: OrganizationSerial,
) -> Result<Option<Stored<Plan>>> {
    let organization = change
        .organization_by_serial(serial)
        .await?
        .ok_or(Error::NotFound("organization"))?;
    let settings = change.settings();
    match plan_of(change, &organization, settings.default_plan.as_ref()).await? {
        Some(plan) if !plan.webhooks => Err(Error::PlanRequired),
        plan => Ok(plan),
    }
}
