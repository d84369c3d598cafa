//! JSON objects, read and written a member at a time so that `data` is never re-encoded.

pub mod php;
mod read;
mod write;

pub use read::{Members, refuse_reserved_key, text, typed};
pub use write::Object;
