//! The stages of an attempt: render, authenticate, describe, sign, and send.
//!
//! The event's format renders the body, and `tidings-transport` does the rest. This module joins
//! the two, and decrypts the endpoint's secrets for them.
//!
//! The first four stages cannot fail or wait, so they run only once there is a connection, which
//! keeps a waiting attempt from holding its body. A stage that can fail or wait, such as a script
//! or a request for a token, belongs in [`Sender::send`] before the transport is called.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request};
use tidings_engine::{DeliveryId, ErrorCode, OrganizationSerial, Time};
use tidings_events::{formats::Format, trace};
use tidings_store::{Attempt, Delivery, Endpoint, Event};
use tidings_transport::{
    Failure, Message, Recipient, Reply, Timer, Transport, Unusable, schemes::Scheme,
};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    directory::Target,
    quota::Quota,
    settings::CurrentSettings,
    vault::{Vault, endpoint_secrets},
};

/// The time between the ends of two attempts that have timed out.
const TIMEOUT_SPACING: Duration = Duration::from_millis(8);

pub struct Sender {
    transport: Arc<Transport>,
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
        vault: Vault,
        settings: CurrentSettings,
        clock: Clock,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            transport,
            vault,
            settings,
            clock,
            timeouts: Quota::new("timeouts", 1, 1),
            stopping,
        }
    }

    /// Makes one attempt. It records nothing.
    pub async fn send(&self, target: &Target, delivery: &Delivery, event: &Event) -> Reply {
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

        let request = || {
            let message = render(format, delivery.id, delivery.sequence, event);
            self.request(recipient, message, event, signed_at)
        };
        let timer = AttemptTimer {
            sender: self,
            organization: delivery.organization,
        };
        self.transport
            .send(recipient, request, target.policy.timeout, &timer)
            .await
    }

    fn request(
        &self,
        recipient: &Recipient,
        message: Message<'_>,
        event: &Event,
        signed_at: Time,
    ) -> Request<Bytes> {
        let mut headers = recipient.headers();
        if let Some(parent) = &event.context.trace
            && let Ok(value) = HeaderValue::try_from(&**parent)
        {
            headers.insert(trace::TRACEPARENT, value);
        }

        // A later stage replaces an earlier one's header of the same name.
        recipient.authenticate(&mut headers);
        self.settings
            .get()
            .branding
            .describe(&message, self.transport.public_host(), &mut headers);
        recipient.sign(&message, signed_at, &mut headers);
        recipient.request(headers, message.body)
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
        event_name: body.event_name,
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
