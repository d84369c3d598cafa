//! Resources, which are the things inside an organization that events can be about. A deleted
//! resource keeps its row, with `deleted` set.

use serde_json::{Map, Value};
use tidings_engine::{OrganizationSerial, ResourceId, Time};

use crate::{
    Json, Page, PageRequest, Result, Stored, Tx,
    sql::{params, record},
};

record! {
    pub struct Resource in "resources" {
        pub organization: OrganizationSerial,
        pub id: ResourceId,
        pub name: String,
        pub attributes: Json<Map<String, Value>>,
        pub deleted: bool,
        pub created_at: Time,
        pub updated_at: Time,
        /// The stream's sequence when the resource was created. Events up to that sequence that
        /// name its id belong to an earlier resource, which was deleted. It is `None` if the
        /// resource was created before format version 4.
        pub created_after: Option<i64>,
        /// The time of the event that last described the resource, if a source made it and the API
        /// has not changed it since.
        pub described_at: Option<Time>,
    }
}

impl Tx {
    /// Finds a resource. A deleted resource is found too, as it last was.
    pub async fn resource(
        &self,
        organization: OrganizationSerial,
        id: &ResourceId,
    ) -> Result<Option<Stored<Resource>>> {
        self.find("organization = ?1 AND id = ?2", params![organization, id])
            .await
    }

    /// Like [`Tx::resource`], for each of several keys.
    pub async fn resources_by_key(
        &self,
        keys: &[(OrganizationSerial, &ResourceId)],
    ) -> Result<Vec<Option<Stored<Resource>>>> {
        let sets = keys
            .iter()
            .map(|(organization, id)| params![*organization, *id].to_vec())
            .collect();
        self.find_each("organization = ?1 AND id = ?2", sets).await
    }

    /// Lists the resources that are not deleted.
    pub async fn resources(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Resource>>> {
        let condition = "organization = ?1 AND NOT deleted";
        self.find_page(condition, params![organization], page).await
    }
}
