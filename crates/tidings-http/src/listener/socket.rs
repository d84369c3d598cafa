//! A connection's socket as hyper sees it, which reports to the connection's [`Exchange`].

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::exchange::Exchange;

pub(super) struct Socket<'a> {
    pub stream: &'a mut TcpStream,
    pub exchange: &'a Exchange,
    /// What has already been read from `stream`, and comes before the rest.
    pub head_start: Bytes,
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let exchange = self.exchange;
        let max_bytes = exchange.max_read_bytes().min(buffer.remaining());
        let filled_before = buffer.filled().len();

        if self.head_start.is_empty() {
            let mut limited = (&mut *self.stream).take(max_bytes as u64);
            let polled = Pin::new(&mut limited).poll_read(context, buffer);
            if polled.is_pending() {
                exchange.record_blocked_read();
            }
            ready!(polled)?;
        } else {
            let length = self.head_start.len().min(max_bytes);
            buffer.put_slice(&self.head_start.split_to(length));
        }

        exchange.record_read(buffer.filled().len() - filled_before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.exchange.intercept(slices) {
            let length: usize = slices.iter().map(|slice| slice.len()).sum();
            return Poll::Ready(Ok(length));
        }

        let polled = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.exchange.record_write(polled.is_pending());
        polled
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes the socket only when it has written all that it had buffered.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.exchange.record_flush();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The output stays open for the response that has yet to be written.
        if self.exchange.has_intercepted() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
