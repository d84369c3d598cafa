//! [Standard Webhooks](https://www.standardwebhooks.com) signatures.
//!
//! ```
//! use std::time::{Duration, UNIX_EPOCH};
//! use tidings_core::standard::{self, SigningKey, VerifyingKey};
//!
//! let secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
//! let body = br#"{"type":"invoice.paid"}"#;
//!
//! // The sender
//! let signature = standard::sign(&[SigningKey::from_secret(secret)?], "delivery-1", 1_800_000_000, body);
//! let mut headers = http::HeaderMap::new();
//! headers.insert(standard::ID, "delivery-1".parse()?);
//! headers.insert(standard::TIMESTAMP, 1_800_000_000.into());
//! headers.insert(standard::SIGNATURE, signature.parse()?);
//!
//! // The receiver, which would pass `SystemTime::now()`
//! let now = UNIX_EPOCH + Duration::from_secs(1_800_000_002);
//! standard::verify(&[VerifyingKey::from_secret(secret)?], &headers, body, now)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use ed25519_dalek::Signer;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName};
use sha2::Sha256;

use crate::VerifyError;

/// The header that names the delivery. It is the same in every retry.
pub const ID: HeaderName = HeaderName::from_static("webhook-id");
/// The header with the attempt's time, in Unix seconds.
pub const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
/// The header with the signatures, separated by spaces.
pub const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

/// How far a request's timestamp may be from the receiver's clock, in either direction.
pub const TOLERANCE: Duration = Duration::from_secs(5 * 60);

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Makes signatures. It does not print.
#[derive(Clone)]
pub struct SigningKey(Key<ed25519_dalek::SigningKey>);

/// Checks signatures. It does not print.
#[derive(Clone)]
pub struct VerifyingKey(Key<ed25519_dalek::VerifyingKey>);

#[derive(Clone)]
enum Key<Half> {
    /// For `v1`.
    Secret(Hmac<Sha256>),
    /// For `v1a`.
    Ed25519(Half),
}

/// Why a text cannot be used as a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// Anyone could sign with an empty key.
    #[error("must not be empty")]
    Empty,
    /// The text after the prefix is not base64.
    #[error("must be base64 after its prefix")]
    NotBase64,
    /// The prefix is missing, or the bytes are not a key.
    #[error("must be an Ed25519 key with its prefix")]
    NotEd25519,
    /// It begins with `whpk_`, and whoever knows it could sign.
    #[error("must not be a public key")]
    Public,
}

impl SigningKey {
    /// A key for `v1` signatures: the decoded part of a `whsec_` secret, or the bytes of any other.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        hmac_of(secret).map(Key::Secret).map(Self)
    }

    /// A key for `v1a` signatures: `whsk_` and base64 of an Ed25519 seed, perhaps followed by its
    /// public key.
    ///
    /// ```
    /// use tidings_core::standard::{SigningKey, VerifyingKey};
    ///
    /// let key = SigningKey::from_private_key("whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=")?;
    /// let for_receivers = VerifyingKey::from_public_key(&key.public_key().unwrap())?;
    /// # Ok::<(), tidings_core::standard::KeyError>(())
    /// ```
    pub fn from_private_key(key: &str) -> Result<Self, KeyError> {
        let bytes = decode_key(key, "whsk_")?;
        let seed = bytes
            .first_chunk()
            .filter(|_| matches!(bytes.len(), 32 | 64))
            .ok_or(KeyError::NotEd25519)?;
        Ok(Self(Key::Ed25519(ed25519_dalek::SigningKey::from_bytes(
            seed,
        ))))
    }

    /// `whpk_…`, to give to receivers. `None` for a secret, which has no public half.
    pub fn public_key(&self) -> Option<String> {
        let Key::Ed25519(key) = &self.0 else {
            return None;
        };
        Some(format!("whpk_{}", BASE64.encode(key.verifying_key())))
    }
}

impl VerifyingKey {
    /// A key for `v1` signatures, from the same secret that the sender has.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        hmac_of(secret).map(Key::Secret).map(Self)
    }

    /// A key for `v1a` signatures: `whpk_` and base64 of an Ed25519 public key.
    pub fn from_public_key(key: &str) -> Result<Self, KeyError> {
        decode_key(key, "whpk_")?[..]
            .try_into()
            .map(Key::Ed25519)
            .map(Self)
            .map_err(|_| KeyError::NotEd25519)
    }
}

fn decode_key(key: &str, prefix: &str) -> Result<Vec<u8>, KeyError> {
    BASE64
        .decode(key.strip_prefix(prefix).ok_or(KeyError::NotEd25519)?)
        .map_err(|_| KeyError::NotBase64)
}

fn hmac_of(secret: &str) -> Result<Hmac<Sha256>, KeyError> {
    if secret.starts_with("whpk_") {
        return Err(KeyError::Public);
    }
    let key = if secret.starts_with("whsec_") {
        decode_key(secret, "whsec_")?
    } else {
        secret.into()
    };
    Hmac::new_from_slice(&key)
        .ok()
        .filter(|_| !key.is_empty())
        .ok_or(KeyError::Empty)
}

/// What is signed, in parts.
fn content<'a>(id: &'a str, timestamp: &'a str, body: &'a [u8]) -> [&'a [u8]; 5] {
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body]
}

fn mac_over(key: &Hmac<Sha256>, content: [&[u8]; 5]) -> Hmac<Sha256> {
    content.iter().fold(key.clone(), Mac::chain_update)
}

/// The value of the `webhook-signature` header: one entry for each key. `timestamp` is in Unix
/// seconds.
pub fn sign(keys: &[SigningKey], id: &str, timestamp: u64, body: &[u8]) -> String {
    let timestamp = timestamp.to_string();
    let content = content(id, &timestamp, body);
    let entry = |key: &SigningKey| match &key.0 {
        Key::Secret(key) => format!(
            "v1,{}",
            BASE64.encode(mac_over(key, content).finalize().into_bytes())
        ),
        Key::Ed25519(key) => format!(
            "v1a,{}",
            BASE64.encode(key.sign(&content.concat()).to_bytes())
        ),
    };
    keys.iter().map(entry).collect::<Vec<_>>().join(" ")
}

/// Checks that one of the request's first 16 signatures was made with one of `keys`, and that its
/// timestamp is within [`TOLERANCE`] of `now`. `body` must be the bytes as they arrived. Secrets
/// are compared in constant time.
pub fn verify(
    keys: &[VerifyingKey],
    headers: &HeaderMap,
    body: &[u8],
    now: SystemTime,
) -> Result<(), VerifyError> {
    let header = |name: HeaderName| {
        headers
            .get(&name)
            .and_then(|value| value.to_str().ok())
            .ok_or(VerifyError::MissingHeader(name))
    };
    let (id, timestamp, signatures) = (header(ID)?, header(TIMESTAMP)?, header(SIGNATURE)?);
    let sent_at = timestamp
        .parse()
        .ok()
        .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    let sent_at = sent_at.ok_or(VerifyError::InvalidTimestamp)?;

    let content = content(id, timestamp, body);
    let entries = |version: &'static str| {
        signatures
            .split(' ')
            .take(16)
            .filter_map(move |entry| BASE64.decode(entry.strip_prefix(version)?).ok())
    };
    let signed_with = |key: &VerifyingKey| match &key.0 {
        Key::Secret(key) => {
            let mac = mac_over(key, content);
            entries("v1,").any(|signature| mac.clone().verify_slice(&signature).is_ok())
        }
        Key::Ed25519(key) => {
            let mut signatures = entries("v1a,")
                .filter_map(|bytes| ed25519_dalek::Signature::from_slice(&bytes).ok());
            signatures.any(|signature| key.verify_strict(&content.concat(), &signature).is_ok())
        }
    };
    if !keys.iter().any(signed_with) {
        return Err(VerifyError::Mismatch);
    }
    if now
        .duration_since(sent_at)
        .unwrap_or_else(|ahead| ahead.duration())
        > TOLERANCE
    {
        return Err(VerifyError::OutsideTolerance);
    }
    Ok(())
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").finish_non_exhaustive()
    }
}

impl fmt::Debug for VerifyingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifyingKey").finish_non_exhaustive()
    }
}
