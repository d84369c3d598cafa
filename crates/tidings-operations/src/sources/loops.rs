//! Recognizing this installation's own deliveries when they arrive at one of its sources.
//!
//! One organization may feed another that way. Each such event remembers its *path*: the events
//! that it was forwarded from. It is not stored again in an organization that it has already been
//! through.
//!
//! The headers only say where to look. A request counts as our own if the store has the delivery
//! that it claims to be, so another installation's deliveries, which have the same headers, are
//! taken like anyone else's.

use std::{sync::Arc, time::Duration};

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
use uuid::{Uuid, fmt::Hyphenated};

/// Limits how often an event is forwarded, and so how many copies of it organizations that all feed
/// each other can make.
const MAX_FORWARDS: usize = 4;
/// A test send leaves no delivery, only the time at which it was sent. A request can be that test
/// for this long afterwards, since no attempt takes longer.
const TEST_WINDOW: Duration = Duration::from_secs(60);

/// The organization and sequence of each event on a path, oldest first.
type ForwardingPath = Vec<(OrganizationSerial, i64)>;

/// Where a request to a source comes from.
pub(super) enum Origin {
    /// The request is not a delivery of this installation's.
    Elsewhere,
    /// The request is a delivery of another organization's event, which is the last on this path.
    Forwarded(ForwardingPath),
    /// The event began in the source's organization, or has been through it. The sender is told
    /// that it is this duplicate.
    Returned(Accepted),
}

/// The delivery that a request says it is.
pub(super) struct DeliveryClaim {
    /// The sending organization, or `None` if a proxy has left its header out. Only the source's
    /// own organization is looked at then.
    organization: Option<OrganizationId>,
    sequence: i64,
    delivery: Option<DeliveryId>,
    has_webhook_id: bool,
    has_sequence_header: bool,
    /// The request says that it is a batch, whose id has its first member's sequence.
    is_batch: bool,
}

impl DeliveryClaim {
    /// Returns `None` for a request that cannot be one of ours, which therefore costs no query.
    pub(super) fn parse(headers: &HeaderMap, body: &[u8], brand: &str) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let branded_header =
            |name: &str| header(&format!("x-{}-{name}", brand.to_ascii_lowercase()));

        let webhook_id = header(standard::ID.as_str());
        let delivery = claimed_delivery_id(webhook_id, body);

        let header_sequence = branded_header("sequence").and_then(|text| text.parse().ok());
        Some(Self {
            organization: branded_header("organization").and_then(|id| id.parse().ok()),
            sequence: header_sequence.or(delivery.map(DeliveryId::sequence))?,
            delivery,
            has_webhook_id: webhook_id.is_some(),
            has_sequence_header: header_sequence.is_some(),
            is_batch: branded_header("batch").is_some(),
        })
    }

    /// Returns the event that the request is a delivery of, if the claim is true.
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
        let Some(event) = tx.event(sender, self.sequence, &Visibility::ALL).await? else {
            return Ok(None);
        };

        if self.is_batch {
            let begins_body = |(id, format_name): &(DeliveryId, Arc<str>)| {
                let first_member =
                    Format::find(format_name).map(|format| format.render(*id, &event).bytes);
                first_member.is_some_and(|member| body.get(1..=member.len()) == Some(&member))
            };
            return Ok(deliveries.iter().any(begins_body).then_some(event));
        }

        // A receiver may pass on the `webhook-id` that it got with an event of its own, so the id
        // alone proves nothing. The sequence header or the body must match too.
        let has_our_id = deliveries.iter().any(|(id, _)| Some(*id) == self.delivery);
        if has_our_id && self.has_sequence_header {
            return Ok(Some(event));
        }
        if !has_our_id && self.has_webhook_id {
            return Ok(None);
        }

        let renders_as_body = |format: &Format| {
            let delivery = deliveries
                .iter()
                .find(|(_, format_name)| **format_name == *format.as_str());
            delivery.is_some_and(|(id, _)| format.render(*id, &event).bytes == body)
        };
        let has_our_body = Format::ALL.iter().any(renders_as_body);
        Ok(has_our_body.then_some(event))
    }
}

/// Returns the id that a request gives itself, if that has the form of a delivery's id.
fn claimed_delivery_id(webhook_id: Option<&str>, body: &[u8]) -> Option<DeliveryId> {
    let text = match webhook_id {
        Some(id) => id.as_bytes(),
        // With no `webhook-id`, only the `tracker` format has the delivery's id, at the start of
        // its body.
        None => body
            .strip_prefix(br#"{"id":""#)?
            .get(..Hyphenated::LENGTH)?,
    };
    let id = Uuid::try_parse_ascii(text).ok()?;
    let is_delivery_id = id.get_version() == Some(uuid::Version::Custom);
    is_delivery_id.then_some(DeliveryId(id))
}

/// Says where a request to a source of `receiver` comes from. It fails if the event has been
/// forwarded too often.
pub(super) async fn find_origin(
    tx: &Tx,
    receiver: OrganizationSerial,
    claim: &DeliveryClaim,
    body: &[u8],
    now: Time,
) -> Result<Origin> {
    let sender = match &claim.organization {
        Some(id) => match tx.organization(id).await? {
            Some(organization) => organization.serial(),
            None => return Ok(Origin::Elsewhere),
        },
        None => receiver,
    };

    let earlier_path = if claim.sequence == TEST_SEQUENCE {
        let has_sent_test = tx.has_sent_test_since(sender, now - TEST_WINDOW).await?;
        has_sent_test.then(Vec::new)
    } else {
        let event = claim.verify(tx, sender, body).await?;
        event.map(|event| event.context.0.forwarded_from)
    };
    let Some(mut path) = earlier_path else {
        return Ok(Origin::Elsewhere);
    };
    if claim.is_batch {
        // Each member has a path of its own, and the one event that they would become can keep only one.
        let reason = "A source does not take this installation's own batches, since it could not tell which of \
                      their events have been here before. Set the sending endpoint's batch to null";
        return Err(Error::Conflict(reason.into()));
    }
    path.push((sender, claim.sequence));

    let earlier_visit = path
        .iter()
        .find(|(organization, _)| *organization == receiver);
    if let Some(&(_, sequence)) = earlier_visit {
        let duplicate = duplicate_of(tx, receiver, sequence).await?;
        return Ok(Origin::Returned(duplicate));
    }
    if path.len() > MAX_FORWARDS {
        let reason = "The event has already been forwarded four times between this \
                      installation's organizations";
        return Err(Error::Conflict(reason.into()));
    }
    Ok(Origin::Forwarded(path))
}

/// Describes an organization's event as a publisher of its duplicate would see it.
async fn duplicate_of(
    tx: &Tx,
    organization: OrganizationSerial,
    sequence: i64,
) -> Result<Accepted> {
    let (id, deliveries) = match tx.event(organization, sequence, &Visibility::ALL).await? {
        Some(event) => (event.id, event.deliveries),
        // There is no event for a test, or once retention has removed it.
        None => (Uuid::nil().to_string(), 0),
    };
    Ok(Accepted {
        id,
        sequence,
        deliveries,
        duplicate: true,
    })
}
