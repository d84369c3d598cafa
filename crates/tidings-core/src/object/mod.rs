//! JSON objects, read and written a member at a time so that `data` is never re-encoded.

mod read;
mod write;

pub use read::Members;
pub use write::ObjectWriter;
