//! What follows from an endpoint's [outage](tidings_engine::outage): the events that report its start and its
//! end, and sending what it has kept back.

use tidings_engine::{EndpointSerial, Include, OrganizationSerial, Time, outage::Outage};
use tidings_events::{
    error::{Error, Result},
    report::SystemEvent,
    system::{ENDPOINT_FAILING, ENDPOINT_RECOVERED},
};
use tidings_pipeline::change::Change;
use tidings_store::{AlertKind, Endpoint, Stored, Visibility};

use super::due_cutoff;
use crate::{
    alerts, endpoints,
    replays::{self, NewReplay, StartReplay},
};

/// The health is read again here, since an attempt may have ended since the endpoint was found.
pub(super) async fn act_on_news(
    change: Change,
    organization: OrganizationSerial,
    serial: EndpointSerial,
) -> Result<()> {
    if !change.lock_as_holder(organization).await? {
        return Ok(());
    }
    let endpoint = change
        .endpoint_by_serial(serial)
        .await?
        .ok_or(Error::NotFound("endpoint"))?;
    let health = change.health(&endpoint).await?;
    let mut outage = health.outage;
    let cutoff = due_cutoff(change.clock()) - change.settings().failing_after;

    if outage.has_ended {
        if let Some(since) = outage.reported_since {
            report(&change, &endpoint, ENDPOINT_RECOVERED, since).await?;
            alerts::raise(&change, &endpoint, AlertKind::Recovered, Some(since)).await?;
        }
        let is_deliverable = endpoint.active && change.snapshot(organization).await?.has_webhooks;
        outage = if endpoint.replay_on_recovery && is_deliverable {
            send_missed(&change, &endpoint, outage).await?
        } else {
            Outage::default()
        };
    } else if let Some(since) = health.failing_since.filter(|&since| since <= cutoff)
        && outage.reported_since.is_none()
    {
        report(&change, &endpoint, ENDPOINT_FAILING, since).await?;
        alerts::raise(&change, &endpoint, AlertKind::Failing, Some(since)).await?;
        outage.reported_since = Some(since);
    }
    Ok(change.set_outage(serial, outage).await?)
}

async fn report(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    event_type: &str,
    since: Time,
) -> Result<()> {
    let owner = change
        .snapshot(endpoint.organization)
        .await?
        .organization
        .clone();
    let report = SystemEvent::about(event_type, Some(&endpoints::object_state(endpoint)))
        .with_data("failingSince", since);
    change.publish(report.into_drafts_with_operator_copy(endpoint.organization, &owner));
    Ok(())
}

/// Retries what has failed in the outage, and replays what was exhausted. Returns what is left to do later.
async fn send_missed(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    outage: Outage,
) -> Result<Outage> {
    // Each delivery was routed to the endpoint already, so none is hidden from this.
    let visibility = Visibility::ALL.of_deliveries();
    if let Some(first) = outage.retry_from() {
        change
            .request_retry_from(endpoint, first, visibility)
            .await?;
        change.recovery_asked();
    }

    let Some(sequences) = outage.to_replay(endpoint.reactivated_after) else {
        return Ok(Outage::default());
    };
    if !replays::has_room(change, endpoint).await? {
        return Ok(Outage {
            first_exhausted: Some(*sequences.start()),
            last_exhausted: Some(*sequences.end()),
            has_ended: true,
            ..Outage::default()
        });
    }

    let first_event = change
        .event(endpoint.organization, *sequences.start(), &Visibility::ALL)
        .await?;
    let replay = NewReplay {
        command: StartReplay {
            since: first_event.map_or(endpoint.created_at, |event| event.accepted_at),
            until: None,
            include: Some(vec![Include::Exhausted]),
            limit_missing_to_subscription: false,
        },
        within: sequences,
        visibility,
        author: None,
    };
    replay.store(change, endpoint).await?;
    Ok(Outage::default())
}
