//! JSON objects, read and written a member at a time so that `data` is never re-encoded.

pub mod php;
mod read;
mod write;

pub use read::{Members, decode_utf8, parse_field, refuse_reserved_key};
pub use write::ObjectWriter;
