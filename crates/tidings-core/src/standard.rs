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
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName};
use sha2::Sha256;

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
pub struct SigningKey(Hmac<Sha256>);

/// Checks signatures. It does not print.
#[derive(Clone)]
pub struct VerifyingKey(Hmac<Sha256>);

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
}

/// Why a request is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// One of the three headers is absent, or is not text.
    #[error("the {0} header is missing")]
    MissingHeader(HeaderName),
    /// The timestamp is not a whole number of seconds.
    #[error("the webhook-timestamp header is not a Unix time in seconds")]
    InvalidTimestamp,
    /// The signature is right, but the request is a replay or a clock is wrong.
    #[error("the webhook-timestamp header is more than five minutes from the current time")]
    OutsideTolerance,
    /// The key is another one, or the id, timestamp or body was changed.
    #[error("no signature matches")]
    Mismatch,
}

impl SigningKey {
    /// A key for `v1` signatures: the decoded part of a `whsec_` secret, or the bytes of any other.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        hmac_of(secret).map(Self)
    }
}

impl VerifyingKey {
    /// A key for `v1` signatures, from the same secret that the sender has.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        hmac_of(secret).map(Self)
    }
}

fn hmac_of(secret: &str) -> Result<Hmac<Sha256>, KeyError> {
    let key = match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64.decode(encoded).map_err(|_| KeyError::NotBase64)?,
        None => secret.as_bytes().to_vec(),
    };
    Hmac::new_from_slice(&key).ok().filter(|_| !key.is_empty()).ok_or(KeyError::Empty)
}

fn mac_over(key: &Hmac<Sha256>, id: &str, timestamp: &str, body: &[u8]) -> Hmac<Sha256> {
    key.clone().chain_update(id).chain_update(".").chain_update(timestamp).chain_update(".").chain_update(body)
}

/// The value of the `webhook-signature` header: one entry for each key. `timestamp` is in Unix seconds.
pub fn sign(keys: &[SigningKey], id: &str, timestamp: u64, body: &[u8]) -> String {
    let timestamp = timestamp.to_string();
    let mut header = String::new();
    for key in keys {
        header.push_str(if header.is_empty() { "v1," } else { " v1," });
        BASE64.encode_string(mac_over(&key.0, id, &timestamp, body).finalize().into_bytes(), &mut header);
    }
    header
}

/// Checks, in constant time, that one of the request's signatures was made with one of `keys`, and that its
/// timestamp is within [`TOLERANCE`] of `now`. `body` must be the bytes as they arrived.
pub fn verify(keys: &[VerifyingKey], headers: &HeaderMap, body: &[u8], now: SystemTime) -> Result<(), VerifyError> {
    let header = |name: HeaderName| {
        headers.get(&name).and_then(|value| value.to_str().ok()).ok_or(VerifyError::MissingHeader(name))
    };
    let (id, timestamp, signatures) = (header(ID)?, header(TIMESTAMP)?, header(SIGNATURE)?);
    let sent_at = timestamp.parse().ok().and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    let sent_at = sent_at.ok_or(VerifyError::InvalidTimestamp)?;

    let signatures: Vec<_> =
        signatures.split(' ').filter_map(|entry| BASE64.decode(entry.strip_prefix("v1,")?).ok()).collect();
    let signed_with = |key: &VerifyingKey| {
        let mac = mac_over(&key.0, id, timestamp, body);
        signatures.iter().any(|signature| mac.clone().verify_slice(signature).is_ok())
    };
    if !keys.iter().any(signed_with) {
        return Err(VerifyError::Mismatch);
    }
    if now.duration_since(sent_at).unwrap_or_else(|ahead| ahead.duration()) > TOLERANCE {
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
