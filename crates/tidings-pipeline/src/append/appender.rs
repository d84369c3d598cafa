//! Adding events to streams within a transaction: lock the streams, find duplicates, give each new
//! event its sequence, and route it.
//!
//! Each step is one statement for all streams, since on PostgreSQL a statement is a round trip.

use std::{cell::LazyCell, collections::HashMap, ops::RangeInclusive, sync::Arc};

use tidings_engine::{OrganizationSerial, Time, filter::Document};
use tidings_events::{
    accepted::Accepted,
    draft::{Draft, EventDefaults, IfResourceUnknown, message},
    error::Error,
    rules::TypeRules,
};
use tidings_store::{
    AppendedEvent, Event, NewDelivery, Notice, Receipt, Result, Stream, Tx, join_queries,
};
use uuid::Uuid;

use super::{
    ids::{EventIds, IdChoice},
    resources::Resources,
};
use crate::directory::{Directory, Snapshot};

/// Consecutive events of one stream with their new deliveries, as they are handed to the
/// dispatcher.
pub(crate) struct Handover {
    /// The settings of the stream's organization.
    pub snapshot: Arc<Snapshot>,
    pub sequences: RangeInclusive<i64>,
    pub events: Vec<AppendedEvent>,
}

/// Why none of a request's events was accepted.
pub(crate) struct RejectedDraft {
    /// The position in the request of the draft that is at fault.
    pub index: usize,
    pub error: Error,
}

/// Collects the events of one transaction, and writes them all in [`finish`](Self::finish).
pub(crate) struct Appender<'a> {
    defaults: &'a EventDefaults,
    tx: &'a Tx,
    now: Time,
    /// The streams that this transaction has locked. An organization that is deleted has none.
    streams: HashMap<OrganizationSerial, LockedStream>,
    resources: Resources<'a>,
    ids: EventIds<'a>,
}

/// A locked stream, and the events that have been added to it.
struct LockedStream {
    stream: Stream,
    snapshot: Arc<Snapshot>,
    events: Vec<AppendedEvent>,
}

impl<'a> Appender<'a> {
    /// Locks the streams, and reads what the drafts refer to. `batches` must have every draft that
    /// will be added.
    pub async fn open(
        directory: &Directory,
        defaults: &'a EventDefaults,
        tx: &'a Tx,
        batches: &[(OrganizationSerial, &'a [Draft])],
        now: Time,
    ) -> Result<Self> {
        let organizations = batches
            .iter()
            .map(|&(organization, _)| organization)
            .collect();
        let mut streams = HashMap::new();
        for stream in tx.lock_streams(&organizations).await? {
            let organization = stream.organization;
            let snapshot = directory
                .at_version(tx, organization, stream.version)
                .await?;
            let locked = LockedStream {
                stream,
                snapshot,
                events: Vec::new(),
            };
            streams.insert(organization, locked);
        }

        let (ids, resources) = join_queries(
            EventIds::load(defaults, tx, batches),
            Resources::load(tx, batches),
        )
        .await?;
        Ok(Self {
            defaults,
            tx,
            now,
            streams,
            resources,
            ids,
        })
    }

    /// Accepts all of one request's events, or none of them. The outer error is the store's and
    /// fails the transaction, while the inner one rejects only this request.
    pub async fn add(
        &mut self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<Result<Vec<Accepted>, RejectedDraft>> {
        if let Err(rejected) = self.check(organization, drafts) {
            return Ok(Err(rejected));
        }

        let mut accepted = Vec::with_capacity(drafts.len());
        for (index, draft) in drafts.iter().enumerate() {
            let locked = &self.streams[&organization];
            let chosen_id = match self.ids.choose(organization, draft, &locked.events) {
                Ok(IdChoice::Generate) => None,
                Ok(IdChoice::New(id)) => Some(id),
                Ok(IdChoice::Duplicate { id, earlier }) => {
                    accepted.push(Accepted {
                        id: id.into(),
                        sequence: earlier.sequence,
                        deliveries: earlier.deliveries,
                        duplicate: true,
                    });
                    continue;
                }
                // Only a source's message is rejected here. It is alone in its request, so nothing
                // of the request has been added yet.
                Err(error) => return Ok(Err(RejectedDraft { index, error })),
            };

            if let IfResourceUnknown::Create(description) = &draft.if_resource_unknown {
                self.resources
                    .create_or_update(self.tx, &locked.stream, draft, description, self.now)
                    .await?;
            }
            accepted.push(self.add_new_event(organization, draft, chosen_id));
        }
        Ok(Ok(accepted))
    }

    /// Writes the events that were added, and leaves a notice of them for the other nodes.
    pub async fn finish(self) -> Result<Vec<Handover>> {
        let handovers: Vec<_> = self
            .streams
            .into_values()
            .filter_map(LockedStream::into_handover)
            .collect();
        let events_by_stream: Vec<_> = handovers
            .iter()
            .map(|handover| &handover.events[..])
            .collect();
        let heads = handovers
            .iter()
            .map(|handover| (handover.snapshot.serial, *handover.sequences.end()))
            .collect();
        let notice = Notice {
            heads,
            ..Notice::default()
        };

        join_queries(
            self.tx.append(&events_by_stream, self.now),
            self.tx.announce(&notice),
        )
        .await?;
        Ok(handovers)
    }

    /// Looks for a reason to reject the request, before any of its events is added.
    fn check(
        &self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<(), RejectedDraft> {
        if !self.streams.contains_key(&organization) {
            let error = Error::NotFound("organization");
            return Err(RejectedDraft { index: 0, error });
        }

        for (index, draft) in drafts.iter().enumerate() {
            if let Some(resource) = &draft.resource
                && matches!(draft.if_resource_unknown, IfResourceUnknown::Reject)
                && !self.resources.contains(organization, &resource.id)
            {
                let error = resource.unknown_error();
                return Err(RejectedDraft { index, error });
            }
        }

        match self.ids.find_conflict(organization, drafts) {
            Some((index, error)) => Err(RejectedDraft { index, error }),
            None => Ok(()),
        }
    }

    /// Gives a new event its stream's next sequence, and routes it. Without a `chosen_id`, the
    /// event gets a generated one.
    fn add_new_event(
        &mut self,
        organization: OrganizationSerial,
        draft: &'a Draft,
        chosen_id: Option<&'a str>,
    ) -> Accepted {
        let locked = self
            .streams
            .get_mut(&organization)
            .expect("`check` has found it");
        locked.stream.sequence += 1;

        let id = match chosen_id {
            Some(id) => id.to_owned(),
            None => Uuid::now_v7().to_string(),
        };
        let mut event = draft.to_event(
            &id,
            locked.snapshot.serial,
            locked.snapshot.organization.clone(),
            self.resources.for_event(organization, draft),
            self.defaults,
            self.now,
        );
        event.sequence = locked.stream.sequence;
        event.accepted_at = locked.stream.accepted_at.max(self.now);
        if let Some(requested_id) = &draft.id
            && *requested_id != id
        {
            message::keep_original_id(&mut event, requested_id);
        }

        let deliveries = route(&locked.snapshot, &event, &draft.rules);
        event.deliveries = deliveries.len() as u32;

        if let Some(chosen_id) = chosen_id {
            let receipt = Receipt {
                sequence: event.sequence,
                deliveries: event.deliveries,
                event_type: event.event_type.clone(),
            };
            self.ids.record(organization, draft, chosen_id, receipt);
        }
        let accepted = Accepted {
            id,
            sequence: event.sequence,
            deliveries: event.deliveries,
            duplicate: false,
        };
        locked.events.push(AppendedEvent {
            event: event.into(),
            deliveries,
        });
        accepted
    }
}

impl LockedStream {
    /// Returns `None` if no event was added.
    fn into_handover(self) -> Option<Handover> {
        let first_sequence = self.events.first()?.event.sequence;
        Some(Handover {
            sequences: first_sequence..=self.stream.sequence,
            snapshot: self.snapshot,
            events: self.events,
        })
    }
}

/// Makes a delivery for each endpoint that subscribes to the event and whose filter, if it has one,
/// matches.
fn route(snapshot: &Snapshot, event: &Event, rules: &TypeRules) -> Vec<NewDelivery> {
    let subscribers = || {
        snapshot.routes.route(
            &event.event_type,
            event.resource_id.as_ref(),
            rules.organization_only,
        )
    };

    // The event is written out as JSON only if a subscriber has a filter, and then only once.
    let json = LazyCell::new(|| {
        let filters = subscribers().filter_map(|target| target.endpoint.event_filter.as_deref());
        rules.json_for_filters(event.clone(), filters)
    });
    let mut document = None;

    let mut deliveries = Vec::new();
    for target in subscribers() {
        if let Some(filter) = target.endpoint.event_filter.as_deref() {
            let document = document.get_or_insert_with(|| Document::new(&json));
            if !filter.matches(document) {
                continue;
            }
        }
        deliveries.push(NewDelivery {
            delivery: target.new_delivery(
                event.sequence,
                event.event_type.clone(),
                event.accepted_at,
            ),
            epoch: target.endpoint.epoch,
        });
    }
    deliveries
}
