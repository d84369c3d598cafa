//! Carrying a request to a receiver, over an idle connection if there is one.

use std::{net::IpAddr, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use http::HeaderValue;
use secrecy::ExposeSecret;
use tidings_engine::{
    EndpointId, ErrorCode, Time,
    address::AddressPolicy,
    destination::{Destination, Host},
};
use url::Url;

use crate::{
    dial,
    pool::Pool,
    progress::{Progress, Stage},
    proxy::Proxy,
    recipient::{Recipient, RecipientSecrets, Unusable},
    reply::{Failure, OwnFault, Reply},
    request::RequestSource,
    resolver::Resolve,
    response::{NoStatus, Response},
    schemes::Scheme,
    tls::{self, TlsClient},
};

/// A receiver may close an idle connection just as a request is sent on it. A close that comes
/// later than this did not cross the request on the wire, so the receiver had the request.
const CROSSING_TIME: Duration = Duration::from_millis(500);

/// A node's settings for reaching endpoints.
#[derive(Clone)]
pub struct TransportSettings {
    pub addresses: AddressPolicy,
    /// More trusted roots, beside the system's.
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<Arc<Proxy>>,
    /// The URL by which others know this installation, if it has been given one.
    pub public_url: Option<String>,
}

/// The time that an attempt goes by.
pub trait Timer {
    /// A reading of the monotonic clock.
    fn steady(&self) -> Time;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// Awaited after a timeout. The attempt keeps its socket, unread, until this is ready, unless its
    /// body is borrowed.
    fn wait_to_close(&self) -> impl Future<Output = ()> + Send;
}

pub struct Transport {
    addresses: AddressPolicy,
    proxy: Option<Arc<Proxy>>,
    public_host: Option<HeaderValue>,
    resolver: Arc<dyn Resolve>,
    tls: TlsClient,
    pool: Pool,
}

impl Transport {
    pub fn new(
        settings: TransportSettings,
        resolver: Arc<dyn Resolve>,
        max_idle_connections: usize,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            tls: TlsClient::new(settings.ca_file.as_deref())?,
            addresses: settings.addresses,
            proxy: settings.proxy,
            public_host: settings.public_url.as_deref().and_then(host_of),
            resolver,
            pool: Pool::new(max_idle_connections),
        })
    }

    pub fn address_policy(&self) -> &AddressPolicy {
        &self.addresses
    }

    /// The host of the installation's public URL.
    pub fn public_host(&self) -> Option<&HeaderValue> {
        self.public_host.as_ref()
    }

    /// Prepares an endpoint for any number of attempts.
    pub fn recipient(
        &self,
        endpoint: &EndpointId,
        schemes: &[Scheme],
        secrets: &RecipientSecrets,
    ) -> Result<Recipient, Unusable> {
        // The policy may be stricter now than when the endpoint was created.
        let destination = Destination::parse(secrets.url.expose_secret(), &self.addresses)
            .map_err(|why| Unusable::Unsafe(why.to_string()))?;
        Recipient::new(endpoint, destination, self.tls.clone(), schemes, secrets)
            .ok_or(Unusable::Damaged)
    }

    /// A host's addresses, if the policy allows every one of them.
    pub async fn checked_addresses(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let (addresses, subject) = match host {
            Host::Address(address) => (vec![*address], "The host is"),
            Host::Name(name) => (self.resolve(name).await?, "The host resolves to"),
        };
        for &address in &addresses {
            if let Err(why) = self.addresses.check(address) {
                return Err(Failure::new(
                    ErrorCode::UnsafeDestination,
                    format!("{subject} {why}"),
                ));
            }
        }
        Ok(addresses)
    }

    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, Failure> {
        self.resolver.resolve(name).await.map_err(|cause| {
            Failure::from_io(
                ErrorCode::Dns,
                &format!("The name {name} did not resolve"),
                &cause,
            )
        })
    }

    /// Makes one attempt.
    pub async fn send(
        &self,
        recipient: &Recipient,
        source: &impl RequestSource,
        timeout: Duration,
        timer: &impl Timer,
    ) -> Reply {
        let deadline = timer.steady() + timeout;
        let mut progress = Progress::default();
        let finished = {
            let exchange = self.exchange(recipient, source, deadline, timer, &mut progress);
            let mut exchange = pin!(exchange);
            tokio::select! {
                biased;
                result = &mut exchange => Some(result),
                () = timer.sleep(timeout) => {
                    // An exchange that is no longer polled would keep what it has borrowed.
                    if !source.is_body_borrowed() {
                        timer.wait_to_close().await;
                    }
                    None
                }
            }
        };
        if finished.is_none() && source.is_body_borrowed() {
            timer.wait_to_close().await;
        }

        let result = finished.unwrap_or_else(|| progress.at_timeout(timeout));
        let reply = reply_from(progress.response, result.err(), recipient);
        if reply.own_fault() == Some(OwnFault::Shortage) {
            self.pool.close_all();
        }
        reply
    }

    /// Succeeds if a status arrives. `deadline` is on the timer's monotonic clock.
    async fn exchange(
        &self,
        recipient: &Recipient,
        source: &impl RequestSource,
        deadline: Time,
        timer: &impl Timer,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let peer = &recipient.peer;
        // The name is looked up for every attempt, so that a changed record is followed even while
        // connections stay busy.
        let addresses = self.checked_addresses(&peer.origin.host).await?;

        if let Some(mut connection) = self.pool.take(peer, &addresses) {
            progress.stage = Stage::Preparing;
            let request = source.request().await?;
            let began = timer.steady();
            match connection.exchange(request, source, progress).await {
                Ok(()) => {
                    self.pool.put(peer, connection);
                    return Ok(());
                }
                // The receiver closed the idle connection just as it was used. That costs a new
                // connection, not an attempt.
                Err(NoStatus::Closed | NoStatus::Broken(_))
                    if timer.steady() < began + CROSSING_TIME => {}
                Err(cause) => return Err(unanswered(&cause)),
            }
        }

        let time_left = deadline.since(timer.steady());
        let proxy = self.proxy.as_deref();
        // This future is large, and is boxed so that it adds nothing to an attempt that finds a
        // connection in the pool.
        let connect = dial::connect(peer, &addresses, proxy, time_left, &mut progress.stage);
        let mut connection = Box::pin(connect).await?;
        progress.stage = Stage::Preparing;
        let request = source.request().await?;
        let result = connection.exchange(request, source, progress).await;
        result.map_err(|cause| unanswered(&cause))?;
        self.pool.put(peer, connection);
        Ok(())
    }

    /// Closes the connections that have long been idle, or that their receivers have closed.
    pub fn close_idle_connections(&self) {
        self.pool.close_stale();
    }
}

fn host_of(url: &str) -> Option<HeaderValue> {
    Url::parse(url).ok()?.host_str()?.parse().ok()
}

/// Joins what the receiver said with what went wrong. Without a `failure`, the status decides.
fn reply_from(mut response: Response, failure: Option<Failure>, recipient: &Recipient) -> Reply {
    let body = response.take_readable_body();
    let mut reply = Reply {
        body: recipient.redactor.redacted_excerpt(&body),
        failure,
        ..Reply::default()
    };
    let Some(head) = response.head else {
        return reply;
    };

    if !head.is_success() {
        let location = head.location.as_deref();
        let target = location.and_then(|location| recipient.shown_redirect_target(location));
        reply.failure = Some(Failure::from_status(head.status, target.as_deref()));
    }
    reply.status = Some(head.status);
    reply.retry_after = head.retry_after;
    reply
}

fn unanswered(cause: &NoStatus) -> Failure {
    let message = match cause {
        NoStatus::Broken(error) => {
            let step = "The connection broke before the endpoint answered";
            return tls::refusal(error)
                .unwrap_or_else(|| Failure::from_io(ErrorCode::Connection, step, error));
        }
        NoStatus::Withdrawn(failure) => return failure.clone(),
        NoStatus::Closed => "The endpoint closed the connection without answering",
        NoStatus::SpeaksTls => "The endpoint speaks TLS on this port. Begin the URL with https://",
        NoStatus::NotHttp => {
            "The endpoint's answer is not valid HTTP. Check that this port serves HTTP/1.1"
        }
    };
    Failure::new(ErrorCode::Connection, message)
}
