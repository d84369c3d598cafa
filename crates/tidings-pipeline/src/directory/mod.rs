//! Each organization's settings in memory, as routing and sending need them.
//!
//! A snapshot never changes, and has the version that the stream's row had. A transaction that
//! reads that row therefore knows whether the snapshot here is current.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock},
    time::Duration,
};

use parking_lot::RwLock;
use tidings_core::envelope;
use tidings_engine::{
    DeliveryId, EndpointSerial, OrganizationId, OrganizationSerial, PlanId, ResourceId,
    RetryPolicy, Time,
    health::RoutineSuccesses,
    routing::{EventType, RoutingTable, Subscriber, TypePattern},
    scheduler::{self, LaneSettings, Rate},
};
use tidings_events::formats;
use tidings_store::{Delivery, Endpoint, Organization, Plan, Result, Stored, Tx};
use tidings_transport::{Failure, Recipient};

use crate::settings::{CurrentSettings, Settings};

pub struct Snapshot {
    pub serial: OrganizationSerial,
    version: i64,
    /// Of the installation's stored settings.
    settings_version: i64,
    pub organization: Arc<envelope::Organization>,
    suspended: bool,
    has_webhooks: bool,
    max_concurrency: Option<usize>,
    rate: Option<Rate>,
    pub endpoints: HashMap<EndpointSerial, Arc<Target>>,
    /// Empty on a plan without webhooks.
    pub routes: RoutingTable<Target>,
}

/// An endpoint. Snapshots share it for as long as it is unchanged.
pub struct Target {
    pub endpoint: Stored<Endpoint>,
    pub policy: RetryPolicy,
    /// Takes the place of its subscriptions, if its format can carry only certain types.
    routed_patterns: Option<Vec<TypePattern>>,
    /// Parsed and decrypted by the first attempt.
    pub recipient: OnceLock<Box<Result<Recipient, Failure>>>,
    /// The log says once that it is unsafe, however many deliveries find it so.
    pub unsafe_warning: Once,
    pub routine: RoutineSuccesses,
}

/// The endpoint's own policy, as far as it has one.
pub fn retry_policy(endpoint: &Endpoint, settings: &Settings) -> Result<RetryPolicy> {
    let format = formats::stored(&endpoint.format)?;
    let (own, seconds) = (endpoint.retry.as_deref(), |seconds: u32| {
        Duration::from_secs(seconds.into())
    });
    let mut policy = match format.retry_policy {
        Some(of_format) => of_format(),
        None => settings.retry.clone(),
    };
    if let Some(delays) = own.and_then(|own| own.delays_seconds.as_ref()) {
        policy.delays = delays.iter().copied().map(seconds).collect();
    }
    policy.timeout = own
        .and_then(|own| own.timeout_seconds)
        .map_or(policy.timeout, seconds);
    Ok(policy)
}

impl Target {
    pub fn new(endpoint: Stored<Endpoint>, settings: &Settings) -> Result<Self> {
        let format = formats::stored(&endpoint.format)?;
        let has_fixed_types = format.fixed_types.is_some();
        Ok(Self {
            policy: retry_policy(&endpoint, settings)?,
            routed_patterns: has_fixed_types.then(|| format.routed_patterns(&endpoint.event_types)),
            endpoint,
            recipient: OnceLock::new(),
            unsafe_warning: Once::new(),
            routine: RoutineSuccesses::default(),
        })
    }

    /// A new one, of an event that was accepted at `created_at`.
    pub fn delivery(&self, sequence: i64, event_type: EventType, created_at: Time) -> Delivery {
        Delivery {
            endpoint: self.endpoint.serial(),
            sequence,
            organization: self.endpoint.organization,
            id: DeliveryId::new(sequence, rand::random()),
            event_type,
            format: self.endpoint.format.clone(),
            created_at,
            attempt_count: 0,
            max_attempts: self.policy.max_attempts(),
            response_code: None,
            error_code: None,
            last_error: None,
        }
    }
}

/// `None` means no limits.
pub async fn plan_of(
    tx: &Tx,
    organization: &Organization,
    default: Option<&PlanId>,
) -> Result<Option<Stored<Plan>>> {
    match organization
        .plan_id
        .as_ref()
        .or(default.filter(|_| organization.id != OrganizationId::operator()))
    {
        Some(id) => tx.plan(id).await,
        None => Ok(None),
    }
}

pub struct Directory {
    settings: CurrentSettings,
    snapshots: RwLock<HashMap<OrganizationSerial, Arc<Snapshot>>>,
}

impl Directory {
    pub fn new(settings: CurrentSettings) -> Self {
        Self {
            settings,
            snapshots: RwLock::default(),
        }
    }

    /// Keeps a snapshot, unless a newer one is known. Its transaction must have committed: the
    /// version of one that is rolled back will be given out again.
    pub fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut snapshots = self.snapshots.write();
        let known = snapshots
            .entry(snapshot.serial)
            .or_insert_with(|| snapshot.clone());
        if known.version < snapshot.version {
            *known = snapshot.clone();
        }
    }

    pub fn forget(&self) {
        self.snapshots.write().clear();
    }

    /// The newest that was seen, which may not be current.
    pub fn known(&self, serial: OrganizationSerial) -> Option<Arc<Snapshot>> {
        self.snapshots.read().get(&serial).cloned()
    }

    pub async fn current(&self, tx: &Tx, serial: OrganizationSerial) -> Result<Arc<Snapshot>> {
        let version = tx
            .stream(serial)
            .await?
            .map_or(i64::MAX, |stream| stream.version);
        self.at(tx, serial, version).await
    }

    pub async fn each_current(
        &self,
        tx: &Tx,
        serials: &[OrganizationSerial],
    ) -> Result<Vec<Arc<Snapshot>>> {
        let mut snapshots = Vec::new();
        for (stream, &serial) in tx.streams(serials).await?.into_iter().zip(serials) {
            snapshots.push(
                self.at(tx, serial, stream.map_or(i64::MAX, |stream| stream.version))
                    .await?,
            );
        }
        Ok(snapshots)
    }

    /// `version` is the one that `tx` sees. Only the endpoints that changed since the known
    /// snapshot are read.
    pub async fn at(
        &self,
        tx: &Tx,
        serial: OrganizationSerial,
        version: i64,
    ) -> Result<Arc<Snapshot>> {
        let known = self.known(serial);
        if let Some(known) = known.as_ref().filter(|known| known.version >= version) {
            return Ok(known.clone());
        }
        let Some(organization) = tx.organization_by_serial(serial).await? else {
            return Ok(Arc::new(Snapshot::deleted(serial)));
        };
        let settings = self.settings.seen_by(tx).await?;
        // An endpoint's retry policy depends on the installation's settings too.
        let known = known.filter(|known| known.settings_version == settings.stored.version);
        let plan = plan_of(tx, &organization, settings.default_plan.as_ref()).await?;

        let mut endpoints = HashMap::new();
        if let Some(known) = &known {
            let remaining = tx.endpoint_serials(serial).await?.into_iter();
            endpoints.extend(
                remaining
                    .filter_map(|serial| Some((serial, known.endpoints.get(&serial)?.clone()))),
            );
        }
        for endpoint in tx
            .endpoints_revised_since(serial, known.map_or(-1, |known| known.version))
            .await?
        {
            endpoints.insert(
                endpoint.serial(),
                Arc::new(Target::new(endpoint, &settings)?),
            );
        }

        let webhooks = plan.as_ref().is_none_or(|plan| plan.webhooks);
        let Organization {
            id,
            name,
            slug,
            suspended,
            ..
        } = organization.record;
        Ok(Arc::new(Snapshot {
            serial,
            version,
            settings_version: settings.stored.version,
            organization: Arc::new(envelope::Organization {
                id: id.to_string(),
                name,
                slug,
            }),
            suspended,
            has_webhooks: webhooks,
            max_concurrency: plan
                .as_ref()
                .and_then(|plan| plan.max_concurrency)
                .map(|limit| limit as usize),
            rate: plan
                .and_then(|plan| plan.deliveries_per_minute)
                .map(Rate::per_minute),
            routes: endpoints
                .values()
                .filter(|target| webhooks && target.endpoint.active)
                .cloned()
                .collect(),
            endpoints,
        }))
    }
}

impl Snapshot {
    /// The endpoint, if deliveries may be made for it.
    pub fn taking(&self, endpoint: EndpointSerial) -> Option<&Target> {
        self.endpoints
            .get(&endpoint)
            .filter(|target| self.has_webhooks && target.endpoint.active)
            .map(Arc::as_ref)
    }

    /// Newer than any other, and with no endpoints.
    fn deleted(serial: OrganizationSerial) -> Self {
        Self {
            serial,
            version: i64::MAX,
            settings_version: 0,
            organization: Arc::new(envelope::Organization {
                id: String::new(),
                name: String::new(),
                slug: String::new(),
            }),
            suspended: false,
            has_webhooks: false,
            max_concurrency: None,
            rate: None,
            endpoints: HashMap::new(),
            routes: std::iter::empty().collect(),
        }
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
            is_paused: endpoint.paused || self.suspended,
            is_ordered: endpoint.ordered,
        })
    }
}

impl Subscriber for Target {
    fn resource(&self) -> Option<&ResourceId> {
        self.endpoint.resource_id.as_ref()
    }

    fn patterns(&self) -> &[TypePattern] {
        self.routed_patterns
            .as_ref()
            .unwrap_or(&self.endpoint.event_types)
    }
}
