//! Endpoints, to which an organization's events are delivered: URLs, or workers that pull.
//!
//! An endpoint has two counters by which one small write makes many rows obsolete:
//!
//! - Its *epoch* advances when its backlog is given up. A waiting delivery of an earlier epoch is
//!   no longer sent.
//! - Its *generation* advances when its receiver gets a fresh start. Health that was recorded in an
//!   earlier generation no longer counts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_engine::{
    EndpointId, EndpointSerial, EndpointType, OrganizationSerial, ResourceId, Time,
    batch::Batching, filter::Filter, health::DisabledReason, key_order::OrderBy,
    routing::TypePattern, vocabulary,
};

use crate::{
    Encrypted, Json, Page, PageRequest, ResourceScope, Result, Stored, Tx,
    sql::{params, record, single_param_sets},
};

const SELECT_SERIALS: &str = "SELECT serial FROM endpoints WHERE organization = ?1 ORDER BY serial";

record! {
    pub struct Endpoint in "endpoints" {
        pub organization: OrganizationSerial,
        pub id: EndpointId,
        /// The version of the organization's settings in which this endpoint last changed. Any code
        /// that changes the endpoint must set this.
        pub revision: i64,
        /// The endpoint's current epoch, which [`Tx::cut_off`] advances.
        pub epoch: i64,
        /// The endpoint's current generation. Advancing it makes the receiver's earlier failures
        /// stop counting against it.
        pub generation: i64,
        pub resource_id: Option<ResourceId>,
        pub endpoint_type: EndpointType,
        /// The URL with its secret parts masked, which events and every reader may show. It is
        /// empty for a pull endpoint.
        pub masked_url: String,
        /// The whole URL. It is `None` for a pull endpoint, and in a row of format version 3 until
        /// the server's next start has encrypted it.
        pub sealed_url: Option<Encrypted>,
        pub event_types: Json<Vec<TypePattern>>,
        pub description: Option<String>,
        pub active: bool,
        pub disabled_reason: Option<DisabledReason>,
        pub paused: bool,
        pub ordered: bool,
        pub order_by: Option<OrderBy>,
        pub batching: Option<Json<Batching>>,
        /// Whether the end of an outage sends what that has kept back.
        pub replay_on_recovery: bool,
        pub event_filter: Option<Json<Filter>>,
        /// The name of the format in which deliveries are sent. The formats are described in
        /// `tidings-events`.
        pub format: Arc<str>,
        /// The names of the schemes by which deliveries are signed. The schemes are described in
        /// `tidings-transport`.
        pub signatures: Json<Vec<String>>,
        pub retry: Option<Json<Retry>>,
        pub max_concurrency: u32,
        /// The maximum number of attempts a second.
        pub rate_limit: Option<u32>,
        pub secret: Encrypted,
        /// With `public_key`, the Ed25519 key pair. It is `None` until the pair is first asked for.
        pub private_key: Option<Encrypted>,
        pub public_key: Option<String>,
        /// The signing keys that were rotated out with a grace period.
        pub retired_keys: Option<Encrypted>,
        pub auth_header_name: Option<String>,
        pub auth_header_value: Option<Encrypted>,
        pub created_at: Time,
        pub updated_at: Time,
        /// The stream's sequence when the endpoint was created, or when its `event_types` or its
        /// filter last changed. `None` if that was before format version 4.
        pub subscribed_after: Option<i64>,
        /// The stream's sequence when the endpoint was last reactivated, if it has been.
        pub reactivated_after: Option<i64>,
        /// Whether the endpoint has ever had a format that carries audit entries. Its history and its
        /// backlog keep those after the format has changed.
        pub has_had_audit_entries: bool,
    }
}

impl Endpoint {
    /// Returns the `max_concurrency` of an endpoint that has not been given one.
    pub fn default_concurrency(endpoint_type: EndpointType) -> u32 {
        match endpoint_type {
            EndpointType::Webhook => 64,
            EndpointType::Pull => 1024,
        }
    }

    pub fn is_pull(&self) -> bool {
        self.endpoint_type == EndpointType::Pull
    }

    /// Returns the masked URL, unless this is a pull endpoint.
    pub fn url(&self) -> Option<&str> {
        (!self.is_pull()).then_some(&self.masked_url)
    }

    /// What a page or a message calls the endpoint: its masked URL, or else its id.
    pub fn name(&self) -> String {
        self.url()
            .map_or_else(|| pull_endpoint_name(&self.id), String::from)
    }

    /// Whether its deliveries wait for each other, be it all of them or those of one key.
    pub fn has_order(&self) -> bool {
        self.ordered || self.order_by.is_some()
    }

    /// Creates an active endpoint that has no URL and no subscriptions yet.
    pub fn new(
        organization: OrganizationSerial,
        id: EndpointId,
        endpoint_type: EndpointType,
        secret: Encrypted,
        now: Time,
    ) -> Self {
        Self {
            organization,
            id,
            revision: 0,
            epoch: 0,
            generation: 0,
            resource_id: None,
            endpoint_type,
            masked_url: String::new(),
            sealed_url: None,
            event_types: Json(Vec::new()),
            description: None,
            active: true,
            disabled_reason: None,
            paused: false,
            ordered: false,
            order_by: None,
            batching: None,
            replay_on_recovery: false,
            event_filter: None,
            format: "standard".into(),
            signatures: Json(Vec::new()),
            retry: None,
            max_concurrency: Self::default_concurrency(endpoint_type),
            rate_limit: None,
            secret,
            private_key: None,
            public_key: None,
            retired_keys: None,
            auth_header_name: None,
            auth_header_value: None,
            created_at: now,
            updated_at: now,
            subscribed_after: None,
            reactivated_after: None,
            has_had_audit_entries: false,
        }
    }
}

/// What a page or a message calls a pull endpoint, where it would show another's URL.
pub fn pull_endpoint_name(id: &EndpointId) -> String {
    format!("Pull endpoint {id}")
}

/// An endpoint's own retry policy. A field that is `None` follows the server's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    pub delays_seconds: Option<Vec<u32>>,
    pub timeout_seconds: Option<u32>,
}

vocabulary! {
    /// Which endpoints [`Tx::all_endpoints`] lists.
    pub enum Selection {
        All = "all",
        /// Endpoints whose last attempt failed, or that Tidings deactivated.
        Failing = "failing",
        NotFailing = "not-failing",
    }
}

impl Stored<Endpoint> {
    pub fn serial(&self) -> EndpointSerial {
        EndpointSerial(self.serial)
    }
}

impl Tx {
    /// Creates an endpoint, with the row that records its health.
    pub async fn create_endpoint(&self, endpoint: Endpoint) -> Result<Stored<Endpoint>> {
        let stored = self.insert(endpoint).await?;
        let sql = "INSERT INTO health (endpoint) VALUES (?1)";
        self.execute(sql, params![stored.serial]).await?;
        Ok(stored)
    }

    pub async fn endpoint_by_serial(
        &self,
        serial: EndpointSerial,
    ) -> Result<Option<Stored<Endpoint>>> {
        self.find("serial = ?1", params![serial]).await
    }

    /// Lists the selected endpoints of all organizations.
    pub async fn all_endpoints(
        &self,
        selection: Selection,
        page: PageRequest,
    ) -> Result<Page<Stored<Endpoint>>> {
        let is_failing = "(disabled_reason IS NOT NULL \
                           OR (SELECT failing_since FROM health
                               WHERE endpoint = serial AND generation = endpoints.generation) \
                           IS NOT NULL)";
        let condition = match selection {
            Selection::All => "TRUE",
            Selection::Failing => is_failing,
            Selection::NotFailing => &format!("NOT {is_failing}"),
        };
        self.find_page(condition, &[], page).await
    }

    pub async fn endpoint(
        &self,
        organization: OrganizationSerial,
        id: &EndpointId,
    ) -> Result<Option<Stored<Endpoint>>> {
        self.find("organization = ?1 AND id = ?2", params![organization, id])
            .await
    }

    /// Lists an organization's endpoints, or only those of the resources in `scope`.
    pub async fn endpoints(
        &self,
        organization: OrganizationSerial,
        scope: Option<&Arc<ResourceScope>>,
        page: PageRequest,
    ) -> Result<Page<Stored<Endpoint>>> {
        let condition = format!(
            "organization = ?1 AND {}",
            self.scope_contains_sql("?2", "resource_id")
        );
        self.find_page(&condition, params![organization, scope], page)
            .await
    }

    /// Returns the serials of an organization's endpoints, oldest first.
    pub async fn endpoint_serials(
        &self,
        organization: OrganizationSerial,
    ) -> Result<Vec<EndpointSerial>> {
        self.query_all(SELECT_SERIALS, params![organization]).await
    }

    /// Like [`Tx::endpoint_serials`], for each of several organizations.
    pub async fn endpoint_serials_of_each(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Vec<EndpointSerial>>> {
        self.query_all_each(SELECT_SERIALS, single_param_sets(organizations))
            .await
    }

    /// Returns each organization's endpoints that have changed since a version of its settings.
    pub async fn endpoints_revised_since(
        &self,
        versions: &[(OrganizationSerial, i64)],
    ) -> Result<Vec<Vec<Stored<Endpoint>>>> {
        let condition = "organization = ?1 AND revision > ?2 ORDER BY serial";
        let sets = versions
            .iter()
            .map(|(organization, version)| params![*organization, *version].to_vec())
            .collect();
        self.find_all_each(condition, sets).await
    }

    pub async fn endpoints_of_resource(
        &self,
        organization: OrganizationSerial,
        resource: &ResourceId,
    ) -> Result<Vec<Stored<Endpoint>>> {
        let condition = "organization = ?1 AND resource_id = ?2";
        self.find_all(condition, params![organization, resource])
            .await
    }

    pub async fn endpoint_count(&self, organization: OrganizationSerial) -> Result<u32> {
        let sql = "SELECT COUNT(*) FROM endpoints WHERE organization = ?1";
        let count = self.query_optional(sql, params![organization]).await?;
        Ok(count.unwrap_or(0))
    }

    /// Deletes an endpoint. Its deliveries become unreachable at once, and [`Tx::sweep_deletion`]
    /// removes them later.
    pub async fn delete_endpoint(&self, endpoint: &Stored<Endpoint>) -> Result<()> {
        let sql = "INSERT INTO deletions (organization, endpoint) VALUES (?1, ?2)";
        self.execute(sql, params![endpoint.organization, endpoint.serial])
            .await?;
        self.delete(endpoint).await
    }
}
