//! One attempt on the wire: resolve, check every address, dial one that was checked, sign, send.
//!
//! An attempt gives a [`Reply`], never an error. Nothing here follows a redirect or reads a proxy
//! variable.

mod connection;
mod pool;
mod proxy;
mod redactor;
mod request;
mod resolver;
mod tls;
mod unescape;

use std::{io, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use connection::Connection;
use pool::Pool;
pub use proxy::Proxy;
pub use redactor::Redactor;
pub use request::{Branding, Keys, Recipient, TEST_SEQUENCE, is_reserved_header};
pub use resolver::{Resolve, SystemResolver};
use tidings_engine::{ErrorCode, OrganizationSerial, Time, destination::Host};
use tidings_store::{Attempt, Delivery, Event};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::{clock::Clock, config::CurrentConfig, quota::Quota};

/// A close that comes later than this did not cross the request on the wire: the receiver had it.
const CROSSING_TIME: Duration = Duration::from_millis(500);
/// Between the ends of attempts that have timed out.
const TIMEOUT_SPACING: Duration = Duration::from_millis(8);

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ErrorCode,
    /// For the customer, in plain words.
    pub message: String,
    /// This machine had no socket to spare, which says nothing of the endpoint.
    pub is_shortage: bool,
}

impl Failure {
    fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        // It may quote the receiver, and PostgreSQL cannot store U+0000.
        Self {
            code,
            message: message.into().replace('\0', ""),
            is_shortage: false,
        }
    }

    /// `what` failed because of `cause`.
    fn because(code: ErrorCode, what: &str, cause: &io::Error) -> Self {
        let is_shortage = matches!(
            cause.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM)
        );
        Self {
            is_shortage,
            ..Self::new(code, format!("{what}: {cause}"))
        }
    }
}

/// As much as the receiver said, and what went wrong if anything did.
#[derive(Default)]
pub struct Reply {
    pub status: Option<u16>,
    pub retry_after: Option<String>,
    /// Its start.
    pub body: Vec<u8>,
    pub failure: Option<Failure>,
}

impl Reply {
    pub fn is_shortage(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.is_shortage)
    }

    /// As the history keeps it.
    pub fn into_attempt(self, started_at: Time, ended_at: Time) -> Attempt {
        Attempt {
            started_at,
            duration_ms: ended_at
                .since(started_at)
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX),
            response_code: self.status,
            response_body: self.status.map(|_| self.body),
            error: self.failure.map(|failure| failure.message),
        }
    }
}

pub struct Egress {
    config: CurrentConfig,
    clock: Clock,
    resolver: Arc<dyn Resolve>,
    tls: TlsConnector,
    pool: Pool,
    timeouts: Quota,
    stopping: CancellationToken,
}

impl Egress {
    pub fn new(
        config: CurrentConfig,
        clock: Clock,
        resolver: Arc<dyn Resolve>,
        max_idle: usize,
        stopping: CancellationToken,
    ) -> anyhow::Result<Self> {
        let tls = tls::connector(config.get().ca_file.as_deref())?;
        Ok(Self {
            config,
            clock,
            resolver,
            tls,
            pool: Pool::new(max_idle),
            timeouts: Quota::new("timeouts", 1, 1),
            stopping,
        })
    }

    /// A host's addresses, if every one of them may be used.
    pub async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let (addresses, subject) = match host {
            Host::Address(address) => (vec![*address], "The host is"),
            Host::Name(name) => {
                let unresolved = |why| {
                    Failure::because(
                        ErrorCode::Dns,
                        &format!("The name {name} did not resolve"),
                        &why,
                    )
                };
                (
                    self.resolver.resolve(name).await.map_err(unresolved)?,
                    "The host resolves to",
                )
            }
        };
        let config = self.config.get();
        match addresses
            .iter()
            .try_for_each(|&address| config.addresses.check(address))
        {
            Ok(()) => Ok(addresses),
            Err(refusal) => Err(Failure::new(
                ErrorCode::UnsafeDestination,
                format!("{subject} {refusal}"),
            )),
        }
    }

    pub async fn send(
        &self,
        to: &Recipient,
        delivery: &Delivery,
        event: &Event,
        now: Time,
        timeout: Duration,
    ) -> Reply {
        let mut reply = Reply::default();
        let config = self.config.get();
        let result = {
            let mut exchange = pin!(self.exchange(
                to,
                || to.request(&config.branding, delivery, event, now),
                &mut reply
            ));
            tokio::select! {
                biased;
                result = &mut exchange => result,
                () = self.clock.sleep(timeout) => Err(self.time_out(delivery.organization, timeout).await),
            }
        };
        reply.failure = result
            .err()
            .or_else(|| reply.status.and_then(status_failure));
        if reply.is_shortage() {
            self.pool.close_all();
        }
        reply.body = to.redactor.keep(&reply.body);
        reply
    }

    /// Attempts that began together time out together, and closing, recording and replacing
    /// thousands at once would stall everyone. So each keeps its socket, unread, until its turn or
    /// a stop.
    async fn time_out(&self, organization: OrganizationSerial, timeout: Duration) -> Failure {
        let turn = async {
            (
                self.timeouts.take(organization, 1).await,
                tokio::time::sleep(TIMEOUT_SPACING).await,
            )
        };
        self.stopping.run_until_cancelled(turn).await;
        Failure::new(
            ErrorCode::Timeout,
            format!(
                "The endpoint did not finish answering within {} s",
                timeout.as_secs_f64()
            ),
        )
    }

    async fn exchange(
        &self,
        to: &Recipient,
        request: impl Fn() -> request::Request,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        // Looked up for every attempt, so that a changed record is followed even while connections
        // stay busy.
        let addresses = self.addresses(&to.origin.host).await?;
        if let Some(mut connection) = self.pool.take(&to.origin, &addresses) {
            let began = self.clock.steady();
            match connection.exchange(request(), reply).await {
                Ok(()) => {
                    self.pool.put(&to.origin, connection);
                    return Ok(());
                }
                // A receiver may close an idle connection just as it is used. That costs a new one,
                // not an attempt.
                Err(error) if !error.is_parse() && self.clock.steady() < began + CROSSING_TIME => {}
                Err(error) => return Err(error.into()),
            }
        }
        let proxy = self.config.get().proxy.clone();
        // Boxed because a TLS handshake is large, and would make every attempt's task as large.
        let open = Connection::open(&to.origin, &addresses, &self.tls, proxy.as_ref());
        let mut connection = Box::pin(open).await?;
        connection.exchange(request(), reply).await?;
        self.pool.put(&to.origin, connection);
        Ok(())
    }

    pub fn close_idle_connections(&self) {
        self.pool.close_idle();
    }
}

fn status_failure(status: u16) -> Option<Failure> {
    let reason = http::StatusCode::from_u16(status)
        .ok()
        .and_then(|code| code.canonical_reason())
        .unwrap_or("");
    let answered = || {
        format!("The endpoint answered {status} {reason}")
            .trim_end()
            .to_owned()
    };
    match status {
        200..300 => None,
        300..400 => Some(Failure::new(
            ErrorCode::HttpStatus,
            answered() + "; redirects are not followed",
        )),
        _ => Some(Failure::new(ErrorCode::HttpStatus, answered())),
    }
}
