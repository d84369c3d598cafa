//! Skribly's signature, and the two pairs of headers that carry it.

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

use crate::{Error, VerifyError};

/// Each header has two names: the present one, and then the older one.
const SIGNATURE_HEADERS: [&str; 2] = ["x-skribly-signature", "x-skryba-signature"];
const EVENT_HEADERS: [&str; 2] = ["x-skribly-event", "x-skryba-event"];

fn mac(body: &[u8], secret: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret.as_bytes())
        .expect("HMAC takes a key of any length")
        .chain_update(body)
}

/// Returns `sha256=` and the HMAC-SHA256 of the body in lower-case hex. The key is the secret's
/// text as it is, also if that begins with `whsec_`.
///
/// ```
/// use tidings_core::webhooks::{sign_webhook_body, verify_webhook_signature};
///
/// let signature = sign_webhook_body(b"what do ya want for nothing?", "Jefe");
/// assert_eq!(signature, "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
/// assert!(verify_webhook_signature(b"something else", &signature, "Jefe").is_err());
/// ```
pub fn sign_webhook_body(body: &[u8], secret: &str) -> String {
    let digest = mac(body, secret).finalize().into_bytes();
    format!("sha256={}", hex::encode(digest))
}

/// Returns `X-Skribly-Event` and `X-Skribly-Signature` for a body, and the older `X-Skryba-` pair
/// with the same values.
pub fn signed_headers(event: &str, body: &[u8], secret: &str) -> Result<HeaderMap, Error> {
    if secret.is_empty() {
        return Err(Error::invalid("secret", "must not be empty"));
    }
    let to_header_value = |text: &str| {
        HeaderValue::try_from(text)
            .map_err(|_| Error::invalid("type", "cannot be sent in a header"))
    };
    let event = to_header_value(event)?;
    let signature = to_header_value(&sign_webhook_body(body, secret))?;

    let mut headers = HeaderMap::new();
    for name in EVENT_HEADERS {
        headers.insert(name, event.clone());
    }
    for name in SIGNATURE_HEADERS {
        headers.insert(name, signature.clone());
    }
    Ok(headers)
}

/// Checks a signature in constant time. `body` must be the bytes as they arrived.
///
/// The signature has no time in it, so remember the ids of deliveries to reject one that is
/// replayed.
pub fn verify_webhook_signature(
    body: &[u8],
    signature: &str,
    secret: &str,
) -> Result<(), VerifyError> {
    if secret.is_empty() {
        return Err(VerifyError::EmptySecret);
    }

    let digits = signature
        .strip_prefix("sha256=")
        .ok_or(VerifyError::Mismatch)?;
    if digits.contains(char::is_uppercase) {
        return Err(VerifyError::Mismatch);
    }
    let given = hex::decode(digits).map_err(|_| VerifyError::Mismatch)?;

    mac(body, secret)
        .verify_slice(&given)
        .map_err(|_| VerifyError::Mismatch)
}

/// Checks a request by its `X-Skribly-Signature` or its `X-Skryba-Signature`. Either is enough.
pub fn verify_webhook_request(
    body: &[u8],
    headers: &HeaderMap,
    secret: &str,
) -> Result<(), VerifyError> {
    let mut error = VerifyError::MissingHeader(HeaderName::from_static(SIGNATURE_HEADERS[0]));
    for signature in header_texts(headers, SIGNATURE_HEADERS) {
        match verify_webhook_signature(body, signature, secret) {
            Ok(()) => return Ok(()),
            Err(rejection) => error = rejection,
        }
    }
    Err(error)
}

/// Returns the event's name from `X-Skribly-Event`, or else from `X-Skryba-Event`. The headers are
/// not signed, unlike the name in the body.
pub fn webhook_event_of(headers: &HeaderMap) -> Option<&str> {
    header_texts(headers, EVENT_HEADERS).next()
}

/// Returns the values of those of the named headers that are present and are text.
fn header_texts<'a>(
    headers: &'a HeaderMap,
    names: [&'static str; 2],
) -> impl Iterator<Item = &'a str> {
    names
        .into_iter()
        .filter_map(|name| headers.get(name)?.to_str().ok())
}
