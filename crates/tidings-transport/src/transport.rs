//! Carrying a request to a receiver, over an idle connection if there is one.

use std::{net::IpAddr, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Request;
use secrecy::ExposeSecret;
use tidings_engine::{
    ErrorCode, Time,
    address::AddressPolicy,
    destination::{Destination, Host},
};

use crate::{
    connection::Connection,
    pool::Pool,
    proxy::Proxy,
    recipient::{Recipient, RecipientSecrets, Unusable},
    reply::{Failure, Reply},
    resolver::Resolve,
    schemes::Scheme,
    tls::TlsClient,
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
}

/// The time that an attempt goes by.
pub trait Timer {
    /// A reading of the monotonic clock.
    fn steady(&self) -> Time;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// Awaited after a timeout. The attempt keeps its socket, unread, until this is ready.
    fn wait_to_close(&self) -> impl Future<Output = ()> + Send;
}

pub struct Transport {
    addresses: AddressPolicy,
    proxy: Option<Arc<Proxy>>,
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
            resolver,
            pool: Pool::new(max_idle_connections),
        })
    }

    pub fn address_policy(&self) -> &AddressPolicy {
        &self.addresses
    }

    /// Prepares an endpoint for any number of attempts.
    pub fn recipient(
        &self,
        schemes: &[Scheme],
        secrets: &RecipientSecrets,
    ) -> Result<Recipient, Unusable> {
        // The policy may be stricter now than when the endpoint was created.
        let destination = Destination::parse(secrets.url.expose_secret(), &self.addresses)
            .map_err(|why| Unusable::Unsafe(why.to_string()))?;
        Recipient::new(destination, self.tls.clone(), schemes, secrets).ok_or(Unusable::Damaged)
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
    ///
    /// `request` is called once there is a connection, and again if that turns out to be closed. So
    /// a body takes memory only while it is being written.
    pub async fn send(
        &self,
        recipient: &Recipient,
        request: impl Fn() -> Request<Bytes>,
        timeout: Duration,
        timer: &impl Timer,
    ) -> Reply {
        let mut reply = Reply::default();
        let result = {
            let mut exchange = pin!(self.exchange(recipient, request, timer, &mut reply));
            tokio::select! {
                biased;
                result = &mut exchange => result,
                () = timer.sleep(timeout) => {
                    timer.wait_to_close().await;
                    Err(timed_out(timeout))
                }
            }
        };

        reply.failure = match result {
            Ok(()) => reply.status.and_then(Failure::from_status),
            Err(failure) => Some(failure),
        };
        if reply.is_shortage() {
            self.pool.close_all();
        }
        reply.body = recipient.redactor.redacted_excerpt(&reply.body);
        reply
    }

    async fn exchange(
        &self,
        recipient: &Recipient,
        request: impl Fn() -> Request<Bytes>,
        timer: &impl Timer,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        let peer = &recipient.peer;
        // The name is looked up for every attempt, so that a changed record is followed even while
        // connections stay busy.
        let addresses = self.checked_addresses(&peer.origin.host).await?;

        if let Some(mut connection) = self.pool.take(peer, &addresses) {
            let began = timer.steady();
            match connection.exchange(request(), reply).await {
                Ok(()) => {
                    self.pool.put(peer, connection);
                    return Ok(());
                }
                // The receiver closed the idle connection just as it was used. That costs a new
                // connection, not an attempt.
                Err(error) if !error.is_parse() && timer.steady() < began + CROSSING_TIME => {}
                Err(error) => return Err(error.into()),
            }
        }

        // The future is boxed because a TLS handshake is large, and would make every attempt's task
        // as large.
        let mut connection =
            Box::pin(Connection::open(peer, &addresses, self.proxy.as_ref())).await?;
        connection.exchange(request(), reply).await?;
        self.pool.put(peer, connection);
        Ok(())
    }

    /// Closes the connections that have long been idle, or that their receivers have closed.
    pub fn close_idle_connections(&self) {
        self.pool.close_stale();
    }
}

fn timed_out(timeout: Duration) -> Failure {
    let seconds = timeout.as_secs_f64();
    Failure::new(
        ErrorCode::Timeout,
        format!("The endpoint did not finish answering within {seconds} s"),
    )
}
