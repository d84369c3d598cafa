//! The signed request of an attempt.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{standard, webhooks};
use tidings_engine::{
    DeliveryId, ErrorCode, Time,
    destination::{Destination, Origin},
};
use tidings_store::{Delivery, Endpoint, Event};

use super::{Failure, Redactor};
use crate::{
    body::{self, Body},
    config::Config,
    keyring::Keyring,
    trace,
    vault::{Place, Vault, endpoint_url},
};

pub(super) type Request = http::Request<Bytes>;

/// That of a test, which is no part of the stream.
pub const TEST_SEQUENCE: i64 = 0;

/// Whether a header is the transport's or the delivery's, and so cannot be an endpoint's
/// `authHeader`.
pub fn is_reserved_header(name: &HeaderName, brand: &str) -> bool {
    const NAMES: &[&str] = &[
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
    const PREFIXES: &[&str] = &[
        "content-",
        "proxy-",
        "webhook-",
        "ce-",
        "x-forwarded-",
        "x-skribly-",
        "x-skryba-",
    ];
    let (name, own) = (name.as_str(), format!("x-{}-", brand.to_ascii_lowercase()));
    NAMES.contains(&name)
        || name.starts_with(&own)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// What one attempt is signed with.
pub struct Keys<'a> {
    pub standard: &'a [standard::SigningKey],
    pub skribly: Option<&'a SecretString>,
}

pub struct Branding {
    user_agent: HeaderValue,
    event: HeaderName,
    organization: HeaderName,
    sequence: HeaderName,
    test: HeaderName,
}

impl Branding {
    pub fn new(brand: &str) -> anyhow::Result<Self> {
        Ok(Self {
            user_agent: format!("{brand}-Webhooks/1.0").parse()?,
            event: format!("x-{brand}-event").parse()?,
            organization: format!("x-{brand}-organization").parse()?,
            sequence: format!("x-{brand}-sequence").parse()?,
            test: format!("x-{brand}-test").parse()?,
        })
    }

    /// Adds the headers that describe and sign the body of the delivery with this id and sequence.
    pub fn sign(
        &self,
        headers: &mut HeaderMap,
        Body {
            bytes,
            content_type,
            event_name,
            organization_id,
            ..
        }: &Body<'_>,
        (id, sequence): (DeliveryId, i64),
        keys: Keys<'_>,
        now: Time,
    ) {
        let visible = |text: &str| {
            HeaderValue::try_from(text).expect("ids, types and base64 are printable ASCII")
        };
        headers.insert(header::USER_AGENT, self.user_agent.clone());
        headers.insert(header::CONTENT_TYPE, visible(content_type));
        headers.insert(header::CONTENT_LENGTH, bytes.len().into());
        if let Some(secret) = keys.skribly {
            headers.extend(
                webhooks::signed_headers(event_name, bytes, secret.expose_secret())
                    .unwrap_or_default(),
            );
        }
        // Under the brand Skribly this replaces one of those, so that no header is sent twice.
        headers.insert(&self.event, visible(event_name));
        if let Ok(id) = HeaderValue::try_from(*organization_id) {
            headers.insert(&self.organization, id);
        }
        headers.insert(&self.sequence, sequence.into());
        if sequence == TEST_SEQUENCE {
            headers.insert(&self.test, HeaderValue::from_static("true"));
        }
        if !keys.standard.is_empty() {
            let (id, timestamp) = (id.to_string(), now.since(Time::EPOCH).as_secs());
            headers.insert(standard::ID, visible(&id));
            headers.insert(standard::TIMESTAMP, timestamp.into());
            headers.insert(
                standard::SIGNATURE,
                visible(&standard::sign(keys.standard, &id, timestamp, bytes)),
            );
        }
    }
}

/// An endpoint with its URL parsed and its secrets opened.
pub struct Recipient {
    pub(super) origin: Origin,
    host: HeaderValue,
    target: Uri,
    keys: Keyring,
    auth_header: Option<(HeaderName, HeaderValue)>,
    pub(super) redactor: Redactor,
}

impl Recipient {
    pub fn new(endpoint: &Endpoint, config: &Config, vault: &Vault) -> Result<Self, Failure> {
        let damaged = || {
            tracing::error!(endpoint = %endpoint.id, "an endpoint's stored secrets are damaged");
            Failure::new(
                ErrorCode::Connection,
                "The endpoint's URL, secret or authHeader cannot be read; set them again",
            )
        };
        let url = endpoint_url::open(endpoint, vault).ok_or_else(damaged)?;
        // The policy may be stricter now than when the endpoint was created.
        let destination = Destination::parse(url.expose_secret(), &config.addresses)
            .map_err(|why| Failure::new(ErrorCode::UnsafeDestination, format!("The URL {why}")))?;
        Self::open(endpoint, destination, vault).ok_or_else(damaged)
    }

    fn open(endpoint: &Endpoint, destination: Destination, vault: &Vault) -> Option<Self> {
        let mut auth_header = None;
        if let (Some(name), Some(sealed)) =
            (&endpoint.auth_header_name, &endpoint.auth_header_value)
        {
            let value = vault.open(
                sealed,
                Place::AuthHeader(endpoint.organization, &endpoint.id),
            )?;
            let mut value: HeaderValue = value.expose_secret().parse().ok()?;
            value.set_sensitive(true);
            auth_header = Some((name.parse().ok()?, value));
        }
        Some(Self {
            origin: destination.origin,
            host: destination.authority.parse().ok()?,
            target: destination.target.parse().ok()?,
            keys: Keyring::open(endpoint, vault)?,
            auth_header,
            redactor: Redactor::of(endpoint, vault),
        })
    }

    pub(super) fn request(
        &self,
        branding: &Branding,
        delivery: &Delivery,
        event: &Event,
        now: Time,
    ) -> Request {
        let body = body::render(delivery, event);
        let keys = Keys {
            standard: self.keys.standard(now),
            skribly: self.keys.skribly(now),
        };
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(header::HOST, self.host.clone());
        headers.extend(
            event
                .context
                .trace
                .as_deref()
                .and_then(|parent| Some((trace::PARENT, parent.parse().ok()?))),
        );
        // Under the same name, it takes that one's place.
        self.auth_header
            .iter()
            .for_each(|(name, value)| drop(headers.insert(name, value.clone())));
        branding.sign(
            &mut headers,
            &body,
            (delivery.id, delivery.sequence),
            keys,
            now,
        );

        let mut request = Request::new(body.bytes.into());
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (Method::POST, self.target.clone(), headers);
        request
    }
}
