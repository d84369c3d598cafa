//! Adding events to streams within a transaction: lock the streams, check each batch's routing, find
//! duplicates, and give each new event its sequence and its deliveries.
//!
//! Each step is one statement for all streams, since on PostgreSQL a statement is a round trip.

use std::{borrow::Cow, collections::HashMap};

use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    accepted::Accepted,
    draft::{Draft, EventDefaults, IfResourceUnknown, message},
    error::Error,
};
use tidings_store::{
    AppendedEvent, CompressedData, Event, IdempotencyKey, Notice, Receipt, Result, Then, Tx,
    join_queries,
};
use uuid::Uuid;

use super::{
    batch::{Batch, Postponement},
    ids::{EventIds, IdChoice},
    locked_stream::{Handover, LockedStream},
    resources::Resources,
    routing::Routing,
};
use crate::directory::Directory;

/// What has become of a request's drafts. They are accepted all together or not at all.
pub(crate) enum Addition {
    Accepted(Vec<Accepted>),
    Rejected {
        /// The position in the request of the draft that is at fault.
        index: usize,
        error: Error,
    },
    Postponed(Postponement),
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
        let locked = tx.lock_streams(&organizations).await?;
        let versions: Vec<_> = locked
            .iter()
            .map(|stream| (stream.organization, stream.version))
            .collect();

        let (snapshots, (ids, resources)) = join_queries(
            directory.each_at_version(tx, &versions),
            join_queries(
                EventIds::load(defaults, tx, batches),
                Resources::load(tx, batches),
            ),
        )
        .await?;
        let streams = locked
            .into_iter()
            .zip(snapshots)
            .map(|(stream, snapshot)| (stream.organization, LockedStream::new(stream, snapshot)))
            .collect();
        Ok(Self {
            defaults,
            tx,
            now,
            streams,
            resources,
            ids,
        })
    }

    /// Adds one request's events. An error is the store's, and fails the whole transaction.
    pub async fn add(
        &mut self,
        organization: OrganizationSerial,
        batch: &'a Batch,
    ) -> Result<Addition> {
        if let Some((index, error)) = self.find_fault(organization, &batch.drafts) {
            return Ok(Addition::Rejected { index, error });
        }
        let routing = match self.current_routing(organization, batch) {
            Ok(routing) => routing,
            Err(postponement) => return Ok(Addition::Postponed(postponement)),
        };

        let tx = self.tx;
        let locked = self.locked_mut(organization);
        if !locked.can_take(tx, routing.max_deliveries()).await? {
            return Ok(Addition::Postponed(Postponement::TooManyFanOuts));
        }
        self.add_routed(
            organization,
            &batch.drafts,
            &batch.compressed_data,
            &routing,
        )
        .await
    }

    /// Adds events that Tidings itself has made. They are routed here, since the settings that they
    /// go by may be this transaction's own. Those of a deleted organization are dropped.
    pub async fn add_system_events(
        &mut self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<()> {
        let Some(locked) = self.streams.get(&organization) else {
            return Ok(());
        };
        let routing = Routing::new(locked.snapshot.clone(), drafts, None, self.defaults);
        let uncompressed = vec![None; drafts.len()];
        self.add_routed(organization, drafts, &uncompressed, &routing)
            .await?;
        Ok(())
    }

    /// Writes the events that were added, and leaves a notice of them for the other nodes.
    pub async fn finish(self) -> Result<Vec<Handover>> {
        self.finish_with_keys(&[], Then::Continue).await
    }

    /// Does the work of [`finish`](Self::finish), and stores the idempotency keys of the events'
    /// requests.
    pub async fn finish_with_keys(
        self,
        keys: &[IdempotencyKey],
        then: Then,
    ) -> Result<Vec<Handover>> {
        let mut handovers = Vec::new();
        let mut streams = Vec::new();
        let mut notice = Notice::default();
        for locked in self.streams.into_values() {
            locked.write_tiles(self.tx).await?;
            let stream = locked.stream.clone();
            let Some(handover) = locked.into_handover() else {
                continue;
            };

            let head = (handover.snapshot.serial, *handover.sequences.end());
            if handover.is_beyond_watermark {
                notice.unexpanded_heads.push(head);
            } else {
                notice.heads.push(head);
            }
            notice.pullable.extend(handover.pull_endpoints());
            handovers.push(handover);
            streams.push(stream);
        }

        let events_by_stream: Vec<_> = streams
            .iter()
            .zip(&handovers)
            .map(|(stream, handover)| (stream, &handover.events[..]))
            .collect();
        let mut statements = self.tx.begin_append(&events_by_stream, self.now).await?;
        statements.insert_idempotency_keys(keys);
        self.tx.add_announcement(&mut statements, &notice);
        self.tx.run_all(statements, then).await?;
        Ok(handovers)
    }

    /// Looks for a reason to reject a request, before any of its events is added. Returns it with
    /// the index of the draft that is at fault.
    fn find_fault(
        &self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Option<(usize, Error)> {
        if !self.streams.contains_key(&organization) {
            return Some((0, Error::NotFound("organization")));
        }

        for (index, draft) in drafts.iter().enumerate() {
            if let Some(resource) = &draft.resource
                && matches!(draft.if_resource_unknown, IfResourceUnknown::Reject)
                && !self.resources.contains(organization, &resource.id)
            {
                return Some((index, resource.unknown_error()));
            }
        }
        self.ids.find_conflict(organization, drafts)
    }

    /// Returns the batch's routing by the settings and the resources that this transaction sees. If
    /// bringing it up to date would hold the transaction up, the batch must do that outside.
    fn current_routing(
        &mut self,
        organization: OrganizationSerial,
        batch: &'a Batch,
    ) -> Result<Cow<'a, Routing>, Postponement> {
        let defaults = self.defaults;
        let locked = self.locked_mut(organization);
        let snapshot = locked.snapshot.clone();
        let Some(routing) = batch.routing_by(&snapshot, &mut locked.routing_work, defaults) else {
            return Err(Postponement::NewSettings(snapshot));
        };

        let resources = || {
            let of_draft = |draft| self.resources.for_event(organization, draft);
            batch.drafts.iter().map(of_draft).collect()
        };
        if routing.needs_resources(&batch.drafts, batch.bytes, resources) {
            return Err(Postponement::NewResources(snapshot, resources()));
        }
        Ok(routing)
    }

    async fn add_routed(
        &mut self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
        compressed_data: &[Option<CompressedData>],
        routing: &Routing,
    ) -> Result<Addition> {
        let mut settlement = routing.settlement();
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
                Err(error) => return Ok(Addition::Rejected { index, error }),
            };

            if let IfResourceUnknown::Create(description) = &draft.if_resource_unknown {
                self.resources
                    .create_or_update(self.tx, &locked.current(), draft, description, self.now)
                    .await?;
            }
            let mut event = self.next_event(organization, draft, chosen_id);
            event.deliveries = settlement.settle(index, draft, &event);

            if let Some(chosen_id) = chosen_id {
                self.ids
                    .record(organization, draft, chosen_id, Receipt::of(&event));
            }
            accepted.push(Accepted {
                id: event.id.clone(),
                sequence: event.sequence,
                deliveries: event.deliveries,
                duplicate: false,
            });
            self.locked_mut(organization).events.push(AppendedEvent {
                event: event.into(),
                compressed_data: compressed_data[index].clone(),
                deliveries: Vec::new(),
            });
        }

        self.locked_mut(organization)
            .add_deliveries(settlement.bands(), &accepted);
        Ok(Addition::Accepted(accepted))
    }

    /// Makes the stream's next event of a draft. Without a `chosen_id`, it gets a generated one.
    fn next_event(
        &self,
        organization: OrganizationSerial,
        draft: &'a Draft,
        chosen_id: Option<&str>,
    ) -> Event {
        let locked = &self.streams[&organization];
        let id = match chosen_id {
            Some(id) => id.to_owned(),
            None => Uuid::now_v7().to_string(),
        };

        let mut event = draft.to_event(
            &id,
            organization,
            locked.snapshot.organization.clone(),
            self.resources.for_event(organization, draft),
            self.defaults,
            self.now,
        );
        event.sequence = locked.head() + 1;
        event.retention.plan_days = locked.snapshot.retention_days;
        event.accepted_at = locked.stream.accepted_at.max(self.now);
        if let Some(requested_id) = &draft.id
            && *requested_id != id
        {
            message::keep_original_id(&mut event, requested_id);
        }
        event
    }

    fn locked_mut(&mut self, organization: OrganizationSerial) -> &mut LockedStream {
        let locked = self.streams.get_mut(&organization);
        locked.expect("`find_fault` has found it")
    }
}
