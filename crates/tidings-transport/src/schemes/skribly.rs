//! Skribly Tracker's signature: an HMAC of the body alone.

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::webhooks;
use tidings_engine::Time;

use super::descriptor::{KeyKind, SchemeDescriptor, Signer};
use crate::message::Message;

pub const SCHEME: SchemeDescriptor = SchemeDescriptor {
    name: "skribly",
    label: "Skribly",
    hint: "The header X-Skribly-Signature",
    key: KeyKind::Secret,
    new_signer: |secret| Ok(Box::new(SkriblySigner(secret.clone()))),
};

struct SkriblySigner(SecretString);

impl Signer for SkriblySigner {
    fn sign(&self, message: &Message<'_>, _: Time, headers: &mut HeaderMap) {
        let signed =
            webhooks::signed_headers(message.event_name, &message.body, self.0.expose_secret());
        // These replace any headers of the same names. The scheme has room for one signature, so
        // during a grace period that of the oldest key stays, which the receiver is sure to know.
        headers.extend(signed.unwrap_or_default());
    }
}
