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
//! let signature =
//!     standard::sign(&[SigningKey::from_secret(secret)?], "delivery-1", 1_800_000_000, body);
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
    fmt, iter,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use ed25519_dalek::Signer;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};

use crate::VerifyError;

/// The header that names the delivery. It is the same in every retry.
pub const ID: HeaderName = HeaderName::from_static("webhook-id");
/// The header with the attempt's time, in Unix seconds.
pub const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
/// The header with the signatures, separated by spaces.
pub const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

/// How far a request's timestamp may be from the receiver's clock, in either direction.
pub const TOLERANCE: Duration = Duration::from_secs(5 * 60);

/// Only this many of a request's signatures are checked.
const MAX_SIGNATURES: usize = 16;

const SECRET_PREFIX: &str = "whsec_";
const PRIVATE_KEY_PREFIX: &str = "whsk_";
const PUBLIC_KEY_PREFIX: &str = "whpk_";

/// Standard base64, which is read with or without its padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Base64 as the official libraries read a key. A key that was made of random letters, and not of
/// random bytes, has spare bits in its last letter.
const KEY_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::RequireNone)
        .with_decode_allow_trailing_bits(true),
);

/// A key that makes signatures. Its `Debug` output does not show the key.
#[derive(Clone)]
pub struct SigningKey(Key<ed25519_dalek::SigningKey>);

/// A key that checks signatures. Its `Debug` output does not show the key.
#[derive(Clone)]
pub struct VerifyingKey(Key<ed25519_dalek::VerifyingKey>);

#[derive(Clone)]
enum Key<Half> {
    /// A shared secret, for `v1` signatures.
    Secret(Hmac<Sha256>),
    /// The private or the public half of a key pair, for `v1a` signatures.
    Ed25519(Half),
}

/// Why a text cannot be used as a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The key is empty, so anyone could sign with it.
    #[error("must not be empty")]
    Empty,
    /// The text after the prefix is not base64.
    #[error("must be base64 after its prefix")]
    NotBase64,
    /// The prefix is missing, or the bytes are not a key.
    #[error("must be an Ed25519 key with its prefix")]
    NotEd25519,
    /// The secret begins with `whpk_`, so it is a public key, and whoever knows it could sign.
    #[error("must not be a public key")]
    Public,
}

impl SigningKey {
    /// Makes a key for `v1` signatures: the decoded part of a `whsec_` secret, or the bytes of any
    /// other.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        let hmac = hmac_from_secret(secret)?;
        Ok(Self(Key::Secret(hmac)))
    }

    /// Makes a key for `v1a` signatures: `whsk_` and base64 of an Ed25519 seed, perhaps followed by
    /// its public key.
    ///
    /// ```
    /// use tidings_core::standard::{SigningKey, VerifyingKey};
    ///
    /// let key =
    ///     SigningKey::from_private_key("whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=")?;
    /// let for_receivers = VerifyingKey::from_public_key(&key.public_key().unwrap())?;
    /// # Ok::<(), tidings_core::standard::KeyError>(())
    /// ```
    pub fn from_private_key(key: &str) -> Result<Self, KeyError> {
        let bytes = decode_key(key, PRIVATE_KEY_PREFIX)?;
        if !matches!(bytes.len(), 32 | 64) {
            return Err(KeyError::NotEd25519);
        }
        let seed = bytes.first_chunk().ok_or(KeyError::NotEd25519)?;
        let private_key = ed25519_dalek::SigningKey::from_bytes(seed);
        Ok(Self(Key::Ed25519(private_key)))
    }

    /// Returns the public key as `whpk_…`, to give to receivers. Returns `None` for a secret, which
    /// has no public half.
    pub fn public_key(&self) -> Option<String> {
        let Key::Ed25519(key) = &self.0 else {
            return None;
        };
        let encoded = BASE64.encode(key.verifying_key());
        Some(format!("{PUBLIC_KEY_PREFIX}{encoded}"))
    }
}

impl VerifyingKey {
    /// Makes a key for `v1` signatures, from the same secret that the sender has.
    pub fn from_secret(secret: &str) -> Result<Self, KeyError> {
        let hmac = hmac_from_secret(secret)?;
        Ok(Self(Key::Secret(hmac)))
    }

    /// Makes a key for `v1a` signatures: `whpk_` and base64 of an Ed25519 public key.
    pub fn from_public_key(key: &str) -> Result<Self, KeyError> {
        let bytes = decode_key(key, PUBLIC_KEY_PREFIX)?;
        let public_key = bytes
            .as_slice()
            .try_into()
            .map_err(|_| KeyError::NotEd25519)?;
        Ok(Self(Key::Ed25519(public_key)))
    }
}

fn decode_key(key: &str, prefix: &str) -> Result<Vec<u8>, KeyError> {
    let encoded = key.strip_prefix(prefix).ok_or(KeyError::NotEd25519)?;
    KEY_BASE64
        .decode(encoded.trim_end_matches('='))
        .map_err(|_| KeyError::NotBase64)
}

fn hmac_from_secret(secret: &str) -> Result<Hmac<Sha256>, KeyError> {
    if secret.starts_with(PUBLIC_KEY_PREFIX) {
        return Err(KeyError::Public);
    }
    let key = if secret.starts_with(SECRET_PREFIX) {
        decode_key(secret, SECRET_PREFIX)?
    } else {
        secret.into()
    };
    if key.is_empty() {
        return Err(KeyError::Empty);
    }
    Hmac::new_from_slice(&key).map_err(|_| KeyError::Empty)
}

/// Returns what is signed. It is in parts, so that an HMAC need not copy the body.
fn signed_content<'a>(id: &'a str, timestamp: &'a str, body: &'a [u8]) -> [&'a [u8]; 5] {
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body]
}

fn mac_over(key: &Hmac<Sha256>, content: [&[u8]; 5]) -> Hmac<Sha256> {
    let mut mac = key.clone();
    for part in content {
        mac.update(part);
    }
    mac
}

/// Returns the value of the `webhook-signature` header: one entry for each key. `timestamp` is in
/// Unix seconds.
pub fn sign(keys: &[SigningKey], id: &str, timestamp: u64, body: &[u8]) -> String {
    let timestamp = timestamp.to_string();
    let content = signed_content(id, &timestamp, body);
    let entry = |key: &SigningKey| match &key.0 {
        Key::Secret(key) => {
            let signature = mac_over(key, content).finalize().into_bytes();
            format!("v1,{}", BASE64.encode(signature))
        }
        Key::Ed25519(key) => {
            let signature = key.sign(&content.concat()).to_bytes();
            format!("v1a,{}", BASE64.encode(signature))
        }
    };
    keys.iter().map(entry).collect::<Vec<_>>().join(" ")
}

/// Returns a `v2a` entry for the `webhook-signature` header, or `None` if `key` is a secret. It is
/// the Ed25519 signature that the official libraries verify, and also covers the endpoint's id, in
/// which they allow no dot. [`verify`] does not read it.
pub fn sign_v2a(
    key: &SigningKey,
    endpoint_id: &str,
    id: &str,
    timestamp: u64,
    body: &[u8],
) -> Option<String> {
    let Key::Ed25519(key) = &key.0 else {
        return None;
    };
    let digest = Sha256::new()
        .chain_update(format!("{endpoint_id}.{id}.{timestamp}."))
        .chain_update(body)
        .finalize();
    let signature = key.sign(&digest).to_bytes();
    Some(format!("v2a,{}", BASE64.encode(signature)))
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
    let id = required_header(headers, ID)?;
    let timestamp = required_header(headers, TIMESTAMP)?;
    required_header(headers, SIGNATURE)?;
    let sent_at = parse_timestamp(timestamp).ok_or(VerifyError::InvalidTimestamp)?;

    let content = signed_content(id, timestamp, body);
    if !keys.iter().any(|key| is_signed_with(key, content, headers)) {
        return Err(VerifyError::Mismatch);
    }

    let skew = match now.duration_since(sent_at) {
        Ok(age) => age,
        Err(in_future) => in_future.duration(),
    };
    if skew > TOLERANCE {
        return Err(VerifyError::OutsideTolerance);
    }
    Ok(())
}

/// Gives the standard names to a request's `svix-id`, `svix-timestamp` and `svix-signature`, so that
/// [`verify`] reads it. Services that send through Svix, such as Clerk and Resend, sign in the same
/// way under those names. A request that has a `webhook-signature` stays as it is.
///
/// ```
/// use tidings_core::standard;
///
/// let mut headers = http::HeaderMap::new();
/// headers.insert("svix-id", "msg_1".parse()?);
/// headers.insert("svix-signature", "v1,c2lnbmF0dXJl".parse()?);
/// standard::rename_svix_headers(&mut headers);
/// assert_eq!(headers[standard::ID], "msg_1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn rename_svix_headers(headers: &mut HeaderMap) {
    if headers.contains_key(SIGNATURE) {
        return;
    }
    for (svix_name, name) in [
        ("svix-id", ID),
        ("svix-timestamp", TIMESTAMP),
        ("svix-signature", SIGNATURE),
    ] {
        let values: Vec<_> = headers.get_all(svix_name).iter().cloned().collect();
        if headers.remove(svix_name).is_some() {
            headers.remove(&name);
            headers.extend(values.into_iter().map(|value| (name.clone(), value)));
        }
    }
}

fn required_header(headers: &HeaderMap, name: HeaderName) -> Result<&str, VerifyError> {
    let text = headers.get(&name).and_then(header_text);
    text.ok_or(VerifyError::MissingHeader(name))
}

/// Returns a header's value if it is UTF-8, which is what senders sign an id as.
pub(crate) fn header_text(value: &HeaderValue) -> Option<&str> {
    str::from_utf8(value.as_bytes()).ok()
}

fn parse_timestamp(text: &str) -> Option<SystemTime> {
    let seconds = text.parse().ok()?;
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// Whether one of the signatures in `headers` was made over `content` with `key`.
fn is_signed_with(key: &VerifyingKey, content: [&[u8]; 5], headers: &HeaderMap) -> bool {
    match &key.0 {
        Key::Secret(key) => {
            let mac = mac_over(key, content);
            decode_signatures(headers, "v1")
                .any(|signature| mac.clone().verify_slice(&signature).is_ok())
        }
        Key::Ed25519(key) => decode_signatures(headers, "v1a")
            .filter_map(|bytes| ed25519_dalek::Signature::from_slice(&bytes).ok())
            .any(|signature| key.verify_strict(&content.concat(), &signature).is_ok()),
    }
}

/// Returns the signatures of one version in `headers`, and skips those that are not base64.
fn decode_signatures(headers: &HeaderMap, version: &str) -> impl Iterator<Item = Vec<u8>> {
    // A sender may repeat the header for each signature, and a proxy may join those with commas.
    headers
        .get_all(SIGNATURE)
        .into_iter()
        .filter_map(header_text)
        .flat_map(str::split_ascii_whitespace)
        .flat_map(split_entries)
        .take(MAX_SIGNATURES)
        .filter(move |(entry_version, _)| *entry_version == version)
        .filter_map(|(_, encoded)| BASE64.decode(encoded).ok())
}

/// Splits a text such as `v1,AAAA,v1,BBBB` into each entry's version and signature.
fn split_entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = text.split(',').filter(|part| !part.is_empty());
    iter::from_fn(move || Some((parts.next()?, parts.next().unwrap_or_default())))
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
