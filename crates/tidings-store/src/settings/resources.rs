use serde_json::{Map, Value};
use tidings_engine::{OrganizationSerial, ResourceId, Time};

use crate::{
    Heading, Json, Page, PageRequest, Result, Stored, Stream, Tx,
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
        /// The stream's sequence when it was created. Events up to there that name its id belong to
        /// a resource that was deleted. `None` if it was created before format version 4.
        pub created_after: Option<i64>,
        /// The time of the event that last described it, if a source made it and the API has not
        /// changed it since.
        pub described_at: Option<Time>,
    }
}

impl Resource {
    /// Named by its id, with no attributes. `stream` must be locked.
    pub fn new(stream: &Stream, id: ResourceId, now: Time) -> Self {
        Self {
            organization: stream.organization,
            name: id.to_string(),
            id,
            attributes: Json(Map::new()),
            deleted: false,
            created_at: now,
            updated_at: now,
            created_after: Some(stream.sequence),
            described_at: None,
        }
    }

    /// Whether an event was accepted before this resource was created.
    pub fn is_newer_than(&self, event: &Heading) -> bool {
        match self.created_after {
            Some(sequence) => event.sequence <= sequence,
            None => event.accepted_at < self.created_at,
        }
    }
}

impl Tx {
    /// Also one that is deleted, as it last was.
    pub async fn resource(
        &self,
        organization: OrganizationSerial,
        id: &ResourceId,
    ) -> Result<Option<Stored<Resource>>> {
        self.find("organization = ?1 AND id = ?2", params![organization, id])
            .await
    }

    /// As [`Tx::resource`], for each.
    pub async fn each_resource(
        &self,
        keys: &[(OrganizationSerial, &ResourceId)],
    ) -> Result<Vec<Option<Stored<Resource>>>> {
        let sets = keys
            .iter()
            .map(|(organization, id)| params![*organization, *id].to_vec())
            .collect();
        self.find_each("organization = ?1 AND id = ?2", sets).await
    }

    pub async fn resources(
        &self,
        organization: OrganizationSerial,
        page: PageRequest,
    ) -> Result<Page<Stored<Resource>>> {
        self.find_page(
            "organization = ?1 AND NOT deleted",
            params![organization],
            page,
        )
        .await
    }
}
