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
    ///     ("ce-specversion", "1.0"), ("ce-id", "7"), ("ce-source", "/shop"), ("ce-type", "price.set"),
    ///     ("ce-subject", "5%20%E2%82%AC"), ("content-type", "text/plain"),
    /// ] {
    ///     headers.insert(name, value.parse()?);
    /// }
    /// let event = CloudEvent::from_binary_mode(&headers, b"five euros")?;
    /// assert_eq!(event.subject.as_deref(), Some("5 €"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_binary_mode(headers: &HeaderMap, body: &[u8]) -> Result<Self, Error> {
        let mut attributes = BTreeMap::new();
        for (name, value) in headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().strip_prefix("ce-")?, value)))
        {
            let value = decode(value.as_bytes())
                .ok_or_else(|| Error::invalid(name, "must be percent-encoded UTF-8"))?;
            if attributes.insert(name, value).is_some() {
                return Err(Error::invalid(name, "is given twice"));
            }
        }
        if attributes.contains_key("datacontenttype") {
            return Err(Error::invalid(
                "datacontenttype",
                "must be sent as Content-Type, not as a ce- header",
            ));
        }
        let mut required = |name| {
            attributes.remove(name).ok_or_else(|| {
                Error::invalid(name, format!("is required, as the header ce-{name}"))
            })
        };
        check_version(&required("specversion")?)?;
        let mut event = Self::new(required("id")?, required("source")?, required("type")?);
        event.time = attributes
            .remove("time")
            .map(|time| time.parse())
            .transpose()
            .map_err(|why| Error::invalid("time", why))?;
        (event.subject, event.data_schema) = (
            attributes.remove("subject"),
            attributes.remove("dataschema"),
        );
        event.data_content_type = headers
            .get(CONTENT_TYPE)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into());
        attributes
            .into_iter()
            .try_for_each(|(name, value)| event.set_extension(name, value))?;
        event.check()?;

        if !body.is_empty() {
            event.data = Some(Data::from_bytes(body, event.data_content_type.as_deref())?);
        }
        Ok(event)
    }
}

/// A quoted string is unescaped first, and then there is one round of percent-decoding.
fn decode(value: &[u8]) -> Option<String> {
    let mut unquoted = Vec::new();
    let value = match value {
        [b'"', inner @ .., b'"'] => {
            let mut bytes = inner.iter().copied();
            while let Some(byte) = bytes.next() {
                unquoted.push(if byte == b'\\' { bytes.next()? } else { byte });
            }
            &unquoted
        }
        plain => plain,
    };
    percent_decode(value).decode_utf8().ok().map(String::from)
}
