//! The keys that signers make of one secret, rightly or by mistake.

use base64::prelude::*;

const PREFIX: &str = "whsec_";

/// An HMAC key that a signer may have made of the secret.
pub struct CandidateKey {
    /// Completes the sentence "It was signed with …".
    pub description: &'static str,
    pub bytes: Vec<u8>,
}

pub fn candidate_keys(secret: &str) -> Vec<CandidateKey> {
    let mut candidates = Vec::new();
    // `bytes` is `None` where the text to decode is not base64.
    let mut add = |description, bytes: Option<Vec<u8>>| {
        if let Some(bytes) = bytes {
            candidates.push(CandidateKey { description, bytes });
        }
    };

    let unquoted = secret.trim_matches(['"', '\'']);
    if let Some(encoded) = secret.strip_prefix(PREFIX) {
        add(
            "the secret's text as the key, where Standard Webhooks decodes the base64 after \
             `whsec_`",
            Some(secret.into()),
        );
        add(
            "the text after `whsec_` as the key, neither decoded nor with its prefix",
            Some(encoded.into()),
        );
        add(
            "the decoded secret as the key, where this signature takes its text as it is",
            decode_base64(encoded),
        );
    } else if unquoted != secret {
        let description = "the secret without the quotes that it has here";
        let decoded = unquoted.strip_prefix(PREFIX).and_then(decode_base64);
        add(description, Some(unquoted.into()));
        add(description, decoded);
    } else {
        add(
            "the secret decoded from base64, so the one here may have lost its `whsec_`",
            decode_base64(secret),
        );
        add(
            "`whsec_` before the secret, which the one here has lost",
            Some(format!("{PREFIX}{secret}").into()),
        );
    }
    candidates
}

/// Returns the secret that has `key` as its Standard Webhooks key.
pub fn from_key_bytes(key: &[u8]) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
}

/// Decodes base64, with or without padding.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let unpadded = text.trim_end_matches('=');
    BASE64_STANDARD_NO_PAD.decode(unpadded).ok()
}
