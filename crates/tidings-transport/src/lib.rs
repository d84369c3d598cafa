//! One attempt on the wire: authenticate, sign, resolve the name, check every address, connect to
//! one that was checked, and send.
//!
//! A [`Recipient`] is an endpoint's URL and secrets, ready for use. It makes the request for a
//! [`Message`], and [`Transport::send`] carries that to the receiver. An attempt gives a [`Reply`],
//! never an error. Nothing here follows a redirect or reads a proxy variable.
//!
//! The [`schemes`] also verify the requests that sources receive, so that each is described once.
//!
//! This crate knows no store, no event and no clock. It is internal to the `tidings` program, and
//! its API may change in any release.

mod connection;
mod dial;
mod guarded_bytes;
mod message;
mod pool;
mod progress;
mod proxy;
mod recipient;
mod redactor;
mod redirect;
mod reply;
mod request;
mod resolver;
mod response;
pub mod schemes;
mod signers;
mod system_error;
mod tls;
mod transport;

pub use guarded_bytes::with_guard;
pub use message::{Branding, Contents, Message, TEST_SEQUENCE, is_reserved_header};
pub use proxy::Proxy;
pub use recipient::{Recipient, RecipientSecrets, Unusable};
pub use redactor::Redactor;
pub use reply::{Failure, OwnFault, Reply};
pub use request::RequestSource;
pub use resolver::{Resolve, SystemResolver};
pub use signers::{Signers, SigningKeys};
pub use transport::{Timer, Transport, TransportSettings};
