//! Reading a receiver's HTTP/1 response.
//!
//! The status line alone decides an attempt, so nothing after it can be an error: a receiver that
//! has accepted an event must not be sent it again because of a header. hyper rightly refuses a
//! malformed response as a whole, and so cannot be used here. Whatever is odd only shortens what is
//! kept, and keeps the connection from being used again.

mod compression;
mod head;

use std::{io, time::Duration};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Take};

use self::head::{Framing, Head};
use crate::reply::Failure;

/// Limits what is read of a response's head, together with any interim responses before it.
const MAX_HEAD_BYTES: u64 = 256 << 10;
/// Limits what is read of a response's body.
const MAX_BODY_BYTES: u64 = 64 << 10;
/// Limits what is kept of one line. The rest of it is read and dropped.
const MAX_LINE_BYTES: usize = 8 << 10;
const BUFFER_BYTES: usize = 4 << 10;
/// A body or a line whose end is not marked is taken to have ended after this much silence.
const MAX_SILENCE: Duration = Duration::from_millis(500);

/// As much of a response as has arrived.
#[derive(Default)]
pub(crate) struct Response {
    /// `None` until the final status line has arrived.
    pub head: Option<Head>,
    body: Vec<u8>,
}

/// Why no status arrived, or why the one that did cannot count.
pub(crate) enum NoStatus {
    Closed,
    Broken(io::Error),
    /// The answer to a plain request was a TLS record.
    SpeaksTls,
    NotHttp,
    /// The rest of the request could not be made.
    Withdrawn(Failure),
}

impl From<io::Error> for NoStatus {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Many servers close a connection without ending its TLS session first.
            io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Broken(error),
        }
    }
}

/// How a response that had a status ended.
pub(crate) struct Ending {
    pub is_success: bool,
    /// Whether the connection is fit for another request, as far as the response goes.
    pub is_clean: bool,
}

impl Response {
    /// Fills the response as it arrives, so that after a timeout it has what did arrive.
    pub async fn read(&mut self, socket: impl AsyncRead + Unpin) -> Result<Ending, NoStatus> {
        let mut reader = Reader::new(socket);
        let final_head = reader.read_final_status().await?;
        let head = self.head.insert(final_head);

        let is_whole = reader.read_headers(head).await.is_ok()
            && reader
                .read_body(head.framing(), &mut self.body)
                .await
                .is_ok();
        Ok(Ending {
            is_success: head.is_success(),
            is_clean: is_whole && head.allows_reuse() && !reader.has_surplus(),
        })
    }

    /// Takes the body, decompressed if the receiver has compressed it.
    pub fn take_readable_body(&mut self) -> Vec<u8> {
        let body = std::mem::take(&mut self.body);
        match &self.head {
            Some(head) => compression::decode(body, &head.content_encoding),
            None => body,
        }
    }
}

/// A part of the response did not end in a way that leaves the connection usable.
struct Unfinished;

impl From<io::Error> for Unfinished {
    fn from(_: io::Error) -> Self {
        Self
    }
}

struct Reader<R> {
    /// Reaching the limit looks like the end of the connection.
    input: Take<BufReader<R>>,
    /// The line that was read last.
    line: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    fn new(socket: R) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, socket).take(MAX_HEAD_BYTES),
            line: Vec::new(),
        }
    }

    /// Reads up to the end of the first status line that is not that of an interim response.
    async fn read_final_status(&mut self) -> Result<Head, NoStatus> {
        loop {
            let mut head = self.read_status().await?;
            if !head.is_interim() {
                return Ok(head);
            }
            if self.read_headers(&mut head).await.is_err() {
                return Err(NoStatus::Closed);
            }
        }
    }

    async fn read_status(&mut self) -> Result<Head, NoStatus> {
        // Another protocol may never send a line's end, so the first bytes are judged at once.
        loop {
            match self.input.fill_buf().await? {
                [] => return Err(NoStatus::Closed),
                [b'\r' | b'\n' | b' ', ..] => self.input.consume(1),
                [b'H' | b'h', ..] => break,
                // These begin a TLS alert and a TLS handshake message.
                [0x15 | 0x16, 0x03, ..] => return Err(NoStatus::SpeaksTls),
                _ => return Err(NoStatus::NotHttp),
            }
        }

        self.read_status_line().await;
        Head::from_status_line(&self.line).ok_or(NoStatus::NotHttp)
    }

    /// A status that has arrived counts, even if the connection ends or falls silent before its
    /// line ends.
    async fn read_status_line(&mut self) {
        self.line.clear();
        loop {
            match tokio::time::timeout(MAX_SILENCE, self.extend_line()).await {
                Ok(Ok(true) | Err(Unfinished)) => return,
                Ok(Ok(false)) => {}
                Err(_silence) => {
                    if Head::from_status_line(&self.line).is_some_and(|head| !head.is_interim()) {
                        // The response is taken to end here, so no headers are waited for.
                        self.input.set_limit(0);
                        return;
                    }
                }
            }
        }
    }

    /// Reads headers up to the empty line that ends them.
    async fn read_headers(&mut self, head: &mut Head) -> Result<(), Unfinished> {
        // A header is complete only when the next line does not continue it.
        let mut header = Vec::new();
        loop {
            let result = self.read_line().await;
            let text = self.line.trim_ascii();
            let is_continuation = matches!(self.line.first(), Some(b' ' | b'\t'));
            if !is_continuation {
                head.add_header(&header);
                header.clear();
            }
            if header.len() < MAX_LINE_BYTES {
                header.push(b' ');
                header.extend(text);
            }

            if result.is_err() || (text.is_empty() && !is_continuation) {
                head.add_header(&header);
                return result;
            }
        }
    }

    async fn read_body(&mut self, framing: Framing, body: &mut Vec<u8>) -> Result<(), Unfinished> {
        self.input.set_limit(MAX_BODY_BYTES);
        match framing {
            Framing::Length(length) => self.read_exactly(length, body).await,
            Framing::Chunked => self.read_chunks(body).await,
            Framing::UntilClose => self.read_exactly(u64::MAX, body).await,
            Framing::Unknown => self.read_until_silence(body).await,
        }
    }

    async fn read_exactly(&mut self, length: u64, body: &mut Vec<u8>) -> Result<(), Unfinished> {
        let mut rest = (&mut self.input).take(length);
        while rest.limit() > 0 {
            if rest.read_buf(body).await? == 0 {
                return Err(Unfinished);
            }
        }
        Ok(())
    }

    async fn read_until_silence(&mut self, body: &mut Vec<u8>) -> Result<(), Unfinished> {
        while let Ok(Ok(1..)) = tokio::time::timeout(MAX_SILENCE, self.input.read_buf(body)).await {
        }
        Err(Unfinished)
    }

    async fn read_chunks(&mut self, body: &mut Vec<u8>) -> Result<(), Unfinished> {
        loop {
            // Some receivers announce chunks and then send the body as it is.
            let available = self.input.fill_buf().await?;
            if !available.first().is_some_and(u8::is_ascii_hexdigit) {
                return self.read_until_silence(body).await;
            }
            // Such a body may begin with a hexadecimal digit, and need not have a line's end.
            let size = match tokio::time::timeout(MAX_SILENCE, self.read_line()).await {
                Ok(Ok(())) => chunk_size(&self.line),
                _ => None,
            };
            let Some(size) = size else {
                body.extend(&self.line);
                return self.read_until_silence(body).await;
            };

            if size == 0 {
                // What follows the last chunk has the form of headers, and is of no interest.
                return self.read_headers(&mut Head::default()).await;
            }
            self.read_exactly(size, body).await?;
            self.read_line().await?;
            if !self.line.trim_ascii().is_empty() {
                return Err(Unfinished);
            }
        }
    }

    /// Reads a line, which may end with a bare line feed. After an error, `line` has its start.
    async fn read_line(&mut self) -> Result<(), Unfinished> {
        self.line.clear();
        while !self.extend_line().await? {}
        Ok(())
    }

    /// Adds the next bytes that arrive to `line`, and returns whether they have ended it.
    async fn extend_line(&mut self) -> Result<bool, Unfinished> {
        let available = self.input.fill_buf().await?;
        if available.is_empty() {
            return Err(Unfinished);
        }
        let line_feed = available.iter().position(|&byte| byte == b'\n');
        let length = line_feed.map_or(available.len(), |position| position + 1);
        let room = MAX_LINE_BYTES - self.line.len();
        self.line.extend(&available[..length.min(room)]);
        self.input.consume(length);
        Ok(line_feed.is_some())
    }

    /// Whether more has arrived than was read.
    fn has_surplus(&self) -> bool {
        !self.input.get_ref().buffer().is_empty()
    }
}

/// The size at the start of a chunk's first line. Extensions may follow it after a semicolon.
fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|&byte| byte == b';').next()?.trim_ascii();
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Reads `answer` as it arrives in packets of `packet_bytes`.
    async fn read(answer: &[u8], packet_bytes: usize) -> (Response, Option<Ending>) {
        let (mut receiver, socket) = tokio::io::duplex(packet_bytes);
        let write = async move {
            // The reader may stop before the end.
            let _ = receiver.write_all(answer).await;
        };
        let mut response = Response::default();
        let (ending, ()) = tokio::join!(response.read(socket), write);
        (response, ending.ok())
    }

    const CHUNKED: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 Slow\r\n\
        Retry-After:\r\n 7\r\nTransfer-Encoding: Chunked\r\n\r\n\
        2;a=b\r\nno\r\nA\r\nt just now\r\n0\r\nTrailer: x\r\n\r\n";

    #[tokio::test]
    async fn a_response_reads_the_same_however_it_is_split() {
        for packet_bytes in 1..=CHUNKED.len() {
            let (response, ending) = read(CHUNKED, packet_bytes).await;

            let head = response.head.expect("it has a status");
            assert_eq!(head.status, 429);
            assert_eq!(head.retry_after.as_deref(), Some("7"));
            assert_eq!(response.body, b"not just now");
            assert!(ending.is_some_and(|ending| ending.is_clean));
        }
    }

    #[tokio::test]
    async fn no_damage_after_the_status_line_loses_the_status() {
        let status_end = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 Slow\r\n".len();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut answer = CHUNKED.to_vec();
            for _ in 0..3 {
                answer[random.usize(status_end..CHUNKED.len())] = random.u8(..);
            }
            answer.truncate(random.usize(status_end..=CHUNKED.len()));

            let (response, ending) = read(&answer, 64).await;
            assert_eq!(response.head.map(|head| head.status), Some(429));
            assert!(ending.is_some());
        }
    }

    #[tokio::test]
    async fn a_connection_is_used_again_only_if_the_response_surely_ended() {
        for (answer, is_clean) in [
            ("1.1 200\r\nContent-Length: 2\r\n\r\nok", true),
            ("1.1 200\r\nContent-Length: 2, 2\r\n\r\nok", true),
            ("1.1 204\r\nContent-Length: 0\r\n\r\n", true),
            ("1.0 204\r\nConnection: Keep-Alive\r\n\r\n", true),
            ("1.0 204\r\n\r\n", false),
            ("1.1 204\r\nConnection: te, close\r\n\r\n", false),
            ("1.1 204\r\nContent-Length: 2\r\n\r\n", false),
            ("1.1 101\r\n\r\n", false),
            ("1.1 200\r\nContent-Length: 1\r\n\r\nok", false),
            ("1.1 200\r\nContent-Length: 3\r\n\r\nok", false),
            ("1.1 200\r\nContent-Length: 2, 3\r\n\r\nok", false),
            (
                "1.1 200\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                false,
            ),
        ] {
            let (_, ending) = read(format!("HTTP/{answer}").as_bytes(), 1024).await;
            assert_eq!(ending.map(|end| end.is_clean), Some(is_clean), "{answer}");
        }
    }
}
