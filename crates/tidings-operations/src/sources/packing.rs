//! Unpacking a source's body: undoing its compression, and turning its text into UTF-8.
//!
//! The bytes decide wherever they can, since a proxy may undo a compression and leave its header.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::{
    HeaderMap, HeaderName,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use tidings_events::{
    error::{Error, Result},
    publication::MAX_EVENT_BYTES,
};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    /// Says how a body is compressed, if it is. A compression that is not supported is an error.
    pub fn detect(headers: &HeaderMap, body: &[u8]) -> Result<Option<Self>> {
        if body.starts_with(&GZIP_MAGIC) {
            return Ok(Some(Self::Gzip));
        }
        if str::from_utf8(body).is_ok() {
            return Ok(None);
        }

        match lowercase_header(headers, CONTENT_ENCODING).as_str() {
            "deflate" => Ok(Some(Self::Deflate)),
            "br" | "zstd" | "compress" => Err(Error::UnsupportedContentType(
                "Of the content encodings, only gzip and deflate are supported".into(),
            )),
            _ => Ok(None),
        }
    }

    /// Returns the body as it was before compression, which may be no larger than any other event.
    pub(super) fn undo(self, body: &[u8]) -> Result<Vec<u8>> {
        let read = |decoder: &mut dyn Read| {
            let mut bytes = Vec::new();
            let mut limited = decoder.take(MAX_EVENT_BYTES as u64 + 1);
            limited.read_to_end(&mut bytes).map(|_| bytes)
        };
        let decompressed = match self {
            Self::Gzip => read(&mut MultiGzDecoder::new(body)),
            // HTTP's `deflate` has zlib's framing, which some senders leave out.
            Self::Deflate => {
                read(&mut ZlibDecoder::new(body)).or_else(|_| read(&mut DeflateDecoder::new(body)))
            }
        };

        let bytes = decompressed.map_err(|error| {
            Error::UnreadableBody(format!("The body cannot be decompressed: {error}"))
        })?;
        if bytes.len() > MAX_EVENT_BYTES {
            let detail = "The body may be at most 1 MiB once it is decompressed";
            return Err(Error::TooLarge(detail.into()));
        }
        Ok(bytes)
    }
}

/// Converts a body in UTF-16, or in the encoding that its `charset` names. One that cannot be
/// converted stays as it is, for the parser to refuse.
pub(super) fn to_utf8(headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<u8>> {
    let encoding = match body[..] {
        // JSON begins with an ASCII character, which shows the byte order where there is no mark.
        [_, 0, ..] => UTF_16LE,
        [0, _, ..] => UTF_16BE,
        // Some HTTP clients declare Latin-1 by default, whatever they send.
        _ if str::from_utf8(&body).is_ok() => return Ok(body),
        _ => declared_encoding(headers).unwrap_or(UTF_8),
    };

    // A byte-order mark overrides the encoding.
    let (text, _, is_malformed) = encoding.decode(&body);
    let text = text.into_owned();
    if is_malformed {
        return Ok(body);
    }
    if text.len() > MAX_EVENT_BYTES {
        let detail = "The body may be at most 1 MiB in UTF-8";
        return Err(Error::TooLarge(detail.into()));
    }
    Ok(text.into_bytes())
}

fn declared_encoding(headers: &HeaderMap) -> Option<&'static Encoding> {
    let content_type = lowercase_header(headers, CONTENT_TYPE).replace('"', "");
    let label = content_type
        .split(';')
        .find_map(|parameter| parameter.trim().strip_prefix("charset="))?;
    Encoding::for_label(label.as_bytes())
}

fn lowercase_header(headers: &HeaderMap, name: HeaderName) -> String {
    let text = headers.get(name).and_then(|value| value.to_str().ok());
    text.unwrap_or_default().to_ascii_lowercase()
}
