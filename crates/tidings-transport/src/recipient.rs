//! An endpoint as the transport needs it: with its URL parsed and its secrets ready for use.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{EndpointId, Time, destination::Destination};

use crate::{
    connection::Peer,
    message::Message,
    redactor::Redactor,
    redirect,
    schemes::Scheme,
    signers::{Signers, SigningKeys},
    tls::TlsClient,
};

/// An endpoint's decrypted secrets.
pub struct RecipientSecrets {
    pub url: SecretString,
    /// The name and the value of its `authHeader`.
    pub auth_header: Option<(String, SecretString)>,
    /// Newest first.
    pub keys: Vec<SigningKeys>,
}

/// Why nothing can be sent to an endpoint.
pub enum Unusable {
    /// The address policy refuses its URL. The reason reads on from "The URL".
    Unsafe(String),
    /// One of its secrets is not of the form that was checked when it was stored.
    Damaged,
}

pub struct Recipient {
    pub(crate) peer: Peer,
    host: HeaderValue,
    path_and_query: Uri,
    auth_header: Option<(HeaderName, HeaderValue)>,
    signers: Signers,
    pub(crate) redactor: Redactor,
}

impl Recipient {
    /// `None` if a secret is damaged.
    pub(crate) fn new(
        endpoint: &EndpointId,
        destination: Destination,
        tls: TlsClient,
        schemes: &[Scheme],
        secrets: &RecipientSecrets,
    ) -> Option<Self> {
        let mut auth_header = None;
        if let Some((name, value)) = &secrets.auth_header {
            let mut value: HeaderValue = value.expose_secret().parse().ok()?;
            value.set_sensitive(true);
            auth_header = Some((name.parse().ok()?, value));
        }

        let header_value = secrets.auth_header.as_ref().map(|(_, value)| value);
        let present_secret = secrets.keys.first().map(|keys| &keys.secret);
        Some(Self {
            peer: Peer {
                origin: destination.origin,
                tls,
            },
            host: destination.authority.parse().ok()?,
            path_and_query: destination.target.parse().ok()?,
            auth_header,
            signers: Signers::new(endpoint, schemes, &secrets.keys).ok()?,
            redactor: Redactor::new(Some(&secrets.url), header_value, present_secret),
        })
    }

    /// The first of a request's headers.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(16);
        headers.insert(header::HOST, self.host.clone());
        headers
    }

    /// Adds the endpoint's own credential, which replaces any header of the same name.
    pub fn authenticate(&self, headers: &mut HeaderMap) {
        if let Some((name, value)) = &self.auth_header {
            headers.insert(name, value.clone());
        }
    }

    pub fn sign(&self, message: &Message<'_>, now: Time, headers: &mut HeaderMap) {
        self.signers.sign(message, now, headers);
    }

    pub fn request(&self, headers: HeaderMap, body: Vec<u8>) -> Request<Bytes> {
        let mut request = Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.path_and_query.clone();
        *request.headers_mut() = headers;
        request
    }

    /// Where a response's `Location` leads, with no secret in it.
    pub(crate) fn shown_redirect_target(&self, location: &str) -> Option<String> {
        let scheme = if self.peer.origin.tls {
            "https"
        } else {
            "http"
        };
        let url = format!(
            "{scheme}://{}{}",
            self.host.to_str().ok()?,
            self.path_and_query
        );
        redirect::shown_target(&url, location, &self.redactor)
    }
}
