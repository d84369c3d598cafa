//! The verdict on one signature. Whether it is valid is the library's word; this finds out why not.

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use jiff::SignedDuration;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use sha2::Sha256;
use tidings_core::{
    VerifyError,
    standard::{self, VerifyingKey},
    webhooks,
};

use super::{bodies, request::Request, secret, signature::Signature};

pub enum Key {
    Standard(SecretString),
    Ed25519(Box<VerifyingKey>),
    Skribly(SecretString),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    MissingHeader,
    MalformedHeader,
    StaleTimestamp,
    SecretEncoding,
    ChangedBody,
    WrongSecret,
    NoMatch,
}

pub struct Fault {
    pub reason: Reason,
    pub detail: String,
}

pub struct Check<'a> {
    pub request: &'a Request,
    /// All that the user gave.
    pub keys: &'a [Key],
    /// Since the Unix epoch.
    pub now: Duration,
}

impl Key {
    pub fn signature(&self) -> Signature {
        match self {
            Self::Standard(_) => Signature::Standard,
            Self::Ed25519(_) => Signature::Ed25519,
            Self::Skribly(_) => Signature::Skribly,
        }
    }

    /// For a user whose own code refuses a valid request.
    fn recipe(&self) -> &'static str {
        match self {
            Self::Standard(secret) if secret.expose_secret().starts_with("whsec_") => {
                "It signs `id.timestamp.body`, and its key is the base64 after `whsec_` decoded, not the secret's text."
            }
            Self::Standard(_) => "It signs `id.timestamp.body`, and its key is the secret's text.",
            Self::Ed25519(_) => "It signs `id.timestamp.body`.",
            Self::Skribly(_) => {
                "It signs the body alone, and its key is the secret's text as it is."
            }
        }
    }
}

impl Reason {
    fn because(self, detail: impl Into<String>) -> Fault {
        Fault {
            reason: self,
            detail: detail.into(),
        }
    }
}

impl Check<'_> {
    pub fn verdict(&self, key: &Key) -> Result<&'static str, Fault> {
        match key {
            Key::Standard(_) => self.standard_form("v1,", 32),
            Key::Ed25519(_) => self.standard_form("v1a,", 64),
            Key::Skribly(_) => self.skribly_form(),
        }?;
        match self.verify(key, &self.request.body) {
            Ok(()) => Ok(key.recipe()),
            Err(VerifyError::OutsideTolerance) => Err(self.stale()),
            Err(error @ VerifyError::InvalidTimestamp) => {
                Err(Reason::MalformedHeader.because(format!("Here {error}.")))
            }
            Err(_) => Err(self.mismatch(key)),
        }
    }

    fn verify(&self, key: &Key, body: &[u8]) -> Result<(), VerifyError> {
        let (headers, now) = (&self.request.headers, UNIX_EPOCH + self.now);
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

    /// At whatever time.
    fn matches(&self, key: &Key, body: &[u8]) -> bool {
        matches!(
            self.verify(key, body),
            Ok(()) | Err(VerifyError::OutsideTolerance)
        )
    }

    fn standard_form(&self, version: &str, bytes: usize) -> Result<(), Fault> {
        let all = [standard::SIGNATURE, standard::ID, standard::TIMESTAMP];
        if let Some(name) = all
            .into_iter()
            .find(|name| self.request.header(name).is_none())
        {
            return Err(Reason::MissingHeader.because(format!("The {name} header is missing.")));
        }
        let is_whole = |entry: &&str| {
            BASE64_STANDARD_NO_PAD
                .decode(entry.trim_end_matches('='))
                .is_ok_and(|it| it.len() == bytes)
        };
        let entries = self.request.entries(version);
        match version {
            _ if entries.iter().any(is_whole) => Ok(()),
            "v1," if entries.is_empty() && self.request.has(Signature::Ed25519) => {
                Err(Reason::MissingHeader
                    .because("The request is signed with ed25519 instead, which needs --public-key."))
            }
            _ => Err(Reason::MalformedHeader.because(format!(
                "The webhook-signature header has no entry of `{version}` and base64 of {bytes} bytes."
            ))),
        }
    }

    fn skribly_form(&self) -> Result<(), Fault> {
        let is_hex = |digits: &str| {
            digits.len() == 64
                && digits
                    .bytes()
                    .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        match &self.request.skribly_signatures()[..] {
            [] => Err(Reason::MissingHeader.because("The X-Skribly-Signature header is missing.")),
            all if all
                .iter()
                .any(|signature| signature.strip_prefix("sha256=").is_some_and(is_hex)) =>
            {
                Ok(())
            }
            _ => Err(Reason::MalformedHeader
                .because("The signature must be `sha256=` and 64 lower-case hex digits.")),
        }
    }

    fn stale(&self) -> Fault {
        let sent: i64 = self
            .request
            .header(standard::TIMESTAMP)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        let now = self.now.as_secs() as i64;
        let distance = SignedDuration::from_secs((now - sent).saturating_abs());
        let when = match jiff::Timestamp::from_second(sent) {
            Ok(time) if sent < now => {
                format!("{distance:#} old. To check an old request, use --at {time}")
            }
            Ok(_) => format!("{distance:#} ahead, so a clock is wrong"),
            Err(_) => "too large to be in seconds".into(),
        };
        Reason::StaleTimestamp.because(format!(
            "It matches, but receivers allow five minutes, and its timestamp is {when}."
        ))
    }

    fn mismatch(&self, key: &Key) -> Fault {
        let body = &self.request.body;
        if let Some(words) = self.misreading(key) {
            return Reason::SecretEncoding.because(format!("It was signed with {words}."));
        }
        if let Some((words, _)) =
            bodies::originals(body).find(|(_, original)| self.matches(key, original))
        {
            let advice = "Verify the bytes as they arrived";
            return Reason::ChangedBody.because(format!(
                "The key is right, but the body has changed: {words}. {advice}."
            ));
        }
        let given = if matches!(key, Key::Ed25519(_)) {
            "public key"
        } else {
            "secret"
        };
        let is_misspelt = matches!(key, Key::Standard(secret) if VerifyingKey::from_secret(secret.expose_secret()).is_err());
        let witness = self
            .keys
            .iter()
            .find(|other| self.matches(other, body))
            .map(Key::signature);
        let announced = self
            .request
            .header(http::header::CONTENT_LENGTH)
            .and_then(|text| text.parse::<usize>().ok());
        match (witness, announced) {
            _ if is_misspelt => {
                Reason::WrongSecret.because("The secret is not base64 after `whsec_`, so it is damaged.")
            }
            // That one covers neither the id nor the timestamp.
            (Some(Signature::Skribly), _) => Reason::NoMatch.because(format!(
                "The skribly signature shows that the body is whole. So webhook-id or webhook-timestamp has changed, \
                 or this was signed for another {given}."
            )),
            (Some(other), _) => Reason::WrongSecret.because(format!(
                "The {other} signature shows that the request is whole, so the {given} is another one."
            )),
            (None, Some(length)) if length != body.len() => Reason::ChangedBody.because(format!(
                "The body has changed: it has {} bytes, and Content-Length says {length}.",
                body.len()
            )),
            (None, Some(_)) => Reason::NoMatch.because(format!(
                "The {given} is most likely the wrong one, since the body has the length that was sent."
            )),
            (None, None) => Reason::NoMatch.because(format!(
                "Either the {given} is the wrong one, or the request has changed in more than its spacing and escapes."
            )),
        }
    }

    /// How the signer read the secret, if it was this secret.
    fn misreading(&self, key: &Key) -> Option<&'static str> {
        let (Key::Standard(secret) | Key::Skribly(secret)) = key else {
            return None;
        };
        let signs = |bytes: &[u8]| match key {
            Key::Skribly(_) => Hmac::<Sha256>::new_from_slice(bytes).is_ok_and(|mac| {
                let digits =
                    hex::encode(mac.chain_update(&self.request.body).finalize().into_bytes());
                self.request
                    .skribly_signatures()
                    .contains(&&*format!("sha256={digits}"))
            }),
            _ => self.matches(
                &Key::Standard(secret::of_key(bytes).into()),
                &self.request.body,
            ),
        };
        secret::readings(secret.expose_secret())
            .into_iter()
            .find(|(_, bytes)| signs(bytes))
            .map(|(words, _)| words)
    }
}
