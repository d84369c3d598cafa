//! The keys with which `verify` checks signatures.

use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::VerifyingKey;

use super::signature::Signature;

/// A key for one kind of signature. A signing secret serves as both a `Standard` and a `Skribly`
/// key.
pub enum Key {
    Standard(SecretString),
    Ed25519(Box<VerifyingKey>),
    Skribly(SecretString),
}

impl Key {
    /// The kind of signature that this key checks.
    pub fn signature(&self) -> Signature {
        match self {
            Self::Standard(_) => Signature::Standard,
            Self::Ed25519(_) => Signature::Ed25519,
            Self::Skribly(_) => Signature::Skribly,
        }
    }

    /// Says how the signature is made, for a user whose own code rejects a valid request.
    pub fn explanation(&self) -> &'static str {
        match self {
            Self::Standard(secret) if secret.expose_secret().starts_with("whsec_") => {
                "It signs `id.timestamp.body`, and its key is the base64 after `whsec_` decoded, \
                 not the secret's text."
            }
            Self::Standard(_) => "It signs `id.timestamp.body`, and its key is the secret's text.",
            Self::Ed25519(_) => "It signs `id.timestamp.body`.",
            Self::Skribly(_) => {
                "It signs the body alone, and its key is the secret's text as it is."
            }
        }
    }
}
