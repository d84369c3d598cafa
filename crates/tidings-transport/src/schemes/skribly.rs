//! Skribly Tracker's signature: an HMAC of the body alone.

use crate::message::Contents;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{VerifyError, standard::KeyError, webhooks};
use tidings_engine::Time;

use super::{
    descriptor::{KeyKind, Receiving, SchemeDescriptor, Signer, Verifier},
    standard_webhooks::PUBLIC_KEY_PREFIX,
};
use crate::message::Message;

pub const SCHEME: SchemeDescriptor = SchemeDescriptor {
    name: "skribly",
    label: "Skribly",
    hint: "The header X-Skribly-Signature",
    key: KeyKind::Secret,
    new_signer: |secret, _| Ok(Box::new(SkriblyKey(secret.clone()))),
    receiving: Some(Receiving {
        new_verifier,
        signs_id: false,
        signs_time: false,
        is_used_by_tracker: true,
    }),
};

fn new_verifier(secret: &SecretString) -> Result<Box<dyn Verifier>, KeyError> {
    // Anyone could sign with a public key that was taken for a secret.
    if secret.expose_secret().starts_with(PUBLIC_KEY_PREFIX) {
        return Err(KeyError::Public);
    }
    Ok(Box::new(SkriblyKey(secret.clone())))
}

struct SkriblyKey(SecretString);

impl Signer for SkriblyKey {
    fn sign(&self, message: &Message<'_>, _: Time, headers: &mut HeaderMap) {
        let event_name = match message.contents {
            Contents::Event { name } => name,
            Contents::Batch { .. } => "",
        };
        let signed = webhooks::signed_headers(event_name, &message.body, self.0.expose_secret());
        // These replace any headers of the same names. The scheme has room for one signature, so
        // during a grace period that of the oldest key stays, which the receiver is sure to know.
        for (name, value) in &signed.unwrap_or_default() {
            // A batch has no header that names an event.
            if !value.is_empty() {
                headers.insert(name, value.clone());
            }
        }
    }
}

impl Verifier for SkriblyKey {
    fn verify(&self, headers: &HeaderMap, body: &[u8], _: Time) -> Result<(), VerifyError> {
        webhooks::verify_webhook_request(body, headers, self.0.expose_secret())
    }
}
