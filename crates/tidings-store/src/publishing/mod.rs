//! What keeps an event from being lost, stored twice or given to the wrong organization on its way
//! into a stream.
//!
//! Events come from the API, from the outbox and from sources. A *message* is one signed request
//! that a source has received.

mod deleted_organizations;
mod expired_messages;
mod idempotency;
mod messages;
mod own_deliveries;
mod room;

pub use deleted_organizations::{CreationMark, DeletedOrganization};
pub use expired_messages::ExpiredMessageQuery;
pub use idempotency::{IdempotencyKey, KeyedAnswer, KeyedEvent};
pub use messages::{MessageQuery, SameIdEvent};
