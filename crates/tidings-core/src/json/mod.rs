//! JSON text: reading it with errors that name the field, and writing it as PHP does.

pub mod php;
mod read;

pub use read::{decode_utf8, parse_field, refuse_reserved_key};
