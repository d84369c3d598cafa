//! Recognising this installation's own deliveries when they arrive at one of its sources.
//!
//! One organization may feed another that way. Each such event remembers those that it was
//! forwarded from, and is not stored again in an organization that it has already been through.
//!
//! The headers only say where to look. A request counts as our own if the store has the delivery
//! that it claims to be, so another installation's deliveries, which have the same headers, are
//! taken like anyone else's.

use std::time::Duration;

use http::HeaderMap;
use tidings_core::standard;
use tidings_engine::{DeliveryId, OrganizationId, OrganizationSerial, Time};
use tidings_events::{
    accepted::Accepted,
    error::{Error, Result},
    formats::Format,
};
use tidings_store::{Event, Tx, Visibility};
use tidings_transport::TEST_SEQUENCE;
use uuid::Uuid;

use super::ingest::Ingest;
use crate::events::Upload;

/// Bounds what organizations that all feed each other can make of one event.
const MAX_FORWARDS: usize = 4;
/// A test leaves no delivery, only the time at which it was sent. No attempt takes longer than
/// this.
const TEST_WINDOW: Duration = Duration::from_secs(60);

pub(super) enum Origin {
    Elsewhere,
    /// Another organization's endpoint sent it. These are the events that it has been so far.
    Forwarded(Vec<(OrganizationSerial, i64)>),
    /// It began in the source's organization, or has been through it. This is the answer, as to a
    /// duplicate.
    Returned(Accepted),
}

/// The delivery that a request says it is.
struct Claim {
    /// `None` if a proxy has left the header out. Only the source's own organization is looked at
    /// then.
    organization: Option<OrganizationId>,
    sequence: i64,
    delivery: Option<DeliveryId>,
    has_webhook_id: bool,
    has_sequence_header: bool,
}

impl Claim {
    /// `None` for a request that cannot be one of ours, which therefore costs no query.
    fn read(headers: &HeaderMap, body: &[u8], brand: &str) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let branded = |name: &str| header(&format!("x-{}-{name}", brand.to_ascii_lowercase()));

        // With no `webhook-id`, only the `tracker` format has the delivery's id, at the start of
        // its body.
        let webhook_id = header(standard::ID.as_str());
        let id = webhook_id
            .map(str::as_bytes)
            .or_else(|| body.strip_prefix(br#"{"id":""#)?.get(..36));
        let id = id.and_then(|id| Uuid::try_parse_ascii(id).ok());
        let delivery = id
            .filter(|id| id.get_version() == Some(uuid::Version::Custom))
            .map(DeliveryId);

        let sequence = branded("sequence").and_then(|sequence| sequence.parse().ok());
        Some(Self {
            organization: branded("organization").and_then(|id| id.parse().ok()),
            sequence: sequence.or(delivery.map(DeliveryId::sequence))?,
            delivery,
            has_webhook_id: webhook_id.is_some(),
            has_sequence_header: sequence.is_some(),
        })
    }

    /// The event that the request is a delivery of, if the claim is true.
    async fn verify(
        &self,
        tx: &Tx,
        sender: OrganizationSerial,
        body: &[u8],
    ) -> Result<Option<Event>> {
        let deliveries = tx.delivery_ids_of_event(sender, self.sequence).await?;
        if deliveries.is_empty() {
            return Ok(None);
        }
        let Some(event) = tx.event(sender, self.sequence, Visibility::ALL).await? else {
            return Ok(None);
        };
        let has_our_id = deliveries.iter().any(|(id, _)| Some(*id) == self.delivery);
        let renders_as_body = |format: &Format| {
            let delivery = deliveries
                .iter()
                .find(|(_, made_in)| **made_in == *format.as_str());
            delivery.is_some_and(|(id, _)| format.render(*id, &event).bytes == body)
        };
        // A receiver may pass the `webhook-id` that it got on with an event of its own, so the id
        // alone proves nothing.
        let is_ours = if has_our_id && self.has_sequence_header {
            true
        } else {
            (has_our_id || !self.has_webhook_id) && Format::ALL.iter().any(renders_as_body)
        };
        Ok(is_ours.then_some(event))
    }
}

impl Ingest {
    /// Says where a verified request to a source of `organization` comes from, and hands its body
    /// back.
    pub(super) async fn trace_back(
        &self,
        organization: OrganizationSerial,
        headers: &HeaderMap,
        body: Upload,
    ) -> Result<(Origin, Upload)> {
        let Some(claim) = Claim::read(headers, &body.bytes, &self.settings.get().brand) else {
            return Ok((Origin::Elsewhere, body));
        };
        let now = self.clock.now();
        let read = async move |tx: Tx| {
            Ok((
                origin(&tx, organization, &claim, &body.bytes, now).await?,
                body,
            ))
        };
        self.long_reads.read(organization, read).await
    }
}

async fn origin(
    tx: &Tx,
    receiver: OrganizationSerial,
    claim: &Claim,
    body: &[u8],
    now: Time,
) -> Result<Origin> {
    let sender = match &claim.organization {
        Some(id) => tx
            .organization(id)
            .await?
            .map(|organization| organization.serial()),
        None => Some(receiver),
    };
    let Some(sender) = sender else {
        return Ok(Origin::Elsewhere);
    };

    let earlier_path = if claim.sequence == TEST_SEQUENCE {
        tx.has_sent_test_since(sender, now - TEST_WINDOW)
            .await?
            .then(Vec::new)
    } else {
        claim
            .verify(tx, sender, body)
            .await?
            .map(|event| event.context.0.forwarded_from)
    };
    let Some(mut path) = earlier_path else {
        return Ok(Origin::Elsewhere);
    };
    path.push((sender, claim.sequence));

    if let Some(&(_, sequence)) = path
        .iter()
        .find(|(organization, _)| *organization == receiver)
    {
        // There is no event for a test, or once retention has removed it.
        let event = tx.event(receiver, sequence, Visibility::ALL).await?;
        let deliveries = event.as_ref().map_or(0, |event| event.deliveries);
        let id = event.map_or_else(|| Uuid::nil().to_string(), |event| event.id);
        return Ok(Origin::Returned(Accepted {
            id,
            sequence,
            deliveries,
            duplicate: true,
        }));
    }
    if path.len() > MAX_FORWARDS {
        let why = "The event has already been forwarded four times between this installation's organizations";
        return Err(Error::Conflict(why.into()));
    }
    Ok(Origin::Forwarded(path))
}
