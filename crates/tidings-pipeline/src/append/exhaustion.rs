//! Reporting deliveries that were given up. Those of `system.` types never are, so a report cannot
//! lead to another.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Partitions, Time};
use tidings_events::{
    draft::Draft,
    report::{Facts, Report},
    system::EXHAUSTED,
};
use tidings_store::{Delivery, MAX_CUTOFF_COUNT, Outcome, Result, Tally, Tx};

use crate::directory::Directory;

/// So many of an endpoint's within [`WINDOW`] raise an event each. The others are a mass, which
/// raises one at its end.
const FEW: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);

pub struct Exhaustion<'a> {
    organization: OrganizationSerial,
    /// `None` for all of the organization's.
    endpoint: Option<EndpointSerial>,
    count: usize,
    is_exact: bool,
    reason: Option<ErrorCode>,
    /// If it is reported by itself.
    delivery: Option<&'a Delivery>,
}

impl<'a> Exhaustion<'a> {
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
            is_exact: count < MAX_CUTOFF_COUNT,
            reason: Some(reason),
            delivery: None,
        }
    }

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
            is_exact: true,
            reason,
            delivery: None,
        }
    }

    /// Those that are reported now. The others are counted.
    pub async fn of_outcomes(tx: &Tx, exhausted: &[&'a Outcome], now: Time) -> Result<Vec<Self>> {
        let (mut each, mut tallies, mut reported) =
            (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
        for Outcome { delivery, .. } in exhausted
            .iter()
            .filter(|it| !it.delivery.event_type.is_system())
        {
            each.entry(delivery.endpoint).or_default().push(delivery);
        }
        for (stored, (&endpoint, deliveries)) in
            tx.tallies(each.keys()).await?.into_iter().zip(&each)
        {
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
                if tally.reported < FEW {
                    tally.reported += 1;
                    reported.push(Self {
                        delivery: Some(delivery),
                        ..Self::new(organization, endpoint, delivery.error_code, 1)
                    });
                } else {
                    (tally.unreported, tally.error_code) =
                        (tally.unreported + 1, delivery.error_code);
                }
            }
            tallies.push(tally);
        }
        tx.set_tallies(&tallies).await.map(|()| reported)
    }

    /// Up to `limit` whose window has ended. A mass goes on being one for as long as it lasts.
    pub async fn masses(
        tx: &Tx,
        partitions: Partitions,
        now: Time,
        limit: usize,
    ) -> Result<Vec<Self>> {
        let mut ended = tx.take_tallies(partitions, now - WINDOW, limit).await?;
        ended.retain(|tally| tally.unreported > 0);
        tx.set_tallies(&Vec::from_iter(ended.iter().map(|it| Tally {
            since: now,
            unreported: 0,
            ..it.clone()
        })))
        .await?;
        Ok(ended
            .iter()
            .map(|it| Self::new(it.organization, it.endpoint, it.error_code, it.unreported))
            .collect())
    }

    pub async fn drafts(
        directory: &Directory,
        tx: &Tx,
        all: &[Self],
    ) -> Result<Vec<(OrganizationSerial, Draft)>> {
        let keys: Vec<_> = all
            .iter()
            .filter_map(|it| Some((it.organization, it.delivery?.sequence)))
            .collect();
        let (mut event_ids, mut drafts) = (tx.event_ids(&keys).await?.into_iter(), Vec::new());
        for it in all.iter().filter(|it| it.count > 0) {
            let delivery = it.delivery.map(|delivery| {
                json!({
                    "id": delivery.id, "eventId": event_ids.next(), "eventType": delivery.event_type,
                    "sequence": delivery.sequence, "attemptCount": delivery.attempt_count, "responseCode": delivery.response_code,
                })
            });
            // A node has the settings at hand for what it has just sent.
            let snapshot = match directory
                .known(it.organization)
                .filter(|_| delivery.is_some())
            {
                Some(snapshot) => snapshot,
                None => directory.current(tx, it.organization).await?,
            };
            let endpoint = match it.endpoint.map(|serial| snapshot.endpoints.get(&serial)) {
                Some(None) => continue,
                found => found.flatten().map(|target| &target.endpoint),
            };
            let facts = endpoint.map(|it| {
                Facts::new(
                    "endpoint",
                    &it.id,
                    json!({"id": it.id, "url": it.masked_url}),
                )
                .in_resource(it.resource_id.clone())
            });
            let last_error = it
                .reason
                .and_then(ErrorCode::give_up_message)
                .or(it.delivery.and_then(|last| last.last_error.as_deref()));
            let report = Report::about(EXHAUSTED, facts.as_ref())
                .with("count", it.count)
                .with("countIsExact", it.is_exact);
            let report = report
                .with("errorCode", it.reason)
                .with("lastError", last_error)
                .with("delivery", delivery);
            drafts.extend(report.with_copy(it.organization, &snapshot.organization));
        }
        Ok(drafts)
    }
}
