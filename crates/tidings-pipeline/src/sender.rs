//! The stages of an attempt: render, authenticate, describe, sign, and send.
//!
//! The event's format renders the body, and `tidings-transport` does the rest. This module joins
//! the two, and decrypts the endpoint's secrets for them.
//!
//! The first four stages run only once there is a connection, which keeps a waiting attempt from
//! holding its body. An attempt that was given no event reads it from the store then, and holds
//! neither it nor the body while it waits for the receiver.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request};
use tidings_engine::{DeliveryId, ErrorCode, OrganizationSerial, Time, batch::BatchIdentity};
use tidings_events::{formats::Format, trace};
use tidings_store::{Attempt, Delivery, Endpoint, Event, Tx};
use tidings_transport::{
    Contents, Failure, Message, Recipient, Reply, RequestSource, Timer, Transport, Unusable,
    schemes::Scheme, with_guard,
};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    directory::Target,
    long_reads::LongReads,
    quota::Quota,
    settings::CurrentSettings,
    turns::Turn,
    vault::{Vault, endpoint_secrets},
};

/// The time between the ends of two attempts that have timed out.
const TIMEOUT_SPACING: Duration = Duration::from_millis(8);

/// A delivery to send. Without an `event`, the attempt reads the delivery's from the store.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub delivery: &'a Delivery,
    pub event: Option<&'a Event>,
}

/// What one attempt sends.
#[derive(Clone, Copy)]
pub enum Load<'a> {
    Single(&'a Outgoing<'a>),
    /// The members, oldest first. There must be at least one, and all must have the same format.
    Batch(&'a [Outgoing<'a>]),
}

impl<'a> Load<'a> {
    fn deliveries(self) -> &'a [Outgoing<'a>] {
        match self {
            Self::Single(outgoing) => std::slice::from_ref(outgoing),
            Self::Batch(members) => members,
        }
    }

    fn first(self) -> &'a Delivery {
        self.deliveries()[0].delivery
    }
}

pub struct Sender {
    transport: Arc<Transport>,
    long_reads: LongReads,
    vault: Vault,
    settings: CurrentSettings,
    clock: Clock,
    /// Gives the attempts that have timed out their turns to end.
    timeouts: Quota,
    stopping: CancellationToken,
}

impl Sender {
    pub fn new(
        transport: Arc<Transport>,
        long_reads: LongReads,
        vault: Vault,
        settings: CurrentSettings,
        clock: Clock,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            transport,
            long_reads,
            vault,
            settings,
            clock,
            timeouts: Quota::new("timeouts", 1, 1),
            stopping,
        }
    }

    /// Makes one attempt. It records nothing.
    pub async fn send(&self, target: &Target, load: Load<'_>) -> Reply {
        let delivery = load.first();
        // The receiver checks the timestamp against its own clock, so a correction of this
        // machine's must count at once.
        let signed_at = self.clock.wall();

        let prepared = target
            .recipient
            .get_or_init(|| Box::new(self.prepare(&target.endpoint)));
        let recipient = match &**prepared {
            Ok(recipient) => recipient,
            Err(failure) => return failure.clone().into(),
        };
        // A delivery keeps the format that its endpoint had when it was made.
        let Some(format) = Format::find(&delivery.format) else {
            let message = "The delivery's format is not known to this server";
            return Failure::new(ErrorCode::Connection, message).into();
        };

        let source = AttemptRequest {
            sender: self,
            recipient,
            format,
            load,
            signed_at,
        };
        let timer = AttemptTimer {
            sender: self,
            organization: delivery.organization,
        };
        self.transport
            .send(recipient, &source, target.policy.timeout, &timer)
            .await
    }

    /// Decrypts an endpoint's secrets and parses its URL.
    fn prepare(&self, endpoint: &Endpoint) -> Result<Recipient, Failure> {
        let schemes: Option<Vec<_>> = endpoint
            .signatures
            .iter()
            .map(|name| Scheme::find(name))
            .collect();
        let secrets = endpoint_secrets::decrypt(endpoint, &self.vault);
        let recipient = match (schemes, secrets) {
            (Some(schemes), Some(secrets)) => {
                self.transport.recipient(&endpoint.id, &schemes, &secrets)
            }
            _ => Err(Unusable::Damaged),
        };

        recipient.map_err(|unusable| match unusable {
            Unusable::Unsafe(why) => {
                Failure::new(ErrorCode::UnsafeDestination, format!("The URL {why}"))
            }
            Unusable::Damaged => {
                tracing::error!(
                    endpoint = %endpoint.id,
                    "an endpoint's stored secrets are damaged"
                );
                let message = "The endpoint's URL, secret or authHeader cannot be read; \
                               set them again";
                Failure::new(ErrorCode::Connection, message)
            }
        })
    }
}

/// The first stage, which `tidings listen` shares.
pub fn render(format: Format, id: DeliveryId, sequence: i64, event: &Event) -> Message<'_> {
    let body = format.render(id, event);
    Message {
        id,
        sequence,
        organization_id: &event.context.organization.id,
        contents: Contents::Event {
            name: body.event_name,
        },
        content_type: body.content_type,
        body: body.bytes,
    }
}

/// A reply from `target` as the history keeps it.
pub fn stored_attempt(target: &Target, reply: Reply, started_at: Time, ended_at: Time) -> Attempt {
    let duration_ms = ended_at.since(started_at).as_millis();
    Attempt {
        started_at,
        duration_ms: duration_ms.try_into().unwrap_or(u32::MAX),
        response_code: reply.status,
        response_body: reply.status.is_some().then_some(reply.body),
        error: reply.failure.map(|failure| failure.message),
        generation: Some(target.endpoint.generation),
    }
}

/// All that one attempt's request is made from.
struct AttemptRequest<'a> {
    sender: &'a Sender,
    recipient: &'a Recipient,
    format: Format,
    load: Load<'a>,
    signed_at: Time,
}

impl AttemptRequest<'_> {
    /// Renders the load. `read` has the events that it lacks, in their order.
    fn render<'a>(&'a self, read: &'a [Event]) -> (Message<'a>, Option<&'a str>) {
        let mut read = read.iter();
        let mut events = self
            .load
            .deliveries()
            .iter()
            .map(|outgoing| {
                let event = outgoing.event.or_else(|| read.next());
                (
                    outgoing.delivery.id,
                    event.expect("each missing event has been read"),
                )
            })
            .peekable();
        let first = self.load.first();
        let &(_, first_event) = events.peek().expect("a load is never empty");

        let Load::Batch(members) = self.load else {
            let message = render(self.format, first.id, first.sequence, first_event);
            return (message, first_event.context.trace.as_deref());
        };
        let ids: Vec<_> = members.iter().map(|member| member.delivery.id).collect();
        let message = Message {
            id: BatchIdentity::of(&ids).id,
            sequence: first.sequence,
            organization_id: &first_event.context.organization.id,
            contents: Contents::Batch {
                members: members.len(),
            },
            content_type: self.format.batch_content_type.unwrap_or_default(),
            body: self.format.render_batch(events),
        };
        // A request can continue only one trace, and a batch's members each have their own.
        (message, None)
    }

    fn request_of(&self, read: &[Event]) -> Request<Bytes> {
        let Self {
            sender, recipient, ..
        } = self;
        let (message, trace_parent) = self.render(read);

        let mut headers = recipient.headers();
        if let Some(parent) = trace_parent
            && let Ok(value) = HeaderValue::try_from(parent)
        {
            headers.insert(trace::TRACEPARENT, value);
        }

        // A later stage replaces an earlier one's header of the same name.
        recipient.authenticate(&mut headers);
        let branding = &sender.settings.get().branding;
        branding.describe(&message, sender.transport.public_host(), &mut headers);
        recipient.sign(&message, self.signed_at, &mut headers);
        recipient.request(headers, message.body)
    }

    /// Reads the events that the load lacks. The turn must last for as long as the body that is made
    /// from them.
    async fn read_events(&self) -> Result<(Vec<Event>, Turn), Failure> {
        let organization = self.load.first().organization;
        let lacking = self
            .load
            .deliveries()
            .iter()
            .filter(|outgoing| outgoing.event.is_none());
        let sequences: Vec<_> = lacking.map(|outgoing| outgoing.delivery.sequence).collect();
        let read = async move |tx: Tx| Ok(tx.events_to_send(organization, &sequences).await?);

        let (found, turn) = self
            .sender
            .long_reads
            .read_and_keep_turn(organization, read)
            .await
            .map_err(|error| {
                tracing::error!(%error, "a delivery's event could not be read");
                Failure::no_request("The event could not be read")
            })?;
        let events: Option<Vec<_>> = found
            .into_iter()
            .map(|event| event.filter(|event| !event.is_erased))
            .collect();
        // The lane will find that the delivery has gone too.
        let events = events.ok_or_else(|| Failure::no_request("The event is no longer stored"))?;
        Ok((events, turn))
    }
}

impl RequestSource for AttemptRequest<'_> {
    async fn request(&self) -> Result<Request<Bytes>, Failure> {
        if !self.is_body_borrowed() {
            return Ok(self.request_of(&[]));
        }
        // This future is boxed so that it adds nothing to the usual attempt.
        let (events, turn) = Box::pin(self.read_events()).await?;
        Ok(self.request_of(&events).map(|body| with_guard(body, turn)))
    }

    fn is_body_borrowed(&self) -> bool {
        self.load
            .deliveries()
            .iter()
            .any(|outgoing| outgoing.event.is_none())
    }

    async fn body(&self) -> Result<Bytes, Failure> {
        let (events, turn) = self.read_events().await?;
        let (message, _) = self.render(&events);
        Ok(with_guard(message.body.into(), turn))
    }
}

struct AttemptTimer<'a> {
    sender: &'a Sender,
    organization: OrganizationSerial,
}

impl Timer for AttemptTimer<'_> {
    fn steady(&self) -> Time {
        self.sender.clock.steady()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        self.sender.clock.sleep(duration)
    }

    /// Attempts that began together time out together, and closing, recording and replacing
    /// thousands at once would stall everyone. So each waits for its turn, or for a stop.
    async fn wait_to_close(&self) {
        let take_turn = async {
            let _permit = self.sender.timeouts.acquire(self.organization, 1).await;
            tokio::time::sleep(TIMEOUT_SPACING).await;
        };
        self.sender.stopping.run_until_cancelled(take_turn).await;
    }
}
