//! An HTTP/1.1 connection to one checked address.
//!
//! An *exchange* is one request and its response. Each exchange sets up hyper's state afresh, and
//! drives it without a task. So an idle connection is a bare socket with no buffers, and dropping a
//! connection at a timeout closes it.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tidings_engine::{
    ErrorCode,
    destination::{Host, Origin},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    task::JoinSet,
};

use crate::{
    guarded_bytes::with_guard,
    proxy::Proxy,
    reply::{Failure, Reply},
    tls::{self, TlsClient},
};

/// Limits what is read of a response's head, and of its body. A connection whose response is longer
/// is not used again.
const MAX_READ_BYTES: usize = 64 << 10;
/// How long one address is tried alone, before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
/// Limits the addresses that are being tried at the same time.
const MAX_CONCURRENT_DIALS: usize = 4;

/// A TCP stream, with or without TLS.
trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The origin that a connection goes to, and the TLS identity that it was made with. Two attempts
/// share a connection only if both are the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub origin: Origin,
    pub tls: TlsClient,
}

pub(crate) struct Connection {
    pub address: IpAddr,
    socket: Box<dyn Socket>,
    /// Whether the last exchange left the connection fit for another.
    is_reusable: bool,
}

impl Connection {
    /// Connects to one of `addresses`, which the caller has checked against the address policy.
    pub async fn open(
        peer: &Peer,
        addresses: &[IpAddr],
        proxy: Option<&Arc<Proxy>>,
    ) -> Result<Self, Failure> {
        let (address, stream) =
            dial(addresses, peer.origin.port, proxy)
                .await
                .map_err(|error| {
                    Failure::from_io(ErrorCode::Connection, "Could not connect", &error)
                })?;

        let socket: Box<dyn Socket> = if peer.origin.tls {
            let name = server_name(&peer.origin.host)?;
            let handshake = peer.tls.connector().connect(name, stream);
            let tls_stream = handshake
                .await
                .map_err(|error| handshake_failure(&tls::explain(&error)))?;
            Box::new(tls_stream)
        } else {
            Box::new(stream)
        };

        Ok(Self {
            address,
            socket,
            is_reusable: true,
        })
    }

    /// Whether the connection can take a request. This is when an idle connection learns that the
    /// receiver has closed it.
    pub fn is_usable(&mut self) -> bool {
        if !self.is_reusable {
            return false;
        }

        // An open, idle socket has nothing to read. A byte, an end of file or an error all rule it
        // out.
        let mut context = Context::from_waker(Waker::noop());
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        Pin::new(&mut self.socket)
            .poll_read(&mut context, &mut buffer)
            .is_pending()
    }

    /// Sends a request and reads its response. Fails only if no status arrives.
    ///
    /// `reply` is filled as the response arrives, so that after a timeout it has what did arrive.
    pub async fn exchange(
        &mut self,
        request: Request<Bytes>,
        reply: &mut Reply,
    ) -> hyper::Result<()> {
        let io = TokioIo::new(&mut self.socket);
        let (mut sender, connection) = http_builder().handshake(io).await?;
        let mut driver = Driver(Some(Box::pin(connection)));

        // The body owns this guard, which hyper thus drops once it has written all of the body.
        let guard = Arc::new(());
        let weak_guard = Arc::downgrade(&guard);
        let is_body_written = || weak_guard.strong_count() == 0;
        let request = request.map(|body| Full::new(with_guard(body, guard)));

        let response = sender.send_request(request);
        let mut reading = pin!(read_response(response, reply));
        let ResponseOutcome {
            status,
            is_within_limit,
        } = poll_fn(|context| {
            driver.drive(context);
            reading.as_mut().poll(context)
        })
        .await?;

        // A receiver may send its success first and read the body afterwards.
        if status.is_success() {
            poll_fn(|context| {
                driver.drive(context);
                if driver.is_running() && !is_body_written() {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            })
            .await;
        }

        driver.drive(&mut Context::from_waker(Waker::noop()));
        let is_idle = driver.is_running() && sender.is_ready() && is_body_written();
        drop(driver);

        // Only a receiver that has accepted the request is worth waiting for.
        let is_flushed = if status.is_success() {
            self.socket.flush().await.is_ok()
        } else {
            matches!(self.socket.flush().now_or_never(), Some(Ok(())))
        };
        self.is_reusable = is_within_limit && is_idle && is_flushed;
        Ok(())
    }
}

/// Holds the future in which hyper does a connection's reading and writing, until that ends.
struct Driver<F>(Option<Pin<Box<F>>>);

impl<F: Future> Driver<F> {
    /// Lets hyper make what progress it can. Its result is not needed here, since an error also
    /// reaches whoever waits for the response.
    fn drive(&mut self, context: &mut Context<'_>) {
        if let Some(future) = &mut self.0
            && future.as_mut().poll(context).is_ready()
        {
            self.0 = None;
        }
    }

    fn is_running(&self) -> bool {
        self.0.is_some()
    }
}

fn http_builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.max_buf_size(MAX_READ_BYTES);
    // Malformed headers are tolerated, so that a receiver which has accepted an event is not sent
    // it again because of one.
    builder
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
    builder
}

struct ResponseOutcome {
    status: StatusCode,
    /// Whether the body ended before [`MAX_READ_BYTES`] of it had been read.
    is_within_limit: bool,
}

/// Reads a response into `reply`. An error in the body only ends it, since the status is what
/// counts.
async fn read_response(
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
    reply: &mut Reply,
) -> hyper::Result<ResponseOutcome> {
    let (head, mut body) = response.await?.into_parts();
    reply.status = Some(head.status.as_u16());
    reply.retry_after = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok())
        .map(Into::into);

    let mut is_within_limit = true;
    while let Some(Ok(frame)) = body.frame().await {
        if let Some(data) = frame.data_ref() {
            reply.body.extend_from_slice(data);
        }
        if reply.body.len() >= MAX_READ_BYTES {
            is_within_limit = false;
            break;
        }
    }
    Ok(ResponseOutcome {
        status: head.status,
        is_within_limit,
    })
}

/// The name that the receiver's certificate must have.
fn server_name(host: &Host) -> Result<ServerName<'static>, Failure> {
    match host {
        Host::Name(name) => ServerName::try_from(name.clone())
            .map_err(|error| handshake_failure(&error.to_string())),
        Host::Address(address) => Ok(ServerName::from(*address)),
    }
}

fn handshake_failure(why: &str) -> Failure {
    Failure::new(ErrorCode::Tls, format!("The TLS handshake failed: {why}"))
}

/// Connects to the first address that accepts. The addresses are tried in order but may overlap, so
/// that a silent one does not use up the attempt's time.
async fn dial(
    addresses: &[IpAddr],
    port: u16,
    proxy: Option<&Arc<Proxy>>,
) -> io::Result<(IpAddr, TcpStream)> {
    let mut untried = addresses.iter().copied();
    let mut dials = JoinSet::new();
    let mut error = io::Error::other("the host has no address");

    loop {
        if dials.len() < MAX_CONCURRENT_DIALS
            && let Some(address) = untried.next()
        {
            let target = SocketAddr::new(address, port);
            dials.spawn(dial_one(target, proxy.cloned()));
        }

        let Ok(finished) = tokio::time::timeout(HEAD_START, dials.join_next()).await else {
            continue;
        };
        let Some(joined) = finished else {
            // Every address has failed.
            return Err(error);
        };
        match joined? {
            Ok((address, stream)) => {
                stream.set_nodelay(true)?;
                return Ok((address, stream));
            }
            // "Refused" from one address says more than "unreachable" from an address family that
            // this machine lacks, so it is not replaced.
            Err(_) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(latest) => error = latest,
        }
    }
}

async fn dial_one(
    target: SocketAddr,
    proxy: Option<Arc<Proxy>>,
) -> io::Result<(IpAddr, TcpStream)> {
    let stream = match proxy {
        Some(proxy) => proxy.tunnel(target).await?,
        None => TcpStream::connect(target).await?,
    };
    Ok((target.ip(), stream))
}
