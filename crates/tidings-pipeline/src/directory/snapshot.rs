//! One version of an organization's settings, and how it is read from the store.

use std::{collections::HashMap, sync::Arc};

use tidings_core::envelope;
use tidings_engine::{
    EndpointSerial, OrganizationId, OrganizationSerial, PlanId,
    routing::RoutingTable,
    scheduler::{self, LaneSettings, Rate},
};
use tidings_store::{Organization, Plan, Result, Stored, Stream, Tx};

use super::target::Target;
use crate::settings::{CurrentSettings, Settings};

/// The version of a deleted organization's settings, which is newer than any other.
const DELETED_VERSION: i64 = i64::MAX;
/// A version that is older than any real one, so that every endpoint has been revised since.
const BEFORE_FIRST_VERSION: i64 = -1;

/// An organization's settings as they were at one version. It never changes.
pub struct Snapshot {
    pub serial: OrganizationSerial,
    pub(super) version: i64,
    /// The version of the installation's stored settings, with which the targets were worked out.
    installation_version: i64,
    /// The organization as an event's envelope shows it.
    pub organization: Arc<envelope::Organization>,
    is_suspended: bool,
    /// Whether the plan allows webhooks.
    has_webhooks: bool,
    /// The plan's limit on attempts in flight.
    max_concurrency: Option<usize>,
    /// The plan's limit on the rate of deliveries.
    rate: Option<Rate>,
    pub endpoints: HashMap<EndpointSerial, Arc<Target>>,
    /// The active endpoints by what they subscribe to. It is empty on a plan without webhooks.
    pub(crate) routes: RoutingTable<Target>,
}

impl Snapshot {
    /// Reads an organization's settings, which `tx` sees at `version`. Only the endpoints that have
    /// changed since the `previous` snapshot are read.
    pub(super) async fn read(
        tx: &Tx,
        settings: &CurrentSettings,
        serial: OrganizationSerial,
        version: i64,
        previous: Option<Arc<Self>>,
    ) -> Result<Self> {
        let Some(organization) = tx.organization_by_serial(serial).await? else {
            return Ok(Self::deleted(serial));
        };
        let settings = settings.seen_by(tx).await?;
        let installation_version = settings.stored.version;
        // An endpoint's retry policy depends on the installation's settings too, so no target can
        // be reused once those have changed.
        let previous =
            previous.filter(|previous| previous.installation_version == installation_version);

        let plan = plan_of(tx, &organization, settings.default_plan.as_ref()).await?;
        let plan = plan.as_ref();
        let has_webhooks = plan.is_none_or(|plan| plan.webhooks);
        let max_concurrency = plan.and_then(|plan| plan.max_concurrency);
        let deliveries_per_minute = plan.and_then(|plan| plan.deliveries_per_minute);

        let endpoints = read_targets(tx, &settings, serial, previous).await?;
        let routes = endpoints
            .values()
            .filter(|target| has_webhooks && target.endpoint.active)
            .cloned()
            .collect();

        let organization = organization.record;
        Ok(Self {
            serial,
            version,
            installation_version,
            organization: Arc::new(envelope::Organization {
                id: organization.id.to_string(),
                name: organization.name,
                slug: organization.slug,
            }),
            is_suspended: organization.suspended,
            has_webhooks,
            max_concurrency: max_concurrency.map(|limit| limit as usize),
            rate: deliveries_per_minute.map(Rate::per_minute),
            endpoints,
            routes,
        })
    }

    /// The snapshot of a deleted organization, which has no endpoints.
    fn deleted(serial: OrganizationSerial) -> Self {
        Self {
            serial,
            version: DELETED_VERSION,
            installation_version: 0,
            organization: Arc::new(envelope::Organization {
                id: String::new(),
                name: String::new(),
                slug: String::new(),
            }),
            is_suspended: false,
            has_webhooks: false,
            max_concurrency: None,
            rate: None,
            endpoints: HashMap::new(),
            routes: std::iter::empty().collect(),
        }
    }

    /// Returns the endpoint's target, if new deliveries may be made for it.
    pub(crate) fn active_target(&self, endpoint: EndpointSerial) -> Option<&Target> {
        let target: &Target = self.endpoints.get(&endpoint)?;
        let takes_deliveries = self.has_webhooks && target.endpoint.active;
        takes_deliveries.then_some(target)
    }
}

impl scheduler::Settings for Snapshot {
    fn organization(&self) -> OrganizationSerial {
        self.serial
    }

    fn version(&self) -> i64 {
        self.version
    }

    fn rate(&self) -> Option<Rate> {
        self.rate
    }

    fn max_concurrency(&self) -> Option<usize> {
        self.max_concurrency
    }

    fn lane(&self, endpoint: EndpointSerial) -> Option<LaneSettings> {
        let endpoint = &self.endpoints.get(&endpoint)?.endpoint;
        Some(LaneSettings {
            epoch: endpoint.epoch,
            generation: endpoint.generation,
            max_concurrency: endpoint.max_concurrency as usize,
            rate: endpoint.rate_limit.map(Rate::per_second),
            is_paused: endpoint.paused || self.is_suspended,
            is_ordered: endpoint.ordered,
        })
    }
}

/// The version of an organization's settings, as its stream's row gives it. An organization with no
/// stream has been deleted.
pub(crate) fn version_of(stream: Option<Stream>) -> i64 {
    stream.map_or(DELETED_VERSION, |stream| stream.version)
}

/// Returns the plan that applies to an organization: its own, or else the `default`, which the
/// operator's organization does not get. `None` means that it has no limits.
pub async fn plan_of(
    tx: &Tx,
    organization: &Organization,
    default: Option<&PlanId>,
) -> Result<Option<Stored<Plan>>> {
    let is_operator = organization.id == OrganizationId::operator();
    match (&organization.plan_id, default) {
        (Some(id), _) => tx.plan(id).await,
        (None, Some(id)) if !is_operator => tx.plan(id).await,
        (None, _) => Ok(None),
    }
}

/// Returns a target for each of the organization's endpoints. Those that are unchanged are shared
/// with the `previous` snapshot.
async fn read_targets(
    tx: &Tx,
    settings: &Settings,
    organization: OrganizationSerial,
    previous: Option<Arc<Snapshot>>,
) -> Result<HashMap<EndpointSerial, Arc<Target>>> {
    let mut targets = HashMap::new();
    if let Some(previous) = &previous {
        for serial in tx.endpoint_serials(organization).await? {
            if let Some(target) = previous.endpoints.get(&serial) {
                targets.insert(serial, target.clone());
            }
        }
    }

    let known_version = previous.map_or(BEFORE_FIRST_VERSION, |previous| previous.version);
    for endpoint in tx
        .endpoints_revised_since(organization, known_version)
        .await?
    {
        let serial = endpoint.serial();
        let target = Target::new(endpoint, settings)?;
        targets.insert(serial, Arc::new(target));
    }
    Ok(targets)
}
