//! The HTTP binding's binary mode: attributes in `ce-` headers, and the data as the body.

use std::collections::BTreeMap;

use http::{HeaderMap, header::CONTENT_TYPE};
use percent_encoding::percent_decode;

use super::{CloudEvent, cloud_event::check_version};
use crate::{Data, Error};

impl CloudEvent {
    /// Reads a request in binary mode. The content type decides whether the body is JSON, text or
    /// binary; an empty body is no data.
    ///
    /// ```
    /// use tidings_core::{events::CloudEvent, http::HeaderMap};
    ///
    /// let mut headers = HeaderMap::new();
    /// for (name, value) in [
    ///     ("ce-specversion", "1.0"),
    ///     ("ce-id", "7"),
    ///     ("ce-source", "/shop"),
    ///     ("ce-type", "price.set"),
    ///     ("ce-subject", "5%20%E2%82%AC"),
    ///     ("content-type", "text/plain"),
    /// ] {
    ///     headers.insert(name, value.parse()?);
    /// }
    /// let event = CloudEvent::from_binary_mode(&headers, b"five euros")?;
    /// assert_eq!(event.subject.as_deref(), Some("5 €"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_binary_mode(headers: &HeaderMap, body: &[u8]) -> Result<Self, Error> {
        let mut attributes = read_attributes(headers)?;

        let mut take_required = |name| {
            attributes.remove(name).ok_or_else(|| {
                Error::invalid(name, format!("is required, as the header ce-{name}"))
            })
        };
        check_version(&take_required("specversion")?)?;
        let id = take_required("id")?;
        let source = take_required("source")?;
        let event_type = take_required("type")?;

        let mut event = Self::new(id, source, event_type);
        if let Some(text) = attributes.remove("time") {
            let time = text
                .parse()
                .map_err(|error| Error::invalid("time", error))?;
            event.time = Some(time);
        }
        event.subject = attributes.remove("subject");
        event.data_schema = attributes.remove("dataschema");
        event.data_content_type = headers
            .get(CONTENT_TYPE)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into());
        for (name, value) in attributes {
            event.set_extension(name, value)?;
        }
        event.check()?;

        if !body.is_empty() {
            event.data = Some(Data::from_bytes(body, event.data_content_type.as_deref())?);
        }
        Ok(event)
    }
}

/// Returns the decoded value of each `ce-` header, by the name that follows the prefix.
fn read_attributes(headers: &HeaderMap) -> Result<BTreeMap<&str, String>, Error> {
    let mut attributes = BTreeMap::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix("ce-") else {
            continue;
        };
        let value = decode_header_value(value.as_bytes())
            .ok_or_else(|| Error::invalid(name, "must be percent-encoded UTF-8"))?;
        let earlier_value = attributes.insert(name, value);
        if earlier_value.is_some() {
            return Err(Error::invalid(name, "is given twice"));
        }
    }

    if attributes.contains_key("datacontenttype") {
        return Err(Error::invalid(
            "datacontenttype",
            "must be sent as Content-Type, not as a ce- header",
        ));
    }
    Ok(attributes)
}

/// Unescapes the value if it is a quoted string, and then does one round of percent-decoding.
fn decode_header_value(value: &[u8]) -> Option<String> {
    let unquoted = match value {
        [b'"', inner @ .., b'"'] => &unescape(inner)?,
        plain => plain,
    };
    percent_decode(unquoted)
        .decode_utf8()
        .ok()
        .map(String::from)
}

/// Removes the backslashes that escape bytes in a quoted string. Returns `None` if the last one has
/// nothing to escape.
fn unescape(escaped: &[u8]) -> Option<Vec<u8>> {
    let mut unescaped = Vec::new();
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        let literal = if byte == b'\\' { bytes.next()? } else { byte };
        unescaped.push(literal);
    }
    Some(unescaped)
}
