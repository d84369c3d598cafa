//! An endpoint's delivery history, resending one delivery from it, and retrying all that have
//! failed.
//!
//! A caller who may not see `system.` events does not see their deliveries either.

mod view;

use std::sync::Arc;

use tidings_engine::{
    DeliveryId, DeliveryStatus, EndpointId, Time, health::Health, routing::EventType,
};
use tidings_events::{
    error::{Error, Result},
    formats,
};
use tidings_pipeline::{
    change::Changes,
    directory::{Snapshot, retry_policy},
    long_reads::LongReads,
    settings::CurrentSettings,
};
use tidings_store::{
    DeliveryFilter, DeliveryRecord, Endpoint, Event, Horizon, Page, PageRequest, Stored, Tx,
};

use crate::{
    access::{Caller, WebhookManage, WebhookRead, Within},
    endpoints,
};

pub(crate) use view::Payload;
pub use view::{AttemptView, DeliveryView, Resend, Retrying};

/// Which of an endpoint's deliveries to list. The default is all of them.
#[derive(Default)]
pub struct DeliveryQuery {
    pub status: Option<DeliveryStatus>,
    pub event_type: Option<EventType>,
    /// Keeps the deliveries of events that were accepted at or after this time.
    pub since: Option<Time>,
    /// Keeps the deliveries of events that were accepted before this time.
    pub until: Option<Time>,
    /// Limits the deliveries that one page looks through, for a page that must come quickly. The
    /// page may then be short or empty although there are more to come.
    pub max_scanned: Option<u32>,
}

/// The operations on an endpoint's deliveries.
#[derive(Clone)]
pub struct Deliveries {
    pub long_reads: LongReads,
    pub changes: Arc<Changes>,
    pub settings: CurrentSettings,
}

impl Deliveries {
    /// Lists an endpoint's deliveries, without their attempts.
    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
        query: DeliveryQuery,
        page: PageRequest,
    ) -> Result<Page<DeliveryView>> {
        let filter = DeliveryFilter {
            status: query.status,
            event_type: query.event_type,
            since: query.since,
            until: query.until,
            visibility: permit.caller.delivery_visibility(),
            max_scanned: query.max_scanned,
        };
        let settings = self.settings.get();

        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoint = endpoints::find_for_deliveries(
                    &tx,
                    &permit.caller,
                    permit.organization,
                    &endpoint_id,
                )
                .await?;
                let policy = retry_policy(&endpoint, &settings)?;
                let health = tx.health(&endpoint).await?;
                let records = tx.deliveries(&endpoint, &filter, page).await?;
                Ok(records.map(|record| DeliveryView::new(record, &policy, health)))
            })
            .await
    }

    /// Returns a delivery with its attempts.
    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
        id: DeliveryId,
    ) -> Result<DeliveryView> {
        let settings = self.settings.get();
        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoint = endpoints::find_for_deliveries(
                    &tx,
                    &permit.caller,
                    permit.organization,
                    &endpoint_id,
                )
                .await?;
                let record = find(&tx, &permit.caller, &endpoint, id).await?;
                let urls = tx.url_history(&endpoint).await?;
                let mut attempts = Vec::new();
                for attempt in tx.attempts(&record.delivery).await? {
                    let url = attempt
                        .generation
                        .and_then(|generation| urls.url_in(generation));
                    attempts.push(AttemptView::new(
                        attempt,
                        url.filter(|_| !endpoint.is_pull()),
                    ));
                }
                let policy = retry_policy(&endpoint, &settings)?;
                let health = tx.health(&endpoint).await?;

                let mut lease_ends_at = None;
                if endpoint.is_pull() {
                    lease_ends_at = tx.lease_end(&record.delivery).await?;
                }

                let mut view = DeliveryView::new(record, &policy, health);
                view.lease_ends_at = lease_ends_at;
                view.attempts = Some(attempts);
                Ok(view)
            })
            .await
    }

    /// Returns the body that a delivery's attempts carry, byte for byte.
    pub async fn sent_body(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
        id: DeliveryId,
    ) -> Result<Vec<u8>> {
        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoint = endpoints::find_for_deliveries(
                    &tx,
                    &permit.caller,
                    permit.organization,
                    &endpoint_id,
                )
                .await?;
                let record = find(&tx, &permit.caller, &endpoint, id).await?;
                let format = formats::stored(&record.delivery.format)?;
                let event = record
                    .event
                    .filter(|event| !event.is_erased)
                    .ok_or(Error::NotFound("body: its event has expired or is erased"))?;
                Ok(format.render(record.delivery.id, &event).bytes)
            })
            .await
    }

    /// Stores a request for one more attempt at a delivery. It returns before the attempt is made.
    pub async fn resend(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
        id: DeliveryId,
    ) -> Result<Resend> {
        self.changes
            .run(permit.organization, async move |change| {
                let endpoint = endpoints::find_deliverable(
                    &change,
                    &permit.caller,
                    permit.organization,
                    &endpoint_id,
                )
                .await?;
                let record = find(&change, &permit.caller, &endpoint, id).await?;

                let horizon =
                    Horizon::new(change.clock().last_trusted(), change.settings().retention);
                check_can_be_resent(&record, horizon)?;

                change.request_resend(&record.delivery).await?;
                change.recovery_asked();
                Ok(Resend {
                    id,
                    status: record.status,
                    attempt_count: record.delivery.attempt_count,
                })
            })
            .await
    }

    /// Stores a request to make every failed delivery due now, and to lift a `Retry-After` hold. It
    /// returns before the attempts are made.
    pub async fn retry(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
    ) -> Result<Retrying> {
        let organization = permit.organization;
        let visibility = permit.caller.delivery_visibility();

        // The backlog may be long, so it is counted in a read, which holds up no commit.
        let id_to_count = endpoint_id.clone();
        let caller = permit.caller.clone();
        let count = async move |tx: Tx| {
            let endpoint =
                endpoints::find_for_deliveries(&tx, &caller, organization, &id_to_count).await?;
            Ok(tx.failed_count(&endpoint, visibility).await?)
        };
        let retrying = self.long_reads.read(organization, count).await?;

        self.changes
            .run(organization, async move |change| {
                let endpoint = endpoints::find_deliverable(
                    &change,
                    &permit.caller,
                    organization,
                    &endpoint_id,
                )
                .await?;
                change.request_retry(&endpoint, visibility).await?;
                change.recovery_asked();
                Ok(Retrying { retrying })
            })
            .await
    }
}

/// Returns an event's deliveries to the endpoints that the caller may read, oldest endpoint first.
/// They have no payload.
pub(crate) async fn of_event(
    tx: &Tx,
    event: &Event,
    snapshot: &Snapshot,
    caller: &Caller,
) -> Result<Vec<DeliveryView>> {
    let mut endpoint_epochs: Vec<_> = snapshot
        .endpoints
        .iter()
        .filter(|(_, target)| endpoints::shows_deliveries(caller, &target.endpoint))
        .map(|(&serial, target)| (serial, target.endpoint.epoch))
        .collect();
    endpoint_epochs.sort_unstable();

    let mut views = Vec::new();
    for mut record in tx
        .deliveries_of_event(event, &endpoint_epochs, caller.delivery_visibility())
        .await?
    {
        record.event_id = event.id.clone();
        let target = &snapshot.endpoints[&record.delivery.endpoint];
        // The endpoint's health affects only the time of the next retry.
        let health = if record.next_retry_at.is_some() {
            tx.health(&target.endpoint).await?
        } else {
            Health::default()
        };

        let mut view = DeliveryView::new(record, &target.policy, health);
        view.endpoint_id = Some(target.endpoint.id.clone());
        views.push(view);
    }
    Ok(views)
}

async fn find(
    tx: &Tx,
    caller: &Caller,
    endpoint: &Stored<Endpoint>,
    id: DeliveryId,
) -> Result<DeliveryRecord> {
    let record = tx
        .delivery(endpoint, id, caller.delivery_visibility())
        .await?;
    record.ok_or(Error::NotFound("delivery"))
}

fn check_can_be_resent(record: &DeliveryRecord, horizon: Horizon) -> Result<()> {
    let has_expired = |event: &Event| {
        horizon.has_passed(record.delivery.created_at, event.retention.of_deliveries())
    };
    let reason = match &record.event {
        Some(event) if event.is_erased => "has been erased",
        Some(event) if !has_expired(event) => return Ok(()),
        _ => "has expired",
    };
    Err(Error::Conflict(format!(
        "The delivery's event {reason}, so there is nothing to send"
    )))
}
