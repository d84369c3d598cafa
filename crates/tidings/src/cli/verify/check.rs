//! Checks one signature. `tidings-core` alone decides whether it is valid, and this module finds
//! out why it is not.

use std::time::{Duration, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use jiff::SignedDuration;
use secrecy::ExposeSecret;
use serde::Serialize;
use sha2::Sha256;
use tidings_core::{
    VerifyError,
    standard::{self, VerifyingKey},
    webhooks,
};

use super::{
    bodies,
    key::Key,
    request::{ED25519_PREFIX, HMAC_PREFIX, Request},
    secret,
    signature::Signature,
};

const HMAC_BYTES: usize = 32;
const ED25519_SIGNATURE_BYTES: usize = 64;

/// The kinds of failure, as `--json` names them.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    MissingHeader,
    MalformedHeader,
    /// The signature matches, but its timestamp is too far from now.
    StaleTimestamp,
    /// The signer had the same secret, but made a different key of it.
    SecretEncoding,
    ChangedBody,
    WrongSecret,
    /// The signature does not match, and no cause could be proved.
    NoMatch,
}

/// Why a signature is not valid.
pub struct Diagnosis {
    pub reason: Reason,
    pub detail: String,
}

/// Checks the signatures of one request.
pub struct Checker<'a> {
    pub request: &'a Request,
    /// Every key that the user gave. A signature that matches can show why another does not.
    pub keys: &'a [Key],
    /// When the request arrived, as the time since the Unix epoch.
    pub now: Duration,
}

impl Reason {
    fn because(self, detail: impl Into<String>) -> Diagnosis {
        Diagnosis {
            reason: self,
            detail: detail.into(),
        }
    }
}

impl Checker<'_> {
    /// Checks the signature that `key` is for.
    pub fn check(&self, key: &Key) -> Result<(), Diagnosis> {
        match key {
            Key::Standard(_) => self.check_standard_headers(HMAC_PREFIX, HMAC_BYTES)?,
            Key::Ed25519(_) => {
                self.check_standard_headers(ED25519_PREFIX, ED25519_SIGNATURE_BYTES)?
            }
            Key::Skribly(_) => self.check_skribly_header()?,
        }

        match self.verify(key, &self.request.body) {
            Ok(()) => Ok(()),
            Err(VerifyError::OutsideTolerance) => Err(self.diagnose_timestamp()),
            Err(error @ VerifyError::InvalidTimestamp) => {
                Err(Reason::MalformedHeader.because(format!("Here {error}.")))
            }
            Err(_) => Err(self.diagnose_mismatch(key)),
        }
    }

    /// Verifies the request as a receiver would, but with `body` as its body.
    fn verify(&self, key: &Key, body: &[u8]) -> Result<(), VerifyError> {
        let headers = &self.request.headers;
        let now = UNIX_EPOCH + self.now;
        match key {
            Key::Standard(secret) => {
                let key = VerifyingKey::from_secret(secret.expose_secret())
                    .map_err(|_| VerifyError::Mismatch)?;
                standard::verify(&[key], headers, body, now)
            }
            Key::Ed25519(key) => standard::verify(std::slice::from_ref(key), headers, body, now),
            Key::Skribly(secret) => {
                webhooks::verify_webhook_request(body, headers, secret.expose_secret())
            }
        }
    }

    /// Whether the signature matches `body`, however old its timestamp is.
    fn matches(&self, key: &Key, body: &[u8]) -> bool {
        matches!(
            self.verify(key, body),
            Ok(()) | Err(VerifyError::OutsideTolerance)
        )
    }

    /// Checks that the Standard Webhooks headers are there, and that a signature with `prefix` is
    /// base64 of `length` bytes.
    fn check_standard_headers(&self, prefix: &str, length: usize) -> Result<(), Diagnosis> {
        for name in [standard::SIGNATURE, standard::ID, standard::TIMESTAMP] {
            if self.request.header(&name).is_none() {
                return Err(Reason::MissingHeader.because(format!("The {name} header is missing.")));
            }
        }

        let signatures = self.request.standard_signatures(prefix);
        let is_well_formed = |signature: &&str| {
            secret::decode_base64(signature).is_some_and(|bytes| bytes.len() == length)
        };
        if signatures.iter().any(is_well_formed) {
            return Ok(());
        }

        if prefix == HMAC_PREFIX && signatures.is_empty() && self.request.has(Signature::Ed25519) {
            return Err(Reason::MissingHeader
                .because("The request is signed with ed25519 instead, which needs --public-key."));
        }
        Err(Reason::MalformedHeader.because(format!(
            "The webhook-signature header has no entry of `{prefix}` and base64 of {length} bytes."
        )))
    }

    /// Checks that the request has a Skribly signature of the right form.
    fn check_skribly_header(&self) -> Result<(), Diagnosis> {
        let signatures = self.request.skribly_signatures();
        if signatures.is_empty() {
            return Err(Reason::MissingHeader.because("The X-Skribly-Signature header is missing."));
        }
        if !signatures.into_iter().any(is_well_formed_skribly) {
            return Err(Reason::MalformedHeader
                .because("The signature must be `sha256=` and 64 lower-case hex digits."));
        }
        Ok(())
    }

    fn diagnose_timestamp(&self) -> Diagnosis {
        let header = self.request.header(standard::TIMESTAMP);
        let sent: i64 = header.and_then(|text| text.parse().ok()).unwrap_or(0);
        let now = self.now.as_secs() as i64;
        let distance = SignedDuration::from_secs((now - sent).saturating_abs());

        let description = match jiff::Timestamp::from_second(sent) {
            Ok(time) if sent < now => {
                format!("{distance:#} old. To check an old request, use --at {time}")
            }
            Ok(_) => format!("{distance:#} ahead, so a clock is wrong"),
            Err(_) => "too large to be in seconds".into(),
        };
        Reason::StaleTimestamp.because(format!(
            "It matches, but receivers allow five minutes, and its timestamp is {description}."
        ))
    }

    /// Finds out why a well-formed signature does not match, starting with the strongest evidence.
    fn diagnose_mismatch(&self, key: &Key) -> Diagnosis {
        if let Some(description) = self.find_signers_key(key) {
            return Reason::SecretEncoding.because(format!("It was signed with {description}."));
        }

        let body = &self.request.body;
        for (change, original) in bodies::possible_originals(body) {
            if self.matches(key, &original) {
                return Reason::ChangedBody.because(format!(
                    "The key is right, but the body has changed: {change}. Verify the bytes as \
                     they arrived."
                ));
            }
        }

        if let Key::Standard(secret) = key
            && VerifyingKey::from_secret(secret.expose_secret()).is_err()
        {
            return Reason::WrongSecret
                .because("The secret is not base64 after `whsec_`, so it is damaged.");
        }

        let key_name = match key {
            Key::Ed25519(_) => "public key",
            Key::Standard(_) | Key::Skribly(_) => "secret",
        };
        let matching_key = self.keys.iter().find(|other| self.matches(other, body));
        match matching_key.map(Key::signature) {
            // A Skribly signature covers neither the id nor the timestamp.
            Some(Signature::Skribly) => Reason::NoMatch.because(format!(
                "The skribly signature shows that the body is whole. So webhook-id or \
                 webhook-timestamp has changed, or this was signed for another {key_name}."
            )),
            Some(other) => Reason::WrongSecret.because(format!(
                "The {other} signature shows that the request is whole, so the {key_name} is \
                 another one."
            )),
            None => self.diagnose_by_length(key_name),
        }
    }

    /// Compares the body with `Content-Length`, which is the only evidence left when no signature
    /// matches.
    fn diagnose_by_length(&self, key_name: &str) -> Diagnosis {
        let actual = self.request.body.len();
        let header = self.request.header(http::header::CONTENT_LENGTH);
        match header.and_then(|text| text.parse::<usize>().ok()) {
            Some(declared) if declared != actual => Reason::ChangedBody.because(format!(
                "The body has changed: it has {actual} bytes, and Content-Length says {declared}."
            )),
            Some(_) => Reason::NoMatch.because(format!(
                "The {key_name} is most likely the wrong one, since the body has the length that \
                 was sent."
            )),
            None => Reason::NoMatch.because(format!(
                "Either the {key_name} is the wrong one, or the request has changed in more than \
                 its spacing and escapes."
            )),
        }
    }

    /// If the signer had the same secret but made another key of it, describes that key.
    fn find_signers_key(&self, key: &Key) -> Option<&'static str> {
        let (Key::Standard(secret) | Key::Skribly(secret)) = key else {
            return None;
        };

        for candidate in secret::candidate_keys(secret.expose_secret()) {
            let is_match = match key {
                Key::Skribly(_) => self.matches_skribly_hmac(&candidate.bytes),
                _ => {
                    let secret = secret::from_key_bytes(&candidate.bytes);
                    self.matches(&Key::Standard(secret.into()), &self.request.body)
                }
            };
            if is_match {
                return Some(candidate.description);
            }
        }
        None
    }

    /// Whether a Skribly signature was made with `hmac_key`. The HMAC is computed here, because
    /// `tidings-core` takes only text as the key.
    fn matches_skribly_hmac(&self, hmac_key: &[u8]) -> bool {
        let Ok(mac) = Hmac::<Sha256>::new_from_slice(hmac_key) else {
            return false;
        };
        let digest = mac.chain_update(&self.request.body).finalize().into_bytes();
        let expected = format!("sha256={}", hex::encode(digest));
        self.request
            .skribly_signatures()
            .contains(&expected.as_str())
    }
}

fn is_well_formed_skribly(signature: &str) -> bool {
    let Some(digits) = signature.strip_prefix("sha256=") else {
        return false;
    };
    let is_lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    digits.len() == 2 * HMAC_BYTES && digits.bytes().all(is_lower_hex)
}
