//! What keeps an event from being lost, stored twice or given to the wrong owner on its way into a
//! stream.

mod deleted_organizations;
mod expired_messages;
mod idempotency;
mod messages;
mod own_deliveries;

pub use deleted_organizations::{CreationMark, DeletedOrganization};
pub use expired_messages::ExpiredQuery;
pub use idempotency::{IdempotencyKey, KeyedAnswer, KeyedEvent};
pub use messages::{MessageQuery, Namesake};
