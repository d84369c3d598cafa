//! The resources that one commit's events name.
//!
//! An event keeps a copy of its resource as it was when the event was accepted. An event that came
//! to a source may also *describe* its resource. That creates a resource which does not exist yet,
//! and such a resource then *follows its source*: later descriptions update it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tidings_core::envelope;
use tidings_engine::{OrganizationSerial, ResourceId, Time};
use tidings_events::draft::{Draft, IfResourceUnknown, ResourceDescription};
use tidings_store::{Json, Resource, Result, Stored, Stream, Tx};

/// Converts a stored resource to the form in which an event's envelope shows it.
pub fn envelope_resource(resource: Resource) -> Arc<envelope::Resource> {
    Arc::new(envelope::Resource {
        id: resource.id.to_string(),
        name: resource.name,
        attributes: resource.attributes.0,
    })
}

/// Those of the resources named by a commit's drafts that exist.
pub(super) struct Resources<'a> {
    known: HashMap<(OrganizationSerial, &'a ResourceId), KnownResource>,
}

struct KnownResource {
    in_envelope: Arc<envelope::Resource>,
    /// The stored row, which is kept only for a resource that follows its source.
    updatable_row: Option<Stored<Resource>>,
}

impl<'a> Resources<'a> {
    pub async fn load(tx: &Tx, batches: &[(OrganizationSerial, &'a [Draft])]) -> Result<Self> {
        let mut keys = HashSet::new();
        for &(organization, drafts) in batches {
            for draft in drafts {
                if let Some(resource) = &draft.resource {
                    keys.insert((organization, &resource.id));
                }
            }
        }
        let keys = Vec::from_iter(keys);
        let found = tx.resources_by_key(&keys).await?;

        let mut known = HashMap::new();
        for (key, stored) in keys.into_iter().zip(found) {
            if let Some(stored) = stored {
                known.insert(key, KnownResource::new(stored));
            }
        }
        Ok(Self { known })
    }

    pub fn contains(&self, organization: OrganizationSerial, id: &'a ResourceId) -> bool {
        self.known.contains_key(&(organization, id))
    }

    /// Returns the resource as the draft's event is to show it.
    pub fn for_event(
        &self,
        organization: OrganizationSerial,
        draft: &'a Draft,
    ) -> Option<Arc<envelope::Resource>> {
        let resource = draft.resource.as_ref()?;
        let known = self.known.get(&(organization, &resource.id))?;
        match &draft.if_resource_unknown {
            IfResourceUnknown::Create(description) => {
                Some(Arc::new(known.as_described(description)))
            }
            IfResourceUnknown::Reject | IfResourceUnknown::Omit => Some(known.in_envelope.clone()),
        }
    }

    /// Creates the resource that a source's event describes, or updates it if it follows its
    /// source. An event that arrives after a later one changes nothing.
    pub async fn create_or_update(
        &mut self,
        tx: &Tx,
        stream: &Stream,
        draft: &'a Draft,
        description: &ResourceDescription,
        now: Time,
    ) -> Result<()> {
        let Some(resource) = &draft.resource else {
            return Ok(());
        };
        let key = (stream.organization, &resource.id);
        let described_at = match &draft.time {
            Some(time) => now.min(time.timestamp().into()),
            None => now,
        };

        let Some(known) = self.known.get_mut(&key) else {
            let mut created = Resource::new(stream, resource.id.clone(), now);
            if let Some(name) = &description.name {
                created.name = name.clone();
            }
            created.attributes = Json(description.attributes.clone());
            created.described_at = Some(described_at);

            let stored = tx.insert(created).await?;
            self.known.insert(key, KnownResource::new(stored));
            return Ok(());
        };

        let described = known.as_described(description);
        if described == *known.in_envelope {
            return Ok(());
        }
        let outdated_row = known
            .updatable_row
            .take_if(|row| row.described_at <= Some(described_at));
        if let Some(mut row) = outdated_row {
            row.name = described.name;
            row.attributes = Json(described.attributes);
            row.described_at = Some(described_at);
            row.updated_at = now;
            tx.update(&row).await?;
            *known = KnownResource::new(row);
        }
        Ok(())
    }
}

impl KnownResource {
    fn new(stored: Stored<Resource>) -> Self {
        let follows_source = stored.described_at.is_some() && !stored.deleted;
        let updatable_row = follows_source.then(|| stored.clone());
        Self {
            in_envelope: envelope_resource(stored.record),
            updatable_row,
        }
    }

    /// Returns the resource with a sender's description laid over it. Attributes that were set
    /// through the API stay unless the description has them too, since filters may depend on them.
    fn as_described(&self, description: &ResourceDescription) -> envelope::Resource {
        let follows_source = self.updatable_row.is_some();
        let mut attributes = description.attributes.clone();
        if !follows_source || attributes.is_empty() {
            for (name, value) in &self.in_envelope.attributes {
                attributes.entry(name).or_insert_with(|| value.clone());
            }
        }

        let name = description.name.as_ref().unwrap_or(&self.in_envelope.name);
        envelope::Resource {
            id: self.in_envelope.id.clone(),
            name: name.clone(),
            attributes,
        }
    }
}
