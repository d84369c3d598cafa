//! What one attempt sends, and the headers that describe it.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{self, InvalidHeaderName},
};
use tidings_engine::DeliveryId;

/// The sequence of a test send, which is no part of the stream.
pub const TEST_SEQUENCE: i64 = 0;

/// CloudEvents' webhook specification has a sender name itself in this header.
const REQUEST_ORIGIN: HeaderName = HeaderName::from_static("webhook-request-origin");
/// Begins the media type of every structured CloudEvent.
const CLOUD_EVENTS_MEDIA_TYPE: &str = "application/cloudevents";

/// Headers that belong to HTTP itself or to the proxies on the way.
const RESERVED_NAMES: &[&str] = &[
    "host",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "upgrade",
    "expect",
    "forwarded",
    "user-agent",
];
const RESERVED_PREFIXES: &[&str] = &[
    "content-",
    "proxy-",
    "webhook-",
    "ce-",
    "x-forwarded-",
    "x-skribly-",
    "x-skryba-",
];

/// What a message holds.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    /// One event, with what the body calls it.
    Event {
        name: &'a str,
    },
    Batch {
        members: usize,
    },
}

/// A rendered delivery or batch.
pub struct Message<'a> {
    pub id: DeliveryId,
    /// The event's sequence, or that of a batch's first.
    pub sequence: i64,
    pub organization_id: &'a str,
    pub contents: Contents<'a>,
    pub content_type: &'a str,
    pub body: Vec<u8>,
}

/// Whether a header belongs to the transport or to the delivery, and so cannot be an endpoint's
/// `authHeader`.
pub fn is_reserved_header(name: &HeaderName, brand: &str) -> bool {
    let name = name.as_str();
    let brand_prefix = format!("x-{}-", brand.to_ascii_lowercase());
    RESERVED_NAMES.contains(&name)
        || name.starts_with(&brand_prefix)
        || RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// The headers that have the installation's brand in them.
pub struct Branding {
    user_agent: HeaderValue,
    /// Names an installation that has no public URL.
    default_origin: HeaderValue,
    batch: HeaderName,
    event: HeaderName,
    organization: HeaderName,
    sequence: HeaderName,
    test: HeaderName,
}

impl Branding {
    pub fn new(brand: &str) -> anyhow::Result<Self> {
        let name = |suffix: &str| -> Result<_, InvalidHeaderName> {
            format!("x-{brand}-{suffix}").parse()
        };
        Ok(Self {
            user_agent: format!("{brand}-Webhooks/1.0").parse()?,
            default_origin: brand.to_ascii_lowercase().parse()?,
            batch: name("batch")?,
            event: name("event")?,
            organization: name("organization")?,
            sequence: name("sequence")?,
            test: name("test")?,
        })
    }

    /// Adds the headers that say what the message is, who sends it, and what response it can read.
    /// `public_host` is the host of the installation's public URL.
    pub fn describe(
        &self,
        message: &Message<'_>,
        public_host: Option<&HeaderValue>,
        headers: &mut HeaderMap,
    ) {
        // Firewalls take a request without `Accept` for a robot's, and a request without
        // `Accept-Encoding` allows any compression. An endpoint's `authHeader` may replace either.
        let any_type = HeaderValue::from_static("*/*");
        headers.entry(header::ACCEPT).or_insert(any_type);
        let uncompressed = HeaderValue::from_static("identity");
        headers
            .entry(header::ACCEPT_ENCODING)
            .or_insert(uncompressed);

        headers.insert(header::USER_AGENT, self.user_agent.clone());
        if message.content_type.starts_with(CLOUD_EVENTS_MEDIA_TYPE) {
            let origin = public_host.unwrap_or(&self.default_origin);
            headers.insert(REQUEST_ORIGIN, origin.clone());
        }
        headers.insert(header::CONTENT_TYPE, printable(message.content_type));
        headers.insert(header::CONTENT_LENGTH, message.body.len().into());
        match message.contents {
            Contents::Event { name } => {
                headers.insert(&self.event, printable(name));
                headers.insert(&self.sequence, message.sequence.into());
            }
            Contents::Batch { members } => _ = headers.insert(&self.batch, members.into()),
        }
        if let Ok(id) = HeaderValue::try_from(message.organization_id) {
            headers.insert(&self.organization, id);
        }
        if message.sequence == TEST_SEQUENCE {
            headers.insert(&self.test, HeaderValue::from_static("true"));
        }
    }
}

/// A header's value from text that is known to be printable ASCII.
pub(crate) fn printable(text: &str) -> HeaderValue {
    HeaderValue::try_from(text).expect("ids, types and base64 are printable ASCII")
}
