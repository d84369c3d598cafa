//! One version of an organization's settings, and how it is read from the store.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tidings_core::envelope;
use tidings_engine::{
    EndpointSerial, OrganizationId, OrganizationSerial, PlanId,
    routing::RoutingTable,
    scheduler::{self, LaneSettings, Rate},
};
use tidings_store::{Organization, Plan, Result, Stored, Stream, Tx, join_queries};

use super::target::Target;
use crate::settings::{CurrentSettings, Settings};

/// The version of a deleted organization's settings, which is newer than any other.
const DELETED_VERSION: i64 = i64::MAX;
/// A version that is older than any real one, so that every endpoint has been revised since.
const BEFORE_FIRST_VERSION: i64 = -1;

type Targets = HashMap<EndpointSerial, Arc<Target>>;

/// An organization's settings as they were at one version. It never changes.
pub struct Snapshot {
    pub serial: OrganizationSerial,
    pub(super) version: i64,
    /// The version of the installation's stored settings, with which the targets were worked out.
    installation_version: i64,
    /// The organization as an event's envelope shows it.
    pub organization: Arc<envelope::Organization>,
    pub(crate) is_suspended: bool,
    /// Whether the plan allows webhooks.
    pub has_webhooks: bool,
    /// The plan's limit on attempts in flight.
    max_concurrency: Option<usize>,
    /// The plan's limit on the rate of deliveries.
    pub(crate) deliveries_per_minute: Option<u32>,
    /// The plan's retention.
    pub retention_days: Option<u32>,
    pub endpoints: Targets,
    /// The active endpoints by what they subscribe to. It is empty on a plan without webhooks.
    pub(crate) routes: RoutingTable<Target>,
    /// Whether any of the `routes` has a filter.
    pub(crate) has_filters: bool,
    /// Whether any of the `routes` is a pull endpoint.
    pub(crate) has_pull_endpoints: bool,
}

/// Names a snapshot that is to be read.
pub(super) struct SnapshotRequest {
    pub organization: OrganizationSerial,
    /// The version of its settings that the transaction sees.
    pub version: i64,
    /// An earlier snapshot. Only the endpoints that have changed since then are read.
    pub previous: Option<Arc<Snapshot>>,
}

impl Snapshot {
    /// Reads the settings of several organizations, with as many statements as one would take.
    pub(super) async fn read_each(
        tx: &Tx,
        settings: &CurrentSettings,
        mut requests: Vec<SnapshotRequest>,
    ) -> Result<Vec<Self>> {
        let serials: Vec<_> = requests
            .iter()
            .map(|request| request.organization)
            .collect();
        let (organizations, settings) =
            join_queries(tx.organizations_by_serial(&serials), settings.seen_by(tx)).await?;

        // An endpoint's retry policy depends on the installation's settings too, so no target can
        // be reused once those have changed.
        for request in &mut requests {
            request
                .previous
                .take_if(|previous| previous.installation_version != settings.stored.version);
        }

        let default_plan = settings.default_plan.as_ref();
        let plan_ids: HashSet<_> = organizations
            .iter()
            .flatten()
            .filter_map(|organization| plan_id_of(organization, default_plan))
            .collect();
        let (plans, targets) = join_queries(
            tx.plans_by_id(plan_ids),
            read_targets(tx, &settings, &requests),
        )
        .await?;

        let mut snapshots = Vec::new();
        for ((request, organization), endpoints) in requests.iter().zip(organizations).zip(targets)
        {
            let Some(organization) = organization else {
                snapshots.push(Self::deleted(request.organization));
                continue;
            };
            let plan_id = plan_id_of(&organization, default_plan);
            let plan = plans
                .iter()
                .flatten()
                .find(|plan| Some(&plan.id) == plan_id);
            snapshots.push(Self::new(
                organization,
                request.version,
                &settings,
                plan,
                endpoints,
            ));
        }
        Ok(snapshots)
    }

    fn new(
        organization: Stored<Organization>,
        version: i64,
        settings: &Settings,
        plan: Option<&Stored<Plan>>,
        endpoints: Targets,
    ) -> Self {
        let has_webhooks = plan.is_none_or(|plan| plan.webhooks);
        let max_concurrency = plan.and_then(|plan| plan.max_concurrency);
        let deliveries_per_minute = plan.and_then(|plan| plan.deliveries_per_minute);

        let routes: RoutingTable<Target> = endpoints
            .values()
            .filter(|target| has_webhooks && target.endpoint.active)
            .cloned()
            .collect();
        let has_filters = routes.endpoints().any(|target| target.filter().is_some());

        let has_pull_endpoints = routes.endpoints().any(|target| target.endpoint.is_pull());

        let serial = organization.serial();
        let organization = organization.record;
        Self {
            serial,
            version,
            installation_version: settings.stored.version,
            organization: Arc::new(envelope::Organization {
                id: organization.id.to_string(),
                name: organization.name,
                slug: organization.slug,
            }),
            is_suspended: organization.suspended,
            has_webhooks,
            max_concurrency: max_concurrency.map(|limit| limit as usize),
            deliveries_per_minute,
            retention_days: plan.and_then(|plan| plan.retention_days),
            endpoints,
            routes,
            has_filters,
            has_pull_endpoints,
        }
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
            deliveries_per_minute: None,
            retention_days: None,
            endpoints: HashMap::new(),
            routes: std::iter::empty().collect(),
            has_filters: false,
            has_pull_endpoints: false,
        }
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.version == DELETED_VERSION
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
        self.deliveries_per_minute.map(Rate::per_minute)
    }

    fn max_concurrency(&self) -> Option<usize> {
        self.max_concurrency
    }

    fn lane(&self, endpoint: EndpointSerial) -> Option<LaneSettings> {
        let endpoint = &self.endpoints.get(&endpoint)?.endpoint;
        if endpoint.is_pull() {
            return None;
        }
        Some(LaneSettings {
            epoch: endpoint.epoch,
            generation: endpoint.generation,
            max_concurrency: endpoint.max_concurrency as usize,
            rate: endpoint.rate_limit.map(Rate::per_second),
            is_paused: endpoint.paused || self.is_suspended,
            is_ordered: endpoint.ordered,
            order_by: endpoint.order_by,
            batching: endpoint.batching.as_deref().copied(),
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
    match plan_id_of(organization, default) {
        Some(id) => tx.plan(id).await,
        None => Ok(None),
    }
}

fn plan_id_of<'a>(
    organization: &'a Organization,
    default: Option<&'a PlanId>,
) -> Option<&'a PlanId> {
    let is_operator = organization.id == OrganizationId::operator();
    organization
        .plan_id
        .as_ref()
        .or(default.filter(|_| !is_operator))
}

/// Returns a target for each endpoint of each organization. Those that are unchanged are shared with
/// the previous snapshot.
async fn read_targets(
    tx: &Tx,
    settings: &Settings,
    requests: &[SnapshotRequest],
) -> Result<Vec<Targets>> {
    let mut known_versions = Vec::new();
    let mut with_previous = Vec::new();
    for SnapshotRequest {
        organization,
        previous,
        ..
    } in requests
    {
        let known_version = previous
            .as_ref()
            .map_or(BEFORE_FIRST_VERSION, |previous| previous.version);
        known_versions.push((*organization, known_version));
        if previous.is_some() {
            with_previous.push(*organization);
        }
    }
    let (revised, existing) = join_queries(
        tx.endpoints_revised_since(&known_versions),
        tx.endpoint_serials_of_each(&with_previous),
    )
    .await?;

    let mut existing = existing.into_iter();
    let mut all_targets = Vec::new();
    for (request, revised) in requests.iter().zip(revised) {
        let mut targets = Targets::new();
        if let Some(previous) = &request.previous {
            for serial in existing.next().unwrap_or_default() {
                if let Some(target) = previous.endpoints.get(&serial) {
                    targets.insert(serial, target.clone());
                }
            }
        }
        for endpoint in revised {
            let serial = endpoint.serial();
            targets.insert(serial, Arc::new(Target::new(endpoint, settings)?));
        }
        all_targets.push(targets);
    }
    Ok(all_targets)
}
