//! W3C Trace Context. Tidings records no spans; an event's `traceparent` goes to its receivers as
//! it came.

use http::{HeaderMap, HeaderName};

pub const PARENT: HeaderName = HeaderName::from_static("traceparent");

/// One that is malformed is ignored, as the standard asks.
pub fn checked(parent: &str) -> Option<Box<str>> {
    let is_hex = |part: &str, digits| {
        part.len() == digits
            && part
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |part: &str, digits| is_hex(part, digits) && part.bytes().any(|byte| byte != b'0');
    let (trace, rest) = parent.strip_prefix("00-")?.split_once('-')?;
    let (span, flags) = rest.split_once('-')?;
    (is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)).then(|| parent.into())
}

pub fn of_request(headers: &HeaderMap) -> Option<Box<str>> {
    checked(headers.get(PARENT)?.to_str().ok()?)
}
