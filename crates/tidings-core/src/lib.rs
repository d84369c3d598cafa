//! What Tidings puts on the wire, for programs that send or receive it. The server signs and encodes with this
//! same code.
//!
//! Nothing here opens a socket, needs an async runtime or panics on input.
//!
//! - [`standard`]: Standard Webhooks signatures.
//! - [`envelope`]: the body of the `standard` format.
#![warn(missing_docs)]

pub mod envelope;
pub mod standard;
mod time;

pub use time::{EventTime, InvalidTime};
