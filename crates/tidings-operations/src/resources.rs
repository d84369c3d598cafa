//! The things in an organization that an endpoint can be narrowed to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tidings_core::{Data, JsonText};
use tidings_engine::{ResourceId, Time, routing::EventType};
use tidings_events::{
    catalog::Catalog,
    draft::Draft,
    error::{Error, Findings, Result},
    input::{NamedResource, Patch, ReadOnly},
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
};
use tidings_store::{Json, Page, PageRequest, Resource, Store, Stored};
use utoipa::{IntoParams, ToSchema};

use super::{
    MAX_NAME, Put,
    access::{ResourceManage, ResourceRead, Within},
    endpoints,
};

const ABSENT: Error = Error::NotFound("resource");
/// Attributes are copied into each of the resource's events.
const MAX_ATTRIBUTES: usize = 64;
const MAX_ATTRIBUTE_BYTES: usize = 8 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResourceFields {
    /// The id by default.
    #[serde(default)]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 255)]
    name: Patch<String>,
    /// Strings, numbers, booleans or null. They appear in envelopes, in this order, after `id` and `name`.
    #[serde(default)]
    #[schema(value_type = Option<Object>)]
    attributes: Patch<Map<String, Value>>,
    #[serde(rename = "id")]
    #[schema(value_type = Option<String>, read_only)]
    _id: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(value_type = Option<String>, read_only)]
    _created_at: ReadOnly,
    #[serde(rename = "updatedAt")]
    #[schema(value_type = Option<String>, read_only)]
    _updated_at: ReadOnly,
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Announce {
    /// `false` leaves out the event that says the resource was created or deleted.
    publish: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Resource)]
pub struct ResourceView {
    #[schema(value_type = String)]
    pub id: ResourceId,
    pub name: String,
    #[schema(value_type = Object)]
    pub attributes: Map<String, Value>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Time,
}

fn view(stored: Stored<Resource>) -> ResourceView {
    let Resource {
        id,
        name,
        attributes: Json(attributes),
        created_at,
        updated_at,
        ..
    } = stored.record;
    ResourceView {
        id,
        name,
        attributes,
        created_at,
        updated_at,
    }
}

pub(super) fn check(name: Option<&String>, attributes: Option<&Map<String, Value>>) -> Result<()> {
    let mut findings = Findings::default();
    findings.text("name", name, 1..=MAX_NAME);
    let count = attributes.map_or(0, Map::len);
    findings.require(
        count <= MAX_ATTRIBUTES,
        "attributes",
        "must have at most 64 entries",
    );
    let bytes = serde_json::to_vec(&attributes).map_or(0, |json| json.len());
    findings.require(
        bytes <= MAX_ATTRIBUTE_BYTES,
        "attributes",
        "must be at most 8 KiB in all",
    );
    for (name, value) in attributes.into_iter().flatten() {
        let field = format!("attributes.{name}");
        findings.text("attributes", Some(name), 1..=MAX_NAME);
        findings.require(
            name != "id" && name != "name",
            &field,
            "would hide the resource's own field of that name",
        );
        findings.require(
            !value.is_object() && !value.is_array(),
            &field,
            "must be a string, number, boolean or null",
        );
        findings.text(&field, value.as_str(), 0..=2048);
    }
    findings.finish()
}

#[derive(Clone)]
pub struct Resources {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub catalog: CurrentCatalog,
}

impl Resources {
    pub async fn put(
        &self,
        permit: Within<ResourceManage>,
        id: ResourceId,
        fields: ResourceFields,
        announce: Announce,
    ) -> Result<Put<ResourceView>> {
        check(fields.name.value(), fields.attributes.value())?;
        let catalog = self.catalog.get().await?;
        self.changes
            .run(permit.organization, async move |change| {
                let (organization, now) = (permit.organization, change.now);
                // Publishing can create a resource too.
                let stream = change
                    .lock_streams(&[organization].into())
                    .await?
                    .pop()
                    .ok_or(Error::NotFound("organization"))?;
                let mut found = change.resource(organization, &id).await?;
                if let Some(deleted) = found.take_if(|resource| resource.deleted) {
                    change.delete(&deleted).await?;
                }
                let (created, mut resource) = match found {
                    Some(resource) => (false, resource),
                    None => (
                        true,
                        change
                            .insert(Resource::new(&stream, id.clone(), now))
                            .await?,
                    ),
                };
                fields.name.apply_or(&mut resource.name, id.to_string());
                fields
                    .attributes
                    .apply_or(&mut resource.attributes.0, Map::new());
                resource.updated_at = now;
                // From now on no source changes it.
                resource.described_at = None;
                change.update(&resource).await?;
                if created {
                    announce.send(
                        &change,
                        &permit,
                        &catalog,
                        &change.settings().catalog.resource_created,
                        id,
                    )?;
                }
                Ok(Put {
                    created,
                    value: view(resource),
                })
            })
            .await
    }

    pub async fn delete(
        &self,
        permit: Within<ResourceManage>,
        id: ResourceId,
        announce: Announce,
    ) -> Result<()> {
        let catalog = self.catalog.get().await?;
        self.changes
            .run(permit.organization, async move |change| {
                change.revise(permit.organization).await?;
                let found = change.resource(permit.organization, &id).await?;
                let mut resource = found.filter(|resource| !resource.deleted).ok_or(ABSENT)?;
                (resource.deleted, resource.updated_at) = (true, change.now);
                change.update(&resource).await?;
                for endpoint in change
                    .endpoints_of_resource(permit.organization, &id)
                    .await?
                {
                    endpoints::remove(&change, &permit.caller, &endpoint).await?;
                }
                announce.send(
                    &change,
                    &permit,
                    &catalog,
                    &change.settings().catalog.resource_deleted,
                    id,
                )
            })
            .await
    }

    pub async fn get(&self, permit: Within<ResourceRead>, id: ResourceId) -> Result<ResourceView> {
        let found = self
            .store
            .read(async move |tx| tx.resource(permit.organization, &id).await)
            .await?;
        found
            .filter(|resource| !resource.deleted)
            .map(view)
            .ok_or(ABSENT)
    }

    pub async fn list(
        &self,
        permit: Within<ResourceRead>,
        page: PageRequest,
    ) -> Result<Page<ResourceView>> {
        Ok(self
            .store
            .read(async move |tx| tx.resources(permit.organization, page).await)
            .await?
            .map(view))
    }
}

impl Announce {
    fn send(
        self,
        change: &Change,
        permit: &Within<ResourceManage>,
        catalog: &Catalog,
        what: &EventType,
        id: ResourceId,
    ) -> Result<()> {
        if self.publish == Some(false) {
            return Ok(());
        }
        let draft = Draft {
            resource: Some(NamedResource { id, field: "id" }),
            actor: permit.caller.actor(),
            data: Some(Data::Json(JsonText::new("{}")?)),
            rules: catalog.of(what).clone(),
            ..Draft::new(what.clone())
        };
        change.publish([(permit.organization, draft)]);
        Ok(())
    }
}
