//! Telling a source's messages apart.
//!
//! A publisher whose id is taken is told so, and can choose another. A source's sender cannot be
//! asked to, and the `id` in its body may be that of an object, shared by many messages. So each
//! message has two ids: the one that it asks for, and a *fallback* that is made from the message.
//! It gets the fallback if another message's event has the first. Both are the same in every retry,
//! which therefore finds its event under one or the other.

use std::sync::Arc;

use tidings_core::Data;
use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{Event, EventContext, Receipt, SameIdEvent};

use super::Draft;

/// The extension that has the id which a message asked for, if its event got the fallback.
pub const ORIGINAL_ID: &str = "originalid";

/// What is known of a draft that came to a source.
#[derive(Clone, Debug)]
pub struct Message {
    /// The same in each retry, and made only of what was signed.
    pub digest: [u8; 16],
    pub fallback_id: String,
    pub id_names: IdNames,
    /// `None` where the signature itself expires, or the body has no time.
    pub expiry: Option<Expiry>,
    /// See [`tidings_store::Context::forwarded_from`].
    pub forwarded_from: Vec<(OrganizationSerial, i64)>,
}

/// What the id that a message asks for can be trusted to name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdNames {
    /// This message, however a retry of it is encoded.
    Message,
    /// This message by its `webhook-id`, which another message's body may happen to have as its
    /// `id`.
    WebhookId,
    /// An event, which the sender may send in several messages.
    Event,
    /// Anything, such as the customer that the message is about.
    Anything,
}

/// How to know a message whose event retention has removed.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub signed_at: Time,
    /// See [`tidings_store::ExpiredQuery::any_until`].
    pub any_until: Option<Time>,
}

impl Message {
    /// Whether the event that has the id which `draft` asks for came from the same message.
    pub fn is_repeat_of(&self, draft: &Draft, earlier: &SameIdEvent) -> bool {
        if earlier.receipt.event_type != draft.event_type {
            return false;
        }
        if earlier.message_digest.as_deref() == Some(&self.digest[..]) {
            return true;
        }
        // The standard envelope has its time to the millisecond, so no finer difference counts.
        let earlier_time = Time::from(earlier.time.timestamp());
        let has_same_time = draft
            .time
            .as_ref()
            .is_none_or(|time| Time::from(time.timestamp()) == earlier_time);
        let says_the_same = earlier.has_same_data && has_same_time && !contradicts(draft, earlier);
        let is_from_another_message = earlier.message_digest.is_some();
        match self.id_names {
            IdNames::Message => true,
            IdNames::WebhookId => !is_from_another_message,
            IdNames::Event => says_the_same,
            IdNames::Anything => says_the_same && !is_from_another_message,
        }
    }
}

/// Whether the two differ in something that both say. One form of body may lack what another has.
fn contradicts(draft: &Draft, earlier: &SameIdEvent) -> bool {
    fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_some_and(|(one, other)| one != other)
    }
    let EventContext {
        resource,
        actor,
        cloud,
        ..
    } = &earlier.context;
    let resource_id = draft.resource.as_ref().map(|named| named.id.as_str());
    differ(draft.subject.as_ref(), earlier.subject.as_ref())
        || differ(resource_id, resource.as_ref().map(|resource| resource.id.as_str()))
        || differ(draft.actor.as_ref(), actor.as_ref())
        // An event from before format version 4 has no digest, and has not kept its extra fields.
        || earlier.message_digest.is_some() && differ(draft.cloud.as_ref(), cloud.as_ref())
}

/// A draft's data, as it is stored.
pub fn stored_bytes(data: Option<&Data>) -> Option<&[u8]> {
    match data? {
        Data::Json(json) => Some(json.as_str().as_bytes()),
        Data::Binary(bytes) => Some(bytes),
    }
}

/// What the store would say of `event`, which is numbered but not yet written, if it were asked for
/// `draft`.
pub fn namesake(event: &Event, draft: &Draft) -> SameIdEvent {
    SameIdEvent {
        receipt: Receipt {
            sequence: event.sequence,
            deliveries: event.deliveries,
            event_type: event.event_type.clone(),
        },
        time: event.time.clone(),
        message_digest: event.message.clone(),
        has_same_data: event.any_data() == draft.data,
        subject: event.subject.clone(),
        context: event.context.0.clone(),
    }
}

/// Keeps the id that a message asked for, which was signed too.
pub fn keep_original_id(event: &mut Event, id: &str) {
    let cloud = Arc::make_mut(event.context.0.cloud.get_or_insert_default());
    cloud.extensions.insert(ORIGINAL_ID.into(), id.into());
}
