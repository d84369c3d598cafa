//! Saying where a redirect led, to readers who may not know the endpoint's secrets.

use tidings_engine::destination::masking;
use url::Url;

use crate::redactor::Redactor;

/// Limits the URL in a message.
const MAX_SHOWN_BYTES: usize = 500;

/// The URL that `location` means in a response from `request_url`, masked as an endpoint's URL is.
/// `None` if it is not an HTTP or HTTPS URL.
pub(crate) fn shown_target(
    request_url: &str,
    location: &str,
    redactor: &Redactor,
) -> Option<String> {
    let mut target = Url::parse(request_url).ok()?.join(location).ok()?;
    if !matches!(target.scheme(), "http" | "https") {
        return None;
    }
    target.set_username("").ok()?;
    target.set_password(None).ok()?;

    // Masking goes by a part's place and form. The redactor also finds a secret that the receiver
    // has moved, or that looks like a word.
    let masked = masking::mask(target.as_str());
    let redacted = redactor.redacted_excerpt(masked.as_bytes());

    // A parsed URL is ASCII, so it can be cut anywhere.
    let shown = String::from_utf8_lossy(&redacted[..redacted.len().min(MAX_SHOWN_BYTES)]);
    let ellipsis = if shown.len() < redacted.len() {
        "…"
    } else {
        ""
    };
    Some(format!("{shown}{ellipsis}"))
}
