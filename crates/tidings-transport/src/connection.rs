//! An HTTP/1.1 connection to one checked address.
//!
//! Each exchange has hyper's state to itself, and drives it. So an idle connection is a bare
//! socket, with no task and no buffers, and dropping one at a timeout closes it.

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

/// Of an answer's head, and of its body. A connection whose answer is longer is not used again.
const MAX_READ_BYTES: usize = 64 << 10;
/// How long an address has to itself before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
const MAX_ADDRESSES_TRIED: usize = 4;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Whom a connection is to, and as whom it was made. Two attempts share a connection only if both
/// are the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub origin: Origin,
    pub tls: TlsClient,
}

pub(crate) struct Connection {
    pub address: IpAddr,
    socket: Box<dyn Socket>,
    /// Its last exchange left it fit for another.
    is_reusable: bool,
}

impl Connection {
    pub async fn open(
        Peer { origin, tls }: &Peer,
        addresses: &[IpAddr],
        proxy: Option<&Arc<Proxy>>,
    ) -> Result<Self, Failure> {
        let unreachable =
            |error| Failure::from_io(ErrorCode::Connection, "Could not connect", &error);
        let (address, stream) = dial(addresses, origin.port, proxy)
            .await
            .map_err(unreachable)?;
        let socket: Box<dyn Socket> = if origin.tls {
            let failed =
                |why| Failure::new(ErrorCode::Tls, format!("The TLS handshake failed: {why}"));
            let name = match &origin.host {
                Host::Name(name) => {
                    ServerName::try_from(name.clone()).map_err(|error| failed(error.to_string()))?
                }
                Host::Address(address) => (*address).into(),
            };
            Box::new(
                tls.connector()
                    .connect(name, stream)
                    .await
                    .map_err(|error| failed(tls::explain(&error)))?,
            )
        } else {
            Box::new(stream)
        };
        Ok(Self {
            address,
            socket,
            is_reusable: true,
        })
    }

    /// Whether it can take a request. This is when an idle connection learns that the receiver has
    /// closed it.
    pub fn is_usable(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        self.is_reusable
            && Pin::new(&mut self.socket)
                .poll_read(&mut context, &mut ReadBuf::new(&mut [0]))
                .is_pending()
    }

    /// Fails only if there is no status. `reply` is filled as the answer comes, so a timeout leaves
    /// what did come.
    pub async fn exchange(
        &mut self,
        request: Request<Bytes>,
        reply: &mut Reply,
    ) -> hyper::Result<()> {
        let mut builder = http1::Builder::new();
        // A receiver that has taken the event must not get it again over the form of a header.
        builder
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        builder
            .ignore_invalid_headers_in_responses(true)
            .max_buf_size(MAX_READ_BYTES);
        let (mut sender, driver) = builder.handshake(TokioIo::new(&mut self.socket)).await?;

        let held = Arc::new(());
        let unwritten = Arc::downgrade(&held);
        let response = sender.send_request(request.map(|body| Full::new(with_guard(body, held))));
        let mut driver = Some(Box::pin(driver));
        let mut drive = |context: &mut Context<'_>| {
            driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
            driver.is_some()
        };
        let mut answer = pin!(read_answer(response, reply));
        let (status, is_whole) =
            poll_fn(|context| (drive(context), answer.as_mut().poll(context)).1).await?;

        // A receiver may say yes first and read afterwards.
        let mut is_writing =
            |context: &mut Context<'_>| drive(context) && unwritten.strong_count() > 0;
        poll_fn(|context| {
            if status.is_success() && is_writing(context) {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
        let is_idle = drive(&mut Context::from_waker(Waker::noop()))
            && sender.is_ready()
            && unwritten.strong_count() == 0;
        drop(driver);
        let mut flush = pin!(self.socket.flush());
        let flushed = if status.is_success() {
            Some(flush.await)
        } else {
            flush.as_mut().now_or_never()
        };
        self.is_reusable = is_whole && is_idle && matches!(flushed, Some(Ok(())));
        Ok(())
    }
}

/// Returns its status, and whether all of it was read.
async fn read_answer(
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
    reply: &mut Reply,
) -> hyper::Result<(StatusCode, bool)> {
    let (head, mut body) = response.await?.into_parts();
    reply.status = Some(head.status.as_u16());
    reply.retry_after = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok())
        .map(Into::into);
    while let Some(Ok(frame)) = body.frame().await {
        reply
            .body
            .extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if reply.body.len() >= MAX_READ_BYTES {
            return Ok((head.status, false));
        }
    }
    Ok((head.status, true))
}

/// The first address to accept. One that is silent does not use up the attempt's time.
async fn dial(
    addresses: &[IpAddr],
    port: u16,
    proxy: Option<&Arc<Proxy>>,
) -> io::Result<(IpAddr, TcpStream)> {
    let (mut untried, mut racing) = (addresses.iter().copied(), JoinSet::new());
    let mut error = io::Error::other("the host has no address");
    loop {
        if racing.len() < MAX_ADDRESSES_TRIED
            && let Some(address) = untried.next()
        {
            let (to, proxy) = (SocketAddr::new(address, port), proxy.cloned());
            racing.spawn(async move {
                let stream = if let Some(proxy) = proxy {
                    proxy.tunnel(to).await
                } else {
                    TcpStream::connect(to).await
                };
                stream.map(|stream| (address, stream))
            });
        }
        match tokio::time::timeout(HEAD_START, racing.join_next()).await {
            Ok(None) => return Err(error),
            Ok(Some(joined)) => match joined? {
                Ok((address, stream)) => {
                    return stream.set_nodelay(true).map(|()| (address, stream));
                }
                // "Refused" from one address says more than "unreachable" from a family that this
                // machine lacks.
                Err(_) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(latest) => error = latest,
            },
            Err(_) => {}
        }
    }
}
