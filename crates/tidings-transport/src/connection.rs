//! An HTTP/1.1 connection to one checked address.
//!
//! An *exchange* is one request and its response. It runs without a task, and its buffers end with
//! it. So an idle connection is a bare socket, and dropping a connection at a timeout closes it.

use std::{
    net::IpAddr,
    pin::{Pin, pin},
    task::{Context, Waker},
};

use bytes::Bytes;
use http::Request;
use tidings_engine::destination::Origin;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{
    progress::{Progress, Stage},
    request::{self, RequestSource, WriteError},
    response::NoStatus,
    tls::TlsClient,
};

/// A TCP stream, with or without TLS.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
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
    pub fn new(address: IpAddr, socket: impl Socket + 'static) -> Self {
        Self {
            address,
            socket: Box::new(socket),
            is_reusable: true,
        }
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

    /// Sends a request that `source` has made, and reads its response into `progress`. Fails only if
    /// no status arrives, or if the source fails.
    pub async fn exchange(
        &mut self,
        request: Request<Bytes>,
        source: &impl RequestSource,
        progress: &mut Progress,
    ) -> Result<(), NoStatus> {
        let Progress { stage, response } = progress;
        let (reader, writer) = tokio::io::split(&mut self.socket);

        *stage = Stage::Sending;
        let mut reading = pin!(response.read(reader));
        let mut writing = pin!(async {
            let result = request::write(writer, request, source, stage).await;
            *stage = Stage::Receiving;
            match result {
                Ok(()) => Ok(true),
                // A receiver that stops reading has often said why, so this is not the end.
                Err(WriteError::Socket) => Ok(false),
                Err(WriteError::Source(failure)) => Err(NoStatus::Withdrawn(failure)),
            }
        });

        // A receiver may answer before it has read the request, so both go on at once.
        let (is_written, ending) = tokio::select! {
            biased;
            is_written = &mut writing => (is_written?, reading.await?),
            ending = &mut reading => {
                let ending = ending?;
                // Only a receiver that has accepted the request is worth waiting for.
                (ending.is_success && writing.await?, ending)
            }
        };
        self.is_reusable = is_written && ending.is_clean;
        Ok(())
    }
}
