//! The two schemes of Standard Webhooks. They share the header `webhook-signature`, which has an
//! entry for each scheme and key.
//!
//! Ed25519 has two entries. The specification describes `v1a`, but the official libraries verify
//! only `v2a`, which also covers the endpoint's id.

use std::{slice, time::UNIX_EPOCH};

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{
    VerifyError,
    standard::{self, KeyError, SigningKey, VerifyingKey},
};
use tidings_engine::{EndpointId, Time};

use super::descriptor::{KeyKind, Receiving, SchemeDescriptor, Signer, Verifier};
use crate::message::{Message, printable};

pub(super) const PUBLIC_KEY_PREFIX: &str = "whpk_";

pub const HMAC: SchemeDescriptor = SchemeDescriptor {
    name: "standard",
    label: "Standard Webhooks",
    hint: "HMAC-SHA256, with the secret",
    key: KeyKind::Secret,
    new_signer: with_secret,
    receiving: Some(Receiving {
        new_verifier,
        signs_id: true,
        signs_time: true,
        is_used_by_tracker: false,
    }),
};

pub const ED25519: SchemeDescriptor = SchemeDescriptor {
    name: "ed25519",
    label: "Ed25519",
    hint: "Verified with a public key",
    key: KeyKind::PrivateKey,
    new_signer: with_private_key,
    // A source receives these signatures under the name `standard`, with a public key.
    receiving: None,
};

fn with_secret(secret: &SecretString, _: &EndpointId) -> Result<Box<dyn Signer>, String> {
    let key = SigningKey::from_secret(secret.expose_secret()).map_err(|why| why.to_string())?;
    Ok(Box::new(key))
}

fn with_private_key(
    private_key: &SecretString,
    endpoint: &EndpointId,
) -> Result<Box<dyn Signer>, String> {
    let signer = Ed25519Signer::new(private_key.expose_secret(), endpoint);
    Ok(Box::new(signer.map_err(|why| why.to_string())?))
}

/// Takes a secret for HMAC signatures, or a public key for Ed25519 ones.
fn new_verifier(key: &SecretString) -> Result<Box<dyn Verifier>, KeyError> {
    let text = key.expose_secret();
    let key = if text.starts_with(PUBLIC_KEY_PREFIX) {
        VerifyingKey::from_public_key(text)?
    } else {
        VerifyingKey::from_secret(text)?
    };
    Ok(Box::new(key))
}

impl Signer for SigningKey {
    fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap) {
        let id = message.id.to_string();
        let timestamp = now.since(Time::EPOCH).as_secs();
        let entry = standard::sign(slice::from_ref(self), &id, timestamp, &message.body);

        headers.insert(standard::ID, printable(&id));
        headers.insert(standard::TIMESTAMP, timestamp.into());
        append_entry(headers, entry);
    }
}

struct Ed25519Signer {
    key: SigningKey,
    /// The endpoint's id as `v2a` signs it.
    endpoint_id: String,
}

impl Ed25519Signer {
    fn new(private_key: &str, endpoint: &EndpointId) -> Result<Self, KeyError> {
        Ok(Self {
            key: SigningKey::from_private_key(private_key)?,
            // The libraries refuse an id with a dot. No id has a percent sign, so no two collide.
            endpoint_id: endpoint.as_str().replace('.', "%2E"),
        })
    }
}

impl Signer for Ed25519Signer {
    fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap) {
        self.key.sign(message, now, headers);

        let id = message.id.to_string();
        let timestamp = now.since(Time::EPOCH).as_secs();
        let entry = standard::sign_v2a(&self.key, &self.endpoint_id, &id, timestamp, &message.body);
        append_entry(headers, entry.expect("the key was made from a private key"));
    }
}

fn append_entry(headers: &mut HeaderMap, entry: String) {
    let earlier = headers.get(standard::SIGNATURE);
    let entries = match earlier.and_then(|value| value.to_str().ok()) {
        Some(earlier) => format!("{earlier} {entry}"),
        None => entry,
    };
    headers.insert(standard::SIGNATURE, printable(&entries));
}

impl Verifier for VerifyingKey {
    fn verify(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), VerifyError> {
        let now = UNIX_EPOCH + now.since(Time::EPOCH);
        standard::verify(slice::from_ref(self), headers, body, now)
    }
}
