//! Making new secrets, each of 32 random bytes.

use base64::prelude::*;
use secrecy::SecretString;

/// A key or token that is sent in a header: `prefix`, and URL-safe base64.
pub fn new_token(prefix: &str) -> SecretString {
    let bytes: [u8; 32] = rand::random();
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)).into()
}

/// A signing key or a master key: `prefix`, and standard base64.
pub fn new_key(prefix: &str) -> SecretString {
    let bytes: [u8; 32] = rand::random();
    format!("{prefix}{}", BASE64_STANDARD.encode(bytes)).into()
}
