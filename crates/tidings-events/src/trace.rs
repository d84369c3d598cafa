//! W3C Trace Context. Tidings records no spans of its own, and passes an event's `traceparent` on
//! to its receivers unchanged.

use http::{HeaderMap, HeaderName};

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

const TRACE_ID_DIGITS: usize = 32;
const SPAN_ID_DIGITS: usize = 16;
const FLAGS_DIGITS: usize = 2;

/// Returns the `traceparent` if it is well formed. A malformed one is ignored, as the standard
/// asks.
pub fn parse(traceparent: &str) -> Option<Box<str>> {
    let after_version = traceparent.strip_prefix("00-")?;
    let (trace_id, rest) = after_version.split_once('-')?;
    let (span_id, flags) = rest.split_once('-')?;

    let is_valid = is_id(trace_id, TRACE_ID_DIGITS)
        && is_id(span_id, SPAN_ID_DIGITS)
        && is_lower_hex(flags, FLAGS_DIGITS);
    is_valid.then(|| traceparent.into())
}

/// Returns a request's `traceparent`, if it has one that is well formed.
pub fn from_headers(headers: &HeaderMap) -> Option<Box<str>> {
    let traceparent = headers.get(TRACEPARENT)?.to_str().ok()?;
    parse(traceparent)
}

/// Whether `text` is a trace or span id. The standard forbids an id of all zeros.
fn is_id(text: &str, digits: usize) -> bool {
    is_lower_hex(text, digits) && text.bytes().any(|byte| byte != b'0')
}

fn is_lower_hex(text: &str, digits: usize) -> bool {
    text.len() == digits
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
