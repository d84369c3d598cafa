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
    }
}

impl Resource {
    /// Named by its id, with no attributes.
    pub fn new(organization: OrganizationSerial, id: ResourceId, now: Time) -> Self {
        let (name, attributes) = (id.to_string(), Json(Map::new()));
        Self { organization, id, name, attributes, deleted: false, created_at: now, updated_at: now }
    }
}

impl Tx {
    /// Also one that is deleted, as it last was.
    pub async fn resource(
        &self,
        organization: OrganizationSerial,
        id: &ResourceId,
    ) -> Result<Option<Stored<Resource>>> {
        self.find("organization = ?1 AND id = ?2", params![organization, id]).await
    }

    /// As [`Tx::resource`], for each.
    pub async fn each_resource(
        &self,
        keys: &[(OrganizationSerial, &ResourceId)],
    ) -> Result<Vec<Option<Stored<Resource>>>> {
        let sets = keys.iter().map(|(organization, id)| params![*organization, *id].to_vec()).collect();
        self.find_each("organization = ?1 AND id = ?2", sets).await
    }

    pub async fn resources(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Resource>>> {
        self.find_page("organization = ?1 AND NOT deleted", params![organization], page).await
    }
}
