//! Where an attempt gets its request from, and how that is written to a socket.

use std::io;

use bytes::{Buf, Bytes, buf::Chain};
use futures_util::FutureExt;
use http::Request;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{progress::Stage, reply::Failure};

/// Room for the head of a usual request.
const HEAD_CAPACITY: usize = 1 << 10;
/// What is kept of a borrowed body while the socket is full. Once this piece has been written, the
/// socket has room for much more.
const PIECE_BYTES: usize = 1 << 10;

/// Makes an attempt's request. It is asked only once there is a connection, and again if that turns
/// out to be closed. So a body takes memory only while it is being written.
pub trait RequestSource: Sync {
    fn request(&self) -> impl Future<Output = Result<Request<Bytes>, Failure>> + Send;

    /// Whether the source only lends the body, because others wait for its memory. It is then dropped
    /// before any wait for the receiver, and what the socket could not take at once is taken from
    /// [`body`](Self::body) later.
    fn is_body_borrowed(&self) -> bool;

    /// Makes the request's body again, byte for byte.
    fn body(&self) -> impl Future<Output = Result<Bytes, Failure>> + Send;
}

/// Why a request was not written to its end.
pub(crate) enum WriteError {
    Socket,
    Source(Failure),
}

impl From<io::Error> for WriteError {
    fn from(_: io::Error) -> Self {
        Self::Socket
    }
}

/// A request's head and body, or what is left of them to write.
type Unwritten = Chain<Bytes, Bytes>;

/// Writes a request that `source` has made.
pub(crate) async fn write(
    socket: impl AsyncWrite + Unpin,
    request: Request<Bytes>,
    source: &impl RequestSource,
    stage: &mut Stage,
) -> Result<(), WriteError> {
    let bytes = serialize(request);
    if source.is_body_borrowed() {
        // This future is boxed so that it adds nothing to the usual attempt.
        Box::pin(write_borrowed(socket, bytes, source, stage)).await
    } else {
        Ok(write_and_flush(socket, bytes).await?)
    }
}

/// The request as it goes on the wire. Its types allow no line break in a target or a header, and
/// its headers already give the body's length.
fn serialize(request: Request<Bytes>) -> Unwritten {
    let (parts, body) = request.into_parts();
    let target = parts.uri.path_and_query().map_or("/", |part| part.as_str());

    let mut head = Vec::with_capacity(HEAD_CAPACITY);
    for text in [parts.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        head.extend_from_slice(text.as_bytes());
    }
    for (name, value) in &parts.headers {
        for part in [name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"] {
            head.extend_from_slice(part);
        }
    }
    head.extend_from_slice(b"\r\n");
    Bytes::from(head).chain(body)
}

/// Takes `bytes` by value, so that they leave memory as soon as they are written.
async fn write_and_flush(
    mut socket: impl AsyncWrite + Unpin,
    mut bytes: Unwritten,
) -> io::Result<()> {
    socket.write_all_buf(&mut bytes).await?;
    drop(bytes);
    socket.flush().await
}

async fn write_borrowed(
    mut socket: impl AsyncWrite + Unpin,
    mut unwritten: Unwritten,
    source: &impl RequestSource,
    stage: &mut Stage,
) -> Result<(), WriteError> {
    let body_length = unwritten.last_ref().len();
    loop {
        if let Some(result) = socket.write_all_buf(&mut unwritten).now_or_never() {
            result?;
        }

        let (head, body) = unwritten.into_inner();
        let piece = Bytes::copy_from_slice(&body[..body.len().min(PIECE_BYTES)]);
        let written = body_length - body.len() + piece.len();
        drop(body);
        write_and_flush(&mut socket, head.chain(piece)).await?;
        if written == body_length {
            return Ok(());
        }

        *stage = Stage::Preparing;
        let mut body = source.body().await.map_err(WriteError::Source)?;
        *stage = Stage::Sending;
        if body.len() != body_length {
            let failure = Failure::no_request("The event changed while it was being sent");
            return Err(WriteError::Source(failure));
        }
        body.advance(written);
        unwritten = Bytes::new().chain(body);
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::Arc};

    use tokio::io::{AsyncReadExt, duplex};

    use super::*;
    use crate::with_guard;

    /// Lends a body. Each loan that has not been given back holds a reference to `loans`.
    struct Lender {
        body: Bytes,
        loans: Arc<()>,
    }

    impl RequestSource for Lender {
        async fn request(&self) -> Result<Request<Bytes>, Failure> {
            Ok(Request::new(self.body().await?))
        }

        fn is_body_borrowed(&self) -> bool {
            true
        }

        async fn body(&self) -> Result<Bytes, Failure> {
            Ok(with_guard(self.body.clone(), self.loans.clone()))
        }
    }

    #[test]
    fn a_borrowed_body_arrives_whole_and_is_never_kept_while_the_receiver_is_slow() {
        let mut random = fastrand::Rng::with_seed(1);
        for socket_bytes in [7, PIECE_BYTES, 5000, 1 << 20] {
            let lender = Lender {
                body: (0..20_000).map(|_| random.u8(..)).collect(),
                loans: Arc::default(),
            };
            let request = lender.request().now_or_never().unwrap().unwrap();
            let (socket, mut receiver) = duplex(socket_bytes);
            let mut stage = Stage::Sending;
            let mut writing = pin!(write(socket, request, &lender, &mut stage));

            let mut received = Vec::new();
            let result = loop {
                let result = writing.as_mut().now_or_never();
                assert_eq!(Arc::strong_count(&lender.loans), 1);
                while let Some(Ok(1..)) = receiver.read_buf(&mut received).now_or_never() {}
                if let Some(result) = result {
                    break result;
                }
            };

            assert!(result.is_ok());
            assert!(received == [b"GET / HTTP/1.1\r\n\r\n", &*lender.body].concat());
        }
    }
}
