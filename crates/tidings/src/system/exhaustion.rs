//! Reporting deliveries that were given up. Those of `system.` types never are, so a report cannot lead to another.

use std::collections::HashMap;

use serde_json::json;
use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial};
use tidings_store::{Delivery, MAX_COUNTED, Outcome, Result, Tx};

use super::{EXHAUSTED, Facts, Report};
use crate::{app::Parts, publish::Draft};

/// More than so many of one endpoint in one commit are a mass, which is one event.
const FEW: usize = 10;

pub struct Exhaustion<'a> {
    organization: OrganizationSerial,
    /// `None` for all of the organization's.
    endpoint: Option<EndpointSerial>,
    count: usize,
    is_exact: bool,
    reason: Option<ErrorCode>,
    /// The last of them, if it ended by itself.
    delivery: Option<&'a Delivery>,
}

impl<'a> Exhaustion<'a> {
    pub fn by_cutoff(
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
        reason: ErrorCode,
        count: usize,
    ) -> Self {
        Self { organization, endpoint, count, is_exact: count < MAX_COUNTED, reason: Some(reason), delivery: None }
    }

    pub fn by_retention(organization: OrganizationSerial, endpoint: EndpointSerial, count: usize) -> Self {
        Self { is_exact: true, ..Self::by_cutoff(organization, Some(endpoint), ErrorCode::Expired, count) }
    }

    pub fn of_outcomes(exhausted: &[&'a Outcome]) -> Vec<Self> {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for Outcome { delivery, .. } in exhausted.iter().filter(|it| !it.delivery.event_type.is_system()) {
            alike.entry((delivery.endpoint, delivery.error_code)).or_default().push(delivery);
        }
        let runs = alike.values().flat_map(|all| all.chunks(if all.len() > FEW { all.len() } else { 1 }));
        let one = |run: &[&'a Delivery]| {
            let last @ Delivery { organization, endpoint, error_code, .. } = run[run.len() - 1];
            Self {
                organization: *organization,
                endpoint: Some(*endpoint),
                count: run.len(),
                is_exact: true,
                reason: *error_code,
                delivery: Some(last),
            }
        };
        runs.map(one).collect()
    }

    pub async fn drafts(app: &Parts, tx: &Tx, all: &[Self]) -> Result<Vec<(OrganizationSerial, Draft)>> {
        let keys: Vec<_> = all.iter().filter_map(|it| Some((it.organization, it.delivery?.sequence))).collect();
        let (mut event_ids, mut drafts) = (tx.event_ids(&keys).await?.into_iter(), Vec::new());
        for it in all.iter().filter(|it| it.count > 0) {
            let delivery = it.delivery.map(|delivery| {
                json!({
                    "id": delivery.id, "eventId": event_ids.next(), "eventType": delivery.event_type,
                    "sequence": delivery.sequence, "attemptCount": delivery.attempt_count, "responseCode": delivery.response_code,
                })
            });
            // A node has the settings at hand for what it has just sent.
            let snapshot = match app.directory.known(it.organization).filter(|_| delivery.is_some()) {
                Some(snapshot) => snapshot,
                None => app.directory.current(tx, it.organization).await?,
            };
            let endpoint = match it.endpoint.map(|serial| snapshot.endpoints.get(&serial)) {
                Some(None) => continue,
                found => found.flatten().map(|target| &target.endpoint),
            };
            let facts = endpoint.map(|it| {
                Facts::new("endpoint", &it.id, json!({"id": it.id, "url": it.url})).in_resource(it.resource_id.clone())
            });
            let last_error =
                it.reason.and_then(ErrorCode::giving_up).or(it.delivery.and_then(|last| last.last_error.as_deref()));
            let report =
                Report::about(EXHAUSTED, facts.as_ref()).with("count", it.count).with("countIsExact", it.is_exact);
            let report = report.with("errorCode", it.reason).with("lastError", last_error).with("delivery", delivery);
            drafts.extend(report.with_copy(it.organization, &snapshot.organization));
        }
        Ok(drafts)
    }
}
