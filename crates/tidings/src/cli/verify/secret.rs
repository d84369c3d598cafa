//! The keys that signers make of one secret, rightly and wrongly.

use base64::prelude::*;

const PREFIX: &str = "whsec_";

/// Each with words that go on from "It was signed with".
pub fn readings(secret: &str) -> Vec<(&'static str, Vec<u8>)> {
    let decoded = |text: &str| {
        BASE64_STANDARD_NO_PAD
            .decode(text.trim_end_matches('='))
            .ok()
    };
    let unquoted = secret.trim_matches(['"', '\'']);
    let all = match secret.strip_prefix(PREFIX) {
        Some(rest) => vec![
            (
                "the secret's text as the key, where Standard Webhooks decodes the base64 after `whsec_`",
                Some(secret.into()),
            ),
            (
                "the text after `whsec_` as the key, neither decoded nor with its prefix",
                Some(rest.into()),
            ),
            (
                "the decoded secret as the key, where this signature takes its text as it is",
                decoded(rest),
            ),
        ],
        None if unquoted != secret => vec![
            (
                "the secret without the quotes that it has here",
                Some(unquoted.into()),
            ),
            (
                "the secret without the quotes that it has here",
                unquoted.strip_prefix(PREFIX).and_then(decoded),
            ),
        ],
        None => vec![
            (
                "the secret decoded from base64, so the one here may have lost its `whsec_`",
                decoded(secret),
            ),
            (
                "`whsec_` before the secret, which the one here has lost",
                Some(format!("{PREFIX}{secret}").into()),
            ),
        ],
    };
    all.into_iter()
        .filter_map(|(words, key)| Some((words, key?)))
        .collect()
}

/// The secret that has these bytes as its Standard Webhooks key.
pub fn of_key(key: &[u8]) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
}
