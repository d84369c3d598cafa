//! Adding events to one organization's stream within a transaction: lock, find duplicates, number, route.

use std::{collections::HashMap, num::NonZeroI32, sync::Arc};

use serde::Serialize;
use tidings_core::{Data, envelope};
use tidings_engine::{DeliveryId, OrganizationSerial, ResourceId, Time};
use tidings_store::{Appended, Context, Delivery, Event, Json, NewDelivery, Receipt, Resource, Result, Stream, Tx};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Draft, IfUnknown};
use crate::{app::Parts, directory::Snapshot, error::Error};

/// An event is on disk.
#[derive(Debug, Serialize, ToSchema)]
pub struct Accepted {
    pub id: String,
    /// Its number in the organization's stream.
    pub sequence: i64,
    /// How many endpoints it goes to.
    pub deliveries: u32,
    /// It was stored before. Nothing new was stored or sent, and the other fields are the first answer's.
    pub duplicate: bool,
}

/// What a commit added to one stream, for the dispatcher. There is at least one event.
pub struct Handover {
    pub snapshot: Arc<Snapshot>,
    pub events: Vec<Appended>,
}

pub struct Appender<'a> {
    app: &'a Parts,
    tx: &'a Tx,
    now: Time,
    stream: Stream,
    snapshot: Arc<Snapshot>,
    resources: HashMap<ResourceId, Arc<envelope::Resource>>,
    /// By source and id: events that are numbered and not yet written.
    receipts: HashMap<(&'a str, &'a str), Receipt>,
    events: Vec<Appended>,
}

impl<'a> Appender<'a> {
    /// `None` if the organization is deleted.
    pub async fn open(app: &'a Parts, tx: &'a Tx, organization: OrganizationSerial, now: Time) -> Result<Option<Self>> {
        let Some(stream) = tx.stream(organization).await? else { return Ok(None) };
        let snapshot = app.directory.at(tx, organization, stream.version).await?;
        let (resources, receipts, events) = Default::default();
        Ok(Some(Self { app, tx, now, stream, snapshot, resources, receipts, events }))
    }

    /// Takes all of one request's events, or none and says which is at fault.
    pub async fn add(&mut self, drafts: &'a [Draft]) -> Result<Result<Vec<Accepted>, (usize, Error)>> {
        for (index, draft) in drafts.iter().enumerate() {
            let Some(named) = draft.resource.as_ref().filter(|named| !self.resources.contains_key(&named.id)) else {
                continue;
            };
            let (organization, found) =
                (self.stream.organization, self.tx.resource(self.stream.organization, &named.id).await?);
            let stored = match (found, &draft.if_unknown) {
                (Some(stored), _) => stored,
                (None, IfUnknown::Create(new)) => {
                    let (name, attributes) = (new.name.clone(), Json(new.attributes.clone()));
                    self.tx
                        .insert(Resource {
                            name,
                            attributes,
                            ..Resource::new(organization, named.id.clone(), self.now)
                        })
                        .await?
                }
                (None, IfUnknown::Omit) => continue,
                (None, IfUnknown::Refuse) => return Ok(Err((index, named.unknown()))),
            };
            let (name, attributes) = (stored.record.name, stored.record.attributes.0);
            let resource = envelope::Resource { id: named.id.to_string(), name, attributes };
            self.resources.insert(named.id.clone(), resource.into());
        }
        let mut answers = Vec::with_capacity(drafts.len());
        for draft in drafts {
            answers.push(self.add_one(draft).await?);
        }
        Ok(Ok(answers))
    }

    async fn add_one(&mut self, draft: &'a Draft) -> Result<Accepted> {
        let answer = |id, Receipt { sequence, deliveries }, duplicate| Accepted { id, sequence, deliveries, duplicate };
        let source = draft.source.as_deref().unwrap_or(&self.app.config.source);
        let Some(id) = &draft.id else {
            let id = Uuid::now_v7().to_string();
            let receipt = self.number(draft, source, &id);
            return Ok(answer(id, receipt, false));
        };
        let earlier = match self.receipts.get(&(source, id)) {
            Some(receipt) => Some(*receipt),
            None => self.tx.receipt(self.stream.organization, source, id).await?,
        };
        let receipt = earlier.unwrap_or_else(|| self.number(draft, source, id));
        self.receipts.insert((source, id), receipt);
        Ok(answer(id.clone(), receipt, earlier.is_some()))
    }

    fn number(&mut self, draft: &Draft, source: &str, id: &str) -> Receipt {
        self.stream.sequence += 1;
        let Stream { organization, sequence, .. } = self.stream;
        let accepted_at = self.stream.accepted_at.max(self.now);
        let resource_id = draft.resource.as_ref().map(|named| &named.id).filter(|id| self.resources.contains_key(id));

        let targets = self.snapshot.routes.route(&draft.event_type, resource_id, draft.organization_only);
        let deliveries = targets.map(|target| NewDelivery {
            epoch: target.endpoint.epoch,
            delivery: Delivery {
                endpoint: target.endpoint.serial(),
                sequence,
                organization,
                id: DeliveryId::new(sequence, rand::random()),
                event_type: draft.event_type.clone(),
                format: target.endpoint.format,
                created_at: accepted_at,
                attempt_count: 0,
                max_attempts: target.policy.max_attempts(),
                response_code: None,
                error_code: None,
                last_error: None,
            },
        });
        let deliveries: Vec<_> = deliveries.collect();
        let receipt = Receipt { sequence, deliveries: deliveries.len() as u32 };

        let time = draft.time.clone().unwrap_or_else(|| self.now.timestamp().into());
        let utc_offset = NonZeroI32::new(self.app.config.time_zone.to_offset(time.timestamp()).seconds());
        let (data, binary_data) = match draft.data.clone() {
            Some(Data::Json(json)) => (Some(json), None),
            Some(Data::Binary(bytes)) => (None, Some(bytes)),
            None => (None, None),
        };
        let event = Event {
            organization,
            sequence,
            accepted_at,
            deliveries: receipt.deliveries,
            id: id.into(),
            source: source.into(),
            event_type: draft.event_type.clone(),
            time,
            subject: draft.subject.clone(),
            resource_id: resource_id.cloned(),
            context: Json(Context {
                organization: self.snapshot.organization.clone(),
                resource_name: self.app.config.resource_name.clone(),
                resource: resource_id.and_then(|id| self.resources.get(id)).cloned(),
                actor: draft.actor.clone(),
                recipients: draft.recipients.clone(),
                utc_offset,
                cloud: draft.cloud.clone(),
            }),
            data,
            binary_data,
        };
        self.events.push(Appended { event: event.into(), deliveries });
        receipt
    }

    /// Writes what was added.
    pub async fn finish(self) -> Result<Option<Handover>> {
        self.tx.append(&self.events, self.now).await?;
        Ok((!self.events.is_empty()).then_some(Handover { snapshot: self.snapshot, events: self.events }))
    }
}
