//! The resources that one commit's events name, and what each event says of its own.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tidings_core::envelope;
use tidings_engine::{OrganizationSerial, ResourceId, Time};
use tidings_events::draft::{Description, Draft, IfUnknown};
use tidings_store::{Json, Resource, Result, Stored, Stream, Tx};

pub fn details(resource: Resource) -> Arc<envelope::Resource> {
    Arc::new(envelope::Resource {
        id: resource.id.to_string(),
        name: resource.name,
        attributes: resource.attributes.0,
    })
}

pub(super) struct Resources<'a>(HashMap<(OrganizationSerial, &'a ResourceId), Known>);

struct Known {
    details: Arc<envelope::Resource>,
    /// Only of a resource that follows what its source says.
    row: Option<Stored<Resource>>,
}

impl Known {
    fn new(stored: Stored<Resource>) -> Self {
        let follows_source = stored.described_at.is_some() && !stored.deleted;
        let row = follows_source.then(|| stored.clone());
        Self {
            details: details(stored.record),
            row,
        }
    }

    /// The sender's word comes first. What the API has added to the resource stays, since filters
    /// may rest on it.
    fn as_described(&self, description: &Description) -> envelope::Resource {
        let mut attributes = description.attributes.clone();
        if self.row.is_none() || attributes.is_empty() {
            for (name, value) in &self.details.attributes {
                attributes.entry(name).or_insert_with(|| value.clone());
            }
        }
        let name = description
            .name
            .as_ref()
            .unwrap_or(&self.details.name)
            .clone();
        envelope::Resource {
            id: self.details.id.clone(),
            name,
            attributes,
        }
    }
}

impl<'a> Resources<'a> {
    pub async fn load(tx: &Tx, batches: &[(OrganizationSerial, &'a [Draft])]) -> Result<Self> {
        let mut named = HashSet::new();
        for &(organization, drafts) in batches {
            named.extend(
                drafts
                    .iter()
                    .filter_map(|draft| Some((organization, &draft.resource.as_ref()?.id))),
            );
        }
        let named = Vec::from_iter(named);
        let stored = tx.resources_by_key(&named).await?;
        Ok(Self(
            named
                .into_iter()
                .zip(stored)
                .filter_map(|(key, found)| Some((key, Known::new(found?))))
                .collect(),
        ))
    }

    pub fn has(&self, organization: OrganizationSerial, id: &'a ResourceId) -> bool {
        self.0.contains_key(&(organization, id))
    }

    /// The resource as a draft's event is to show it.
    pub fn of(
        &self,
        organization: OrganizationSerial,
        draft: &'a Draft,
    ) -> Option<Arc<envelope::Resource>> {
        let known = self.0.get(&(organization, &draft.resource.as_ref()?.id))?;
        match &draft.if_unknown {
            IfUnknown::Create(description) => Some(Arc::new(known.as_described(description))),
            IfUnknown::Refuse | IfUnknown::Omit => Some(known.details.clone()),
        }
    }

    /// Creates the resource that a source's event describes, or updates it if a source created it.
    /// An event that arrives after a later one changes nothing.
    pub async fn describe(
        &mut self,
        tx: &Tx,
        stream: &Stream,
        draft: &'a Draft,
        description: &Description,
        now: Time,
    ) -> Result<()> {
        let Some(named) = &draft.resource else {
            return Ok(());
        };
        let key = (stream.organization, &named.id);
        let described_at = Some(
            draft
                .time
                .as_ref()
                .map_or(now, |time| now.min(time.timestamp().into())),
        );

        let Some(known) = self.0.get_mut(&key) else {
            let mut new = Resource::new(stream, named.id.clone(), now);
            new.name = description.name.clone().unwrap_or(new.name);
            new.attributes = Json(description.attributes.clone());
            new.described_at = described_at;
            self.0.insert(key, Known::new(tx.insert(new).await?));
            return Ok(());
        };
        let described = known.as_described(description);
        if described == *known.details {
            return Ok(());
        }
        if let Some(mut row) = known.row.take_if(|row| row.described_at <= described_at) {
            row.name = described.name;
            row.attributes = Json(described.attributes);
            row.described_at = described_at;
            row.updated_at = now;
            tx.update(&row).await?;
            *known = Known::new(row);
        }
        Ok(())
    }
}
