//! Adding events to streams within a transaction: lock, find duplicates, number, route.
//!
//! Each step is one statement for all streams, since on PostgreSQL each is a round trip.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
};

use serde::Serialize;
use tidings_core::envelope;
use tidings_engine::{
    OrganizationSerial, ResourceId, Time,
    filter::{Document, Filter},
};
use tidings_store::{Appended, Event, Json, NewDelivery, Notice, Receipt, Resource, Result, Stream, Tx, together};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Draft, IfUnknown};
use crate::{
    app::Parts,
    catalog::Rules,
    config::Config,
    directory::{Snapshot, Target},
    error::Error,
    event_view::EventView,
};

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

/// A stretch of one stream, for the dispatcher.
pub struct Handover {
    pub snapshot: Arc<Snapshot>,
    pub sequences: RangeInclusive<i64>,
    pub events: Vec<Appended>,
}

pub struct Appender<'a> {
    config: &'a Config,
    tx: &'a Tx,
    now: Time,
    /// Without those that are deleted.
    tails: HashMap<OrganizationSerial, Tail>,
    resources: HashMap<(OrganizationSerial, &'a ResourceId), Arc<envelope::Resource>>,
    /// By organization, source and id: events that are stored, or numbered and not yet written.
    receipts: HashMap<(OrganizationSerial, &'a str, &'a str), Receipt>,
}

/// A locked stream, and what has been added to it.
struct Tail {
    stream: Stream,
    snapshot: Arc<Snapshot>,
    events: Vec<Appended>,
}

fn route(snapshot: &Snapshot, event: &Event, rules: &Rules) -> Vec<NewDelivery> {
    let subscribed = || snapshot.routes.route(&event.event_type, event.resource_id.as_ref(), rules.organization_only);
    // Only a filter has the event written out.
    let filters = || subscribed().filter_map(|target| target.endpoint.event_filter.as_deref());
    let (json, mut document) = (LazyCell::new(|| EventView::for_filters(event.clone(), rules, filters())), None);
    let mut passes = |filter: &Filter| filter.matches(document.get_or_insert_with(|| Document::new(&json)));
    let targets = subscribed().filter(|target| target.endpoint.event_filter.as_deref().is_none_or(&mut passes));
    let delivery = |target: &Arc<Target>| NewDelivery {
        delivery: target.delivery(event.sequence, event.event_type.clone(), event.accepted_at),
        epoch: target.endpoint.epoch,
    };
    targets.map(delivery).collect()
}

pub fn details(resource: Resource) -> Arc<envelope::Resource> {
    Arc::new(envelope::Resource { id: resource.id.to_string(), name: resource.name, attributes: resource.attributes.0 })
}

/// Events that Tidings itself has made. Those of an organization that is deleted are dropped.
pub async fn append_own(app: &Parts, tx: &Tx, drafts: &[(OrganizationSerial, Draft)]) -> Result<Vec<Handover>> {
    let batches: Vec<_> =
        drafts.iter().map(|(organization, draft)| (*organization, std::slice::from_ref(draft))).collect();
    let config = app.config();
    let mut appender = Appender::open(app, &config, tx, &batches, app.clock.now()).await?;
    for (organization, draft) in batches {
        let _ = appender.add(organization, draft).await?;
    }
    appender.finish().await
}

impl<'a> Appender<'a> {
    /// `batches` are all that will be added.
    pub async fn open(
        app: &Parts,
        config: &'a Config,
        tx: &'a Tx,
        batches: &[(OrganizationSerial, &'a [Draft])],
        now: Time,
    ) -> Result<Self> {
        let (organizations, mut tails) = (batches.iter().map(|batch| batch.0).collect(), HashMap::new());
        for stream in tx.lock_streams(&organizations).await? {
            let snapshot = app.directory.at(tx, stream.organization, stream.version).await?;
            tails.insert(stream.organization, Tail { stream, snapshot, events: Vec::new() });
        }
        let (mut ids, mut named) = (Vec::new(), HashSet::new());
        for &(organization, drafts) in batches {
            for draft in drafts {
                ids.extend(draft.id.as_deref().map(|id| (organization, draft.source(config), id)));
                named.extend(draft.resource.as_ref().map(|resource| (organization, &resource.id)));
            }
        }
        let named = Vec::from_iter(named);
        let (receipts, resources) = together(tx.receipts(&ids), tx.each_resource(&named)).await?;
        let receipts = ids.into_iter().zip(receipts).filter_map(|(key, found)| Some((key, found?))).collect();
        let resources = named.into_iter().zip(resources).filter_map(|(key, found)| Some((key, details(found?.record))));
        Ok(Self { config, tx, now, tails, resources: resources.collect(), receipts })
    }

    /// Takes all of one request's events, or none and says which is at fault.
    pub async fn add(
        &mut self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<Result<Vec<Accepted>, (usize, Error)>> {
        if !self.tails.contains_key(&organization) {
            return Ok(Err((0, Error::NotFound("organization"))));
        }
        for (index, draft) in drafts.iter().enumerate() {
            let Some(named) = &draft.resource else { continue };
            match &draft.if_unknown {
                _ if self.resources.contains_key(&(organization, &named.id)) => {}
                IfUnknown::Create(new) => {
                    let (name, attributes) = (new.name.clone(), Json(new.attributes.clone()));
                    let new = Resource { name, attributes, ..Resource::new(organization, named.id.clone(), self.now) };
                    self.resources.insert((organization, &named.id), details(self.tx.insert(new).await?.record));
                }
                IfUnknown::Omit => {}
                IfUnknown::Refuse => return Ok(Err((index, named.unknown()))),
            }
        }
        Ok(Ok(drafts.iter().map(|draft| self.add_one(organization, draft)).collect()))
    }

    fn add_one(&mut self, organization: OrganizationSerial, draft: &'a Draft) -> Accepted {
        let answer = |id, Receipt { sequence, deliveries }, duplicate| Accepted { id, sequence, deliveries, duplicate };
        let Some(id) = &draft.id else {
            let id = Uuid::now_v7().to_string();
            let receipt = self.number(organization, draft, &id);
            return answer(id, receipt, false);
        };
        let key = (organization, draft.source(self.config), id.as_str());
        let earlier = self.receipts.get(&key).copied();
        let receipt = earlier.unwrap_or_else(|| self.number(organization, draft, id));
        self.receipts.insert(key, receipt);
        answer(id.clone(), receipt, earlier.is_some())
    }

    fn number(&mut self, organization: OrganizationSerial, draft: &'a Draft, id: &str) -> Receipt {
        let Tail { stream, snapshot, events } = self.tails.get_mut(&organization).expect("`add` has found it");
        stream.sequence += 1;
        let resource =
            draft.resource.as_ref().and_then(|named| self.resources.get(&(organization, &named.id))).cloned();
        let mut event = draft.to_event(id, snapshot, resource, self.config, self.now);
        (event.sequence, event.accepted_at) = (stream.sequence, stream.accepted_at.max(self.now));

        let deliveries = route(snapshot, &event, &draft.rules);
        event.deliveries = deliveries.len() as u32;
        let receipt = Receipt { sequence: event.sequence, deliveries: event.deliveries };
        events.push(Appended { event: event.into(), deliveries });
        receipt
    }

    /// Writes what was added, and tells the other nodes.
    pub async fn finish(self) -> Result<Vec<Handover>> {
        let grown = self.tails.into_values().filter_map(|Tail { stream, snapshot, events }| {
            Some(Handover { sequences: events.first()?.event.sequence..=stream.sequence, snapshot, events })
        });
        let handovers: Vec<_> = grown.collect();
        let streams: Vec<_> = handovers.iter().map(|handover| &handover.events[..]).collect();
        let heads = handovers.iter().map(|handover| (handover.snapshot.serial, *handover.sequences.end())).collect();
        let notice = Notice { heads, ..Notice::default() };
        together(self.tx.append(&streams, self.now), self.tx.announce(&notice)).await?;
        Ok(handovers)
    }
}
