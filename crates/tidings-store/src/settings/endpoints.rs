use serde::{Deserialize, Serialize};
use tidings_engine::{
    EndpointId, EndpointSerial, Format, OrganizationSerial, ResourceId, Signature, Time, routing::TypePattern,
};

use crate::{
    Json, Page, PageRequest, Result, Sealed, Stored, Tx,
    sql::{params, record},
};

record! {
    pub struct Endpoint in "endpoints" {
        pub organization: OrganizationSerial,
        pub id: EndpointId,
        /// The version of the organization's settings that last changed it. Whoever changes it sets this.
        pub revision: i64,
        /// Advanced by [`Tx::cut_off`].
        pub epoch: i64,
        pub resource_id: Option<ResourceId>,
        pub url: String,
        pub event_types: Json<Vec<TypePattern>>,
        pub description: Option<String>,
        pub active: bool,
        pub format: Format,
        pub signatures: Json<Vec<Signature>>,
        pub retry: Option<Json<Retry>>,
        pub max_concurrency: u32,
        pub secret: Sealed,
        pub auth_header_name: Option<String>,
        pub auth_header_value: Option<Sealed>,
        pub created_at: Time,
        pub updated_at: Time,
    }
}

/// An endpoint's own policy. A part that is `None` follows the server's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retry {
    pub delays_seconds: Option<Vec<u32>>,
    pub timeout_seconds: Option<u32>,
}

impl Stored<Endpoint> {
    pub fn serial(&self) -> EndpointSerial {
        EndpointSerial(self.serial)
    }
}

impl Tx {
    pub async fn endpoint(
        &self,
        organization: OrganizationSerial,
        id: &EndpointId,
    ) -> Result<Option<Stored<Endpoint>>> {
        self.find("organization = ?1 AND id = ?2", params![organization, id]).await
    }

    pub async fn endpoints(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Endpoint>>> {
        self.find_page("organization = ?1", params![organization], page).await
    }

    /// Oldest first.
    pub async fn endpoint_serials(&self, organization: OrganizationSerial) -> Result<Vec<EndpointSerial>> {
        self.all("SELECT serial FROM endpoints WHERE organization = ?1 ORDER BY serial", params![organization]).await
    }

    pub async fn endpoints_revised_since(
        &self,
        organization: OrganizationSerial,
        version: i64,
    ) -> Result<Vec<Stored<Endpoint>>> {
        self.find_all("organization = ?1 AND revision > ?2 ORDER BY serial", params![organization, version]).await
    }

    pub async fn endpoints_of_resource(
        &self,
        organization: OrganizationSerial,
        resource: &ResourceId,
    ) -> Result<Vec<Stored<Endpoint>>> {
        self.find_all("organization = ?1 AND resource_id = ?2", params![organization, resource]).await
    }

    pub async fn endpoint_count(&self, organization: OrganizationSerial) -> Result<u32> {
        let count = self.one("SELECT COUNT(*) FROM endpoints WHERE organization = ?1", params![organization]).await?;
        Ok(count.unwrap_or(0))
    }

    /// Nothing can reach its deliveries after this; [`Tx::sweep_erasure`] removes them.
    pub async fn erase_endpoint(&self, endpoint: &Stored<Endpoint>) -> Result<()> {
        let sql = "INSERT INTO erasures (organization, endpoint) VALUES (?1, ?2)";
        self.execute(sql, params![endpoint.organization, endpoint.serial]).await?;
        self.delete(endpoint).await
    }
}
