//! Reading a body that is compressed, although every request asks for one that is not.
//!
//! Compressed bytes are of no use to a reader, and the redactor could not find a secret in them.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

use super::head::List;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b, 0x08];
/// Limits what is decompressed. It is more than the redactor searches.
const MAX_DECODED_BYTES: u64 = 8 << 10;

/// The start of the body as its author wrote it, or a note that says why that cannot be shown.
pub(super) fn decode(body: Vec<u8>, content_encoding: &List) -> Vec<u8> {
    // The bytes count for more than the header, which a proxy may have dropped or left behind.
    let (encoding, decoded) = if body.starts_with(GZIP_MAGIC) {
        ("gzip", read_start(GzDecoder::new(&*body)))
    } else if is_text(&body) {
        return body;
    } else if content_encoding.contains("deflate") {
        // The standard means the zlib format, but some servers send the bare stream.
        let decoded = read_start(ZlibDecoder::new(&*body))
            .or_else(|| read_start(DeflateDecoder::new(&*body)));
        ("deflate", decoded)
    } else if let Some(encoding) = ["br", "zstd", "compress"]
        .into_iter()
        .find(|encoding| content_encoding.contains(encoding))
    {
        (encoding, None)
    } else {
        return body;
    };

    decoded.unwrap_or_else(|| {
        format!("[The body is compressed with {encoding}, and cannot be shown]").into()
    })
}

/// `None` if nothing can be decompressed. A stream that was cut still gives its start.
fn read_start(decoder: impl Read) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let result = decoder.take(MAX_DECODED_BYTES).read_to_end(&mut decoded);
    (result.is_ok() || !decoded.is_empty()).then_some(decoded)
}

/// Whether the bytes are UTF-8, except perhaps for a last character that was cut.
fn is_text(bytes: &[u8]) -> bool {
    match str::from_utf8(bytes) {
        Ok(_) => true,
        Err(error) => error.error_len().is_none(),
    }
}
