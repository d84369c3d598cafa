//! The two schemes of Standard Webhooks. They share the header `webhook-signature`, which has an
//! entry for each scheme and key.

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::{self, SigningKey};
use tidings_engine::Time;

use super::descriptor::{KeyKind, SchemeDescriptor, Signer};
use crate::message::{Message, printable};

pub const HMAC: SchemeDescriptor = SchemeDescriptor {
    name: "standard",
    label: "Standard Webhooks",
    hint: "HMAC-SHA256, with the secret",
    key: KeyKind::Secret,
    new_signer: with_secret,
};

pub const ED25519: SchemeDescriptor = SchemeDescriptor {
    name: "ed25519",
    label: "Ed25519",
    hint: "Verified with a public key",
    key: KeyKind::PrivateKey,
    new_signer: with_private_key,
};

fn with_secret(secret: &SecretString) -> Result<Box<dyn Signer>, String> {
    let key = SigningKey::from_secret(secret.expose_secret()).map_err(|why| why.to_string())?;
    Ok(Box::new(key))
}

fn with_private_key(private_key: &SecretString) -> Result<Box<dyn Signer>, String> {
    let key =
        SigningKey::from_private_key(private_key.expose_secret()).map_err(|why| why.to_string())?;
    Ok(Box::new(key))
}

impl Signer for SigningKey {
    fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap) {
        let id = message.id.to_string();
        let timestamp = now.since(Time::EPOCH).as_secs();
        let mut entries = standard::sign(std::slice::from_ref(self), &id, timestamp, &message.body);
        if let Some(earlier) = headers
            .get(standard::SIGNATURE)
            .and_then(|value| value.to_str().ok())
        {
            entries = format!("{earlier} {entries}");
        }

        headers.insert(standard::ID, printable(&id));
        headers.insert(standard::TIMESTAMP, timestamp.into());
        headers.insert(standard::SIGNATURE, printable(&entries));
    }
}
