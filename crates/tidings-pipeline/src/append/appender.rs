//! Adding events to streams within a transaction: lock, find duplicates, number, route.
//!
//! Each step is one statement for all streams, since on PostgreSQL each is a round trip.

use std::{cell::LazyCell, collections::HashMap, ops::RangeInclusive, sync::Arc};

use tidings_engine::{
    OrganizationSerial, Time,
    filter::{Document, Filter},
};
use tidings_events::{
    accepted::Accepted,
    draft::{Draft, EventDefaults, IfUnknown, message},
    error::Error,
    rules::Rules,
};
use tidings_store::{
    AppendedEvent, Event, NewDelivery, Notice, Receipt, Result, Stream, Tx, join_queries,
};
use uuid::Uuid;

use super::{
    ids::{Choice, Ids},
    resources::Resources,
};
use crate::directory::{Directory, Snapshot, Target};

/// A stretch of one stream, for the dispatcher.
pub struct Handover {
    pub snapshot: Arc<Snapshot>,
    pub sequences: RangeInclusive<i64>,
    pub events: Vec<AppendedEvent>,
}

pub struct Appender<'a> {
    defaults: &'a EventDefaults,
    tx: &'a Tx,
    now: Time,
    /// Without those that are deleted.
    tails: HashMap<OrganizationSerial, Tail>,
    resources: Resources<'a>,
    ids: Ids<'a>,
}

/// A locked stream, and what has been added to it.
struct Tail {
    stream: Stream,
    snapshot: Arc<Snapshot>,
    events: Vec<AppendedEvent>,
}

fn route(snapshot: &Snapshot, event: &Event, rules: &Rules) -> Vec<NewDelivery> {
    let subscribed = || {
        snapshot.routes.route(
            &event.event_type,
            event.resource_id.as_ref(),
            rules.organization_only,
        )
    };
    // Only a filter has the event written out.
    let filters = || subscribed().filter_map(|target| target.endpoint.event_filter.as_deref());
    let (json, mut document) = (
        LazyCell::new(|| rules.json_for_filters(event.clone(), filters())),
        None,
    );
    let mut passes =
        |filter: &Filter| filter.matches(document.get_or_insert_with(|| Document::new(&json)));
    let targets = subscribed().filter(|target| {
        target
            .endpoint
            .event_filter
            .as_deref()
            .is_none_or(&mut passes)
    });
    let delivery = |target: &Arc<Target>| NewDelivery {
        delivery: target.delivery(event.sequence, event.event_type.clone(), event.accepted_at),
        epoch: target.endpoint.epoch,
    };
    targets.map(delivery).collect()
}

impl<'a> Appender<'a> {
    /// `batches` are all that will be added.
    pub async fn open(
        directory: &Directory,
        defaults: &'a EventDefaults,
        tx: &'a Tx,
        batches: &[(OrganizationSerial, &'a [Draft])],
        now: Time,
    ) -> Result<Self> {
        let (organizations, mut tails) = (
            batches.iter().map(|batch| batch.0).collect(),
            HashMap::new(),
        );
        for stream in tx.lock_streams(&organizations).await? {
            let snapshot = directory
                .at(tx, stream.organization, stream.version)
                .await?;
            tails.insert(
                stream.organization,
                Tail {
                    stream,
                    snapshot,
                    events: Vec::new(),
                },
            );
        }
        let (ids, resources) = join_queries(
            Ids::load(defaults, tx, batches),
            Resources::load(tx, batches),
        )
        .await?;
        Ok(Self {
            defaults,
            tx,
            now,
            tails,
            resources,
            ids,
        })
    }

    /// Takes all of one request's events, or none and says which is at fault.
    pub async fn add(
        &mut self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<Result<Vec<Accepted>, (usize, Error)>> {
        if let Err(refusal) = self.check(organization, drafts) {
            return Ok(Err(refusal));
        }
        let mut answers = Vec::with_capacity(drafts.len());
        for (index, draft) in drafts.iter().enumerate() {
            let tail = &self.tails[&organization];
            let id = match self.ids.choose(organization, draft, &tail.events) {
                Ok(Some(Choice {
                    id,
                    earlier:
                        Some(Receipt {
                            sequence,
                            deliveries,
                            ..
                        }),
                })) => {
                    answers.push(Accepted {
                        id: id.into(),
                        sequence,
                        deliveries,
                        duplicate: true,
                    });
                    continue;
                }
                Ok(choice) => choice.map(|choice| choice.id),
                // Only a source's message is refused here, and that is alone in its request.
                Err(error) => return Ok(Err((index, error))),
            };
            if let IfUnknown::Create(description) = &draft.if_unknown {
                self.resources
                    .describe(self.tx, &tail.stream, draft, description, self.now)
                    .await?;
            }
            answers.push(self.number(organization, draft, id));
        }
        Ok(Ok(answers))
    }

    fn check(
        &self,
        organization: OrganizationSerial,
        drafts: &'a [Draft],
    ) -> Result<(), (usize, Error)> {
        if !self.tails.contains_key(&organization) {
            return Err((0, Error::NotFound("organization")));
        }
        for (index, draft) in drafts.iter().enumerate() {
            if let (Some(named), IfUnknown::Refuse) = (&draft.resource, &draft.if_unknown)
                && !self.resources.has(organization, &named.id)
            {
                return Err((index, named.unknown()));
            }
        }
        self.ids.check_conflicts(organization, drafts)
    }

    /// Adds a new event to its stream. With no `chosen_id`, it gets a generated one.
    fn number(
        &mut self,
        organization: OrganizationSerial,
        draft: &'a Draft,
        chosen_id: Option<&'a str>,
    ) -> Accepted {
        let Tail {
            stream,
            snapshot,
            events,
        } = self
            .tails
            .get_mut(&organization)
            .expect("`check` has found it");
        stream.sequence += 1;
        let id = chosen_id.map_or_else(|| Uuid::now_v7().to_string(), String::from);
        let mut event = draft.to_event(
            &id,
            snapshot.serial,
            snapshot.organization.clone(),
            self.resources.of(organization, draft),
            self.defaults,
            self.now,
        );
        event.sequence = stream.sequence;
        event.accepted_at = stream.accepted_at.max(self.now);
        if let Some(asked_for) = draft.id.as_ref().filter(|asked_for| **asked_for != id) {
            message::keep_original_id(&mut event, asked_for);
        }

        let deliveries = route(snapshot, &event, &draft.rules);
        event.deliveries = deliveries.len() as u32;
        let accepted = Accepted {
            id,
            sequence: event.sequence,
            deliveries: event.deliveries,
            duplicate: false,
        };
        if let Some(id) = chosen_id {
            let event_type = event.event_type.clone();
            let receipt = Receipt {
                sequence: event.sequence,
                deliveries: event.deliveries,
                event_type,
            };
            self.ids.record(organization, draft, id, receipt);
        }
        events.push(AppendedEvent {
            event: event.into(),
            deliveries,
        });
        accepted
    }

    /// Writes what was added, and tells the other nodes.
    pub async fn finish(self) -> Result<Vec<Handover>> {
        let grown = self.tails.into_values().filter_map(
            |Tail {
                 stream,
                 snapshot,
                 events,
             }| {
                Some(Handover {
                    sequences: events.first()?.event.sequence..=stream.sequence,
                    snapshot,
                    events,
                })
            },
        );
        let handovers: Vec<_> = grown.collect();
        let streams: Vec<_> = handovers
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
            self.tx.append(&streams, self.now),
            self.tx.announce(&notice),
        )
        .await?;
        Ok(handovers)
    }
}
