//! Reporting deliveries that were given up, or *exhausted*, with a `system.` event.
//!
//! An endpoint's first few exhausted deliveries in a window of time raise an event each. The rest
//! are a *burst*: they are only counted, in the endpoint's *tally*, and raise one event when the
//! window ends. Deliveries of `system.` types are never reported, so one report cannot lead to
//! another.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions, Time};
use tidings_events::{
    draft::Draft,
    report::{ObjectState, SystemEvent},
    system::DELIVERY_EXHAUSTED,
};
use tidings_store::{Delivery, Endpoint, MAX_CUTOFF_COUNT, Outcome, Result, Tally, Tx};

use crate::directory::Directory;

/// How many of an endpoint's exhausted deliveries within one [`WINDOW`] raise an event each.
const MAX_SINGLE_REPORTS: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

/// One or more exhausted deliveries that one event is to report.
pub(crate) struct Exhaustion<'a> {
    organization: OrganizationSerial,
    /// `None` stands for all of the organization's endpoints.
    endpoint: Option<EndpointSerial>,
    count: usize,
    /// False if counting stopped at a limit, so that there may be more than `count`.
    is_count_exact: bool,
    reason: Option<ErrorCode>,
    /// The delivery, if it is reported by itself.
    delivery: Option<&'a Delivery>,
}

impl<'a> Exhaustion<'a> {
    /// Exactly `count` of one endpoint's deliveries.
    pub fn new(
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        reason: Option<ErrorCode>,
        count: usize,
    ) -> Self {
        Self {
            organization,
            endpoint: Some(endpoint),
            count,
            is_count_exact: true,
            reason,
            delivery: None,
        }
    }

    /// The deliveries that a cutoff has given up, for one endpoint or for all of the
    /// organization's.
    pub fn by_cutoff(
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
        reason: ErrorCode,
        count: usize,
    ) -> Self {
        Self {
            organization,
            endpoint,
            count,
            is_count_exact: count < MAX_CUTOFF_COUNT,
            reason: Some(reason),
            delivery: None,
        }
    }

    /// Adds exhausted deliveries to their endpoints' tallies. Returns those that are to be reported
    /// now, each by itself.
    pub async fn tally_outcomes(
        tx: &Tx,
        exhausted: &[&'a Outcome],
        now: Time,
    ) -> Result<Vec<Self>> {
        let mut by_endpoint = BTreeMap::<EndpointSerial, Vec<&Delivery>>::new();
        for Outcome { delivery, .. } in exhausted {
            // An erasure has an event of its own.
            if !delivery.event_type.is_system() && delivery.error_code != Some(ErrorCode::Erased) {
                by_endpoint
                    .entry(delivery.endpoint)
                    .or_default()
                    .push(delivery);
            }
        }
        let stored_tallies = tx.tallies(by_endpoint.keys()).await?;

        let mut tallies = Vec::new();
        let mut to_report = Vec::new();
        for (stored, (&endpoint, deliveries)) in stored_tallies.into_iter().zip(&by_endpoint) {
            let organization = deliveries[0].organization;
            let mut tally = stored.unwrap_or(Tally {
                endpoint,
                organization,
                since: now,
                reported: 0,
                unreported: 0,
                error_code: None,
            });
            for &delivery in deliveries {
                if tally.reported < MAX_SINGLE_REPORTS {
                    tally.reported += 1;
                    to_report.push(Self {
                        delivery: Some(delivery),
                        ..Self::new(organization, endpoint, delivery.error_code, 1)
                    });
                } else {
                    tally.unreported += 1;
                    tally.error_code = delivery.error_code;
                }
            }
            tallies.push(tally);
        }

        tx.set_tallies(&tallies).await?;
        Ok(to_report)
    }

    /// Ends up to `limit` windows whose time is over, and returns their bursts.
    pub async fn take_masses(
        tx: &Tx,
        partitions: Partitions,
        now: Time,
        limit: usize,
    ) -> Result<Vec<Self>> {
        let mut ended = tx.take_tallies(partitions, now - WINDOW, limit).await?;
        ended.retain(|tally| tally.unreported > 0);

        // The next window keeps the `reported` count, so no delivery is reported by itself for as
        // long as the burst lasts.
        let next_windows: Vec<_> = ended
            .iter()
            .map(|tally| Tally {
                since: now,
                unreported: 0,
                ..tally.clone()
            })
            .collect();
        tx.set_tallies(&next_windows).await?;

        let bursts = ended.iter().map(|tally| {
            Self::new(
                tally.organization,
                tally.endpoint,
                tally.error_code,
                tally.unreported,
            )
        });
        Ok(bursts.collect())
    }

    /// Makes the events that report these exhaustions, each with a copy for the operator.
    pub async fn drafts(
        directory: &Directory,
        tx: &Tx,
        exhaustions: &[Self],
    ) -> Result<Vec<(OrganizationSerial, Draft)>> {
        let event_keys: Vec<_> = exhaustions
            .iter()
            .filter_map(|exhaustion| Some((exhaustion.organization, exhaustion.delivery?.sequence)))
            .collect();
        // There is one id for each delivery that is reported by itself, in the same order.
        let mut event_ids = tx.event_ids(&event_keys).await?.into_iter();

        let mut drafts = Vec::new();
        for exhaustion in exhaustions {
            if exhaustion.count == 0 {
                continue;
            }
            let organization = exhaustion.organization;

            let mut delivery_json = None;
            if let Some(delivery) = exhaustion.delivery {
                let event_id = event_ids.next();
                delivery_json = Some(json!({
                    "id": delivery.id,
                    "eventId": event_id,
                    "eventType": delivery.event_type,
                    "sequence": delivery.sequence,
                    "attemptCount": delivery.attempt_count,
                    "responseCode": delivery.response_code,
                }));
            }

            let snapshot = match directory.cached(organization) {
                // This node has just attempted the delivery, so it has the settings at hand.
                Some(snapshot) if exhaustion.delivery.is_some() => snapshot,
                _ => directory.current(tx, organization).await?,
            };
            let mut state = None;
            if let Some(serial) = exhaustion.endpoint {
                let Some(target) = snapshot.endpoints.get(&serial) else {
                    // The endpoint has been deleted.
                    continue;
                };
                state = Some(endpoint_facts(&target.endpoint));
            }

            let report = exhaustion.report(state.as_ref(), delivery_json);
            drafts.extend(
                report.into_drafts_with_operator_copy(organization, &snapshot.organization),
            );
        }
        Ok(drafts)
    }

    fn report(&self, endpoint: Option<&ObjectState>, delivery_json: Option<Value>) -> SystemEvent {
        let give_up_message = self.reason.and_then(ErrorCode::give_up_message);
        let attempt_error = self.delivery.and_then(Delivery::shareable_error);

        SystemEvent::about(DELIVERY_EXHAUSTED, endpoint)
            .with_data("count", self.count)
            .with_data("countIsExact", self.is_count_exact)
            .with_data("errorCode", self.reason)
            .with_data("lastError", give_up_message.or(attempt_error))
            .with_data("delivery", delivery_json)
    }
}

/// What a report says of the endpoint that it is about.
fn endpoint_facts(endpoint: &Endpoint) -> ObjectState {
    let fields = json!({"id": endpoint.id, "url": endpoint.url()});
    ObjectState::new("endpoint", &endpoint.id, fields).in_resource(endpoint.resource_id.clone())
}
