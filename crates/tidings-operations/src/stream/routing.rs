//! Explains an event's routing afterwards: where each endpoint pointed when the event was accepted,
//! and why some endpoints have no delivery of it.

mod history;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tidings_engine::{
    EndpointId, Time,
    destination::masking::mask_without_query,
    filter::Document,
    routing::{Routed, Subscriber},
};
use tidings_events::{
    error::{Error, Result},
    rules::TypeRules,
};
use tidings_pipeline::directory::Snapshot;
use tidings_store::{Endpoint, Event, Scope, Tx};

use self::history::{EarlierSettings, History, Subscription};
use super::{EventDetails, Streams};
use crate::{
    access::{EventRead, Within},
    endpoints::shows_deliveries,
};

/// How an event was routed, as far as that can still be told.
#[derive(Default)]
pub struct Routing {
    /// The endpoints that have a delivery of the event.
    pub recipients: HashMap<EndpointId, Recipient>,
    /// The endpoints that have no delivery, although they were subscribed to the event or are now.
    pub absentees: Vec<Absentee>,
    /// At least this many more deliveries went to deleted endpoints, of which nothing is known.
    pub untraced: usize,
    /// Whether the settings of every endpoint at the time are known.
    pub is_complete: bool,
}

pub struct Recipient {
    /// The URL, less its query, when the event was accepted or when the endpoint was added after
    /// it. It is `None` if that can no longer be told.
    pub url: Option<String>,
    pub has_other_url_now: bool,
    pub is_active: bool,
    pub is_paused: bool,
    pub is_pull: bool,
}

pub struct Absentee {
    pub id: EndpointId,
    /// As [`Recipient::url`].
    pub url: Option<String>,
    pub reason: Absence,
    pub deleted_at: Option<Time>,
}

/// Why an endpoint has no delivery of an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// It had one, which was deleted with the endpoint.
    Deleted,
    Inactive,
    Filtered,
    AddedLater,
    SubscribedLater,
    /// Its own settings give no reason. The plan and the type's rules at the time are not known, and
    /// either may be the cause.
    NotQueued,
}

impl Streams {
    /// Explains the routing of an event that [`get`](Self::get) has returned. A caller who may not
    /// read deliveries is told nothing.
    pub async fn routing(
        &self,
        permit: Within<EventRead>,
        details: &EventDetails,
    ) -> Result<Routing> {
        if !permit.caller.has(Scope::WebhookRead) {
            return Ok(Routing::default());
        }

        let sequence = details.event.sequence;
        let deliveries = details.deliveries.iter().flatten();
        let delivered: HashSet<_> = deliveries
            .filter_map(|delivery| delivery.endpoint_id.clone())
            .collect();
        let catalog = self.catalog.get().await?;
        let directory = self.directory.clone();
        let organization = permit.organization;
        let visibility = permit.caller.visibility(&catalog);

        let read = async move |tx: Tx| -> Result<_> {
            let event = tx
                .event(organization, sequence, &visibility)
                .await?
                .ok_or(Error::NotFound("event"))?;
            let history = History::since(&tx, &event).await?;
            let snapshot = directory.current(&tx, organization).await?;
            Ok((event, history, snapshot))
        };
        let render = move |(event, history, snapshot): (Event, History, Arc<Snapshot>)| {
            let by_age: BTreeMap<_, _> = snapshot.endpoints.iter().collect();
            let endpoints = by_age
                .values()
                .map(|target| &target.endpoint.record)
                .filter(|endpoint| shows_deliveries(&permit.caller, endpoint));
            let rules = catalog.rules_of(&event.event_type);
            let mut routing = explain(&event, rules, history, endpoints, &delivered);
            let sees_all = snapshot
                .endpoints
                .values()
                .all(|target| shows_deliveries(&permit.caller, &target.endpoint));
            if permit.caller.resources().is_some() || !sees_all {
                // What cannot be traced to an endpoint that exists may be one that the caller must not know of.
                routing
                    .absentees
                    .retain(|absentee| absentee.deleted_at.is_none());
                routing.untraced = 0;
            }
            routing
        };
        self.long_reads
            .read_and_render(organization, read, render)
            .await
    }
}

fn explain<'a>(
    event: &Event,
    rules: &TypeRules,
    mut history: History,
    endpoints: impl Iterator<Item = &'a Endpoint>,
    delivered: &HashSet<EndpointId>,
) -> Routing {
    let json = rules.view(event.clone()).to_json();
    let mut judge = Judge {
        routed: rules
            .routed(&event.event_type, event.resource_id.as_ref(), event.audited)
            .filter(|_| event.is_deliverable()),
        document: Document::new(&json),
    };
    let mut routing = Routing {
        is_complete: history.is_complete,
        ..Routing::default()
    };

    for deleted in std::mem::take(&mut history.deleted) {
        routing.is_complete &= deleted.earlier.subscription.is_some();
        let reason = match judge.absence(&deleted.earlier) {
            Some(Absence::NotQueued) if event.deliveries > 0 => Absence::Deleted,
            Some(reason) => reason,
            None => continue,
        };
        routing.absentees.push(Absentee {
            id: deleted.id,
            url: deleted.earlier.url,
            reason,
            deleted_at: Some(deleted.deleted_at),
        });
    }
    let traced = routing
        .absentees
        .iter()
        .filter(|absentee| absentee.reason == Absence::Deleted)
        .count();
    routing.untraced = (event.deliveries as usize).saturating_sub(delivered.len() + traced);

    for endpoint in endpoints {
        let earlier = history.take_earlier(endpoint, event.accepted_at);
        if delivered.contains(&endpoint.id) {
            let present_url = mask_without_query(&endpoint.name());
            let recipient = Recipient {
                has_other_url_now: earlier.url.as_ref().is_some_and(|url| *url != present_url),
                url: earlier.url,
                is_active: endpoint.active,
                is_paused: endpoint.paused,
                is_pull: endpoint.is_pull(),
            };
            routing.recipients.insert(endpoint.id.clone(), recipient);
            continue;
        }

        routing.is_complete &= earlier.subscription.is_some();
        if let Some(reason) = judge.absence_of_existing(&earlier, endpoint) {
            routing.absentees.push(Absentee {
                id: endpoint.id.clone(),
                url: earlier.url,
                reason,
                deleted_at: None,
            });
        }
    }
    routing
}

/// Compares endpoints' settings with one event.
struct Judge<'a> {
    /// `None` if the event goes to no endpoint at all.
    routed: Option<Routed<'a>>,
    document: Document<'a>,
}

impl Judge<'_> {
    /// Says why an endpoint with these settings has no delivery. Returns `None` if it was not
    /// subscribed to the event, or if that is not known.
    fn absence(&mut self, earlier: &EarlierSettings) -> Option<Absence> {
        let subscription = earlier.subscription.as_ref()?;
        if earlier.is_added_later || !self.is_wanted_by(subscription) {
            None
        } else if !self.passes_filter_of(subscription) {
            Some(Absence::Filtered)
        } else if !subscription.active {
            Some(Absence::Inactive)
        } else {
            Some(Absence::NotQueued)
        }
    }

    /// As [`absence`](Self::absence), but an endpoint that is subscribed only now has a reason too.
    fn absence_of_existing(
        &mut self,
        earlier: &EarlierSettings,
        endpoint: &Endpoint,
    ) -> Option<Absence> {
        if let Some(reason) = self.absence(earlier) {
            return Some(reason);
        }

        let present = Subscription::of(endpoint);
        if !self.is_wanted_by(&present) || !self.passes_filter_of(&present) {
            None
        } else if earlier.is_added_later {
            Some(Absence::AddedLater)
        } else if earlier.subscription.is_some() {
            Some(Absence::SubscribedLater)
        } else {
            None
        }
    }

    fn is_wanted_by(&self, subscription: &Subscription) -> bool {
        self.routed.is_some_and(|routed| subscription.wants(routed))
    }

    fn passes_filter_of(&mut self, subscription: &Subscription) -> bool {
        let filter = subscription.filter.as_ref();
        filter.is_none_or(|filter| filter.matches(&mut self.document))
    }
}
