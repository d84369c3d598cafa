use serde::{Deserialize, Serialize};
use tidings_engine::{
    EndpointId, EndpointSerial, Format, OrganizationSerial, ResourceId, Signature, Time,
    filter::Filter, health::DisabledReason, routing::TypePattern, vocabulary,
};

use crate::{
    Json, Page, PageRequest, Result, Sealed, Stored, Tx,
    sql::{params, record},
};

record! {
    pub struct Endpoint in "endpoints" {
        pub organization: OrganizationSerial,
        pub id: EndpointId,
        /// The version of the organization's settings that last changed it. Whoever changes it sets
        /// this.
        pub revision: i64,
        /// Advanced by [`Tx::cut_off`].
        pub epoch: i64,
        /// Advances when its receiver gets a fresh start, which ends what its health held against
        /// it.
        pub generation: i64,
        pub resource_id: Option<ResourceId>,
        /// The URL with its secret parts masked, which events and every reader may show.
        pub masked_url: String,
        /// The whole URL. It is `None` only in a row of format version 3, until the next start has
        /// encrypted it.
        pub sealed_url: Option<Sealed>,
        pub event_types: Json<Vec<TypePattern>>,
        pub description: Option<String>,
        pub active: bool,
        pub disabled_reason: Option<DisabledReason>,
        pub paused: bool,
        pub ordered: bool,
        pub event_filter: Option<Json<Filter>>,
        pub format: Format,
        pub signatures: Json<Vec<Signature>>,
        pub retry: Option<Json<Retry>>,
        pub max_concurrency: u32,
        /// Attempts a second.
        pub rate_limit: Option<u32>,
        pub secret: Sealed,
        /// The Ed25519 pair, from when it is first asked for.
        pub private_key: Option<Sealed>,
        pub public_key: Option<String>,
        /// Those that were rotated out with a grace period.
        pub retired_keys: Option<Sealed>,
        pub auth_header_name: Option<String>,
        pub auth_header_value: Option<Sealed>,
        pub created_at: Time,
        pub updated_at: Time,
        /// The stream's sequence when it was created, or when its `event_types` or its filter last
        /// changed. `None` if that was before format version 4.
        pub subscribed_after: Option<i64>,
    }
}

impl Endpoint {
    /// Active, with no URL and no subscriptions yet.
    pub fn new(
        organization: OrganizationSerial,
        id: EndpointId,
        secret: Sealed,
        now: Time,
    ) -> Self {
        Self {
            organization,
            id,
            revision: 0,
            epoch: 0,
            generation: 0,
            resource_id: None,
            masked_url: String::new(),
            sealed_url: None,
            event_types: Json(Vec::new()),
            description: None,
            active: true,
            disabled_reason: None,
            paused: false,
            ordered: false,
            event_filter: None,
            format: Format::Standard,
            signatures: Json(Vec::new()),
            retry: None,
            max_concurrency: Self::DEFAULT_CONCURRENCY,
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
        }
    }

    pub const DEFAULT_CONCURRENCY: u32 = 64;
}

/// An endpoint's own policy. A part that is `None` follows the server's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    pub delays_seconds: Option<Vec<u32>>,
    pub timeout_seconds: Option<u32>,
}

vocabulary! {
    pub enum Selection {
        All = "all",
        /// Its last attempt failed, or Tidings deactivated it.
        Failing = "failing",
        NotFailing = "not-failing",
        /// It has a backlog.
        Waiting = "waiting",
    }
}

impl Stored<Endpoint> {
    pub fn serial(&self) -> EndpointSerial {
        EndpointSerial(self.serial)
    }
}

impl Tx {
    pub async fn create_endpoint(&self, endpoint: Endpoint) -> Result<Stored<Endpoint>> {
        let stored = self.insert(endpoint).await?;
        self.execute(
            "INSERT INTO health (endpoint) VALUES (?1)",
            params![stored.serial],
        )
        .await?;
        Ok(stored)
    }

    pub async fn endpoint_by_serial(
        &self,
        serial: EndpointSerial,
    ) -> Result<Option<Stored<Endpoint>>> {
        self.find("serial = ?1", params![serial]).await
    }

    /// Of all organizations.
    pub async fn all_endpoints(
        &self,
        which: Selection,
        page: PageRequest,
    ) -> Result<Page<Stored<Endpoint>>> {
        let is_failing = "(disabled_reason IS NOT NULL OR (SELECT failing_since FROM health
                           WHERE endpoint = serial AND generation = endpoints.generation) IS NOT NULL)";
        let condition = match which {
            Selection::All => "TRUE",
            Selection::Failing => is_failing,
            Selection::NotFailing => &format!("NOT {is_failing}"),
            Selection::Waiting => {
                "(SELECT 1 FROM waiting WHERE endpoint = serial AND epoch = endpoints.epoch LIMIT 1) = 1"
            }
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

    pub async fn endpoints(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Endpoint>>> {
        self.find_page("organization = ?1", params![organization], page)
            .await
    }

    /// Oldest first.
    pub async fn endpoint_serials(
        &self,
        organization: OrganizationSerial,
    ) -> Result<Vec<EndpointSerial>> {
        self.all(
            "SELECT serial FROM endpoints WHERE organization = ?1 ORDER BY serial",
            params![organization],
        )
        .await
    }

    pub async fn endpoints_revised_since(
        &self,
        organization: OrganizationSerial,
        version: i64,
    ) -> Result<Vec<Stored<Endpoint>>> {
        self.find_all(
            "organization = ?1 AND revision > ?2 ORDER BY serial",
            params![organization, version],
        )
        .await
    }

    pub async fn endpoints_of_resource(
        &self,
        organization: OrganizationSerial,
        resource: &ResourceId,
    ) -> Result<Vec<Stored<Endpoint>>> {
        self.find_all(
            "organization = ?1 AND resource_id = ?2",
            params![organization, resource],
        )
        .await
    }

    pub async fn endpoint_count(&self, organization: OrganizationSerial) -> Result<u32> {
        let count = self
            .one(
                "SELECT COUNT(*) FROM endpoints WHERE organization = ?1",
                params![organization],
            )
            .await?;
        Ok(count.unwrap_or(0))
    }

    /// Nothing can reach its deliveries after this; [`Tx::sweep_erasure`] removes them.
    pub async fn erase_endpoint(&self, endpoint: &Stored<Endpoint>) -> Result<()> {
        let sql = "INSERT INTO erasures (organization, endpoint) VALUES (?1, ?2)";
        self.execute(sql, params![endpoint.organization, endpoint.serial])
            .await?;
        self.delete(endpoint).await
    }
}
