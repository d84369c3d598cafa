//! What following a stream needs from the protocol that carries it.

use bytes::Bytes;

/// Writes the messages of a followed stream.
///
/// An organization's subscribers share each rendered event. So a server has one framing, and what
/// it writes cannot depend on the subscriber.
pub trait Framing: Send + Sync {
    /// Writes the start of a stream, which tells the client its `position` if one is given.
    fn greeting(&self, position: Option<i64>) -> Bytes;

    /// Writes an event, which also moves the client's position to `sequence`.
    fn event(&self, sequence: i64, json: &str) -> Bytes;

    /// Writes a message that only moves the client's position.
    fn position(&self, position: i64) -> Bytes;

    /// Writes something that clients ignore, to keep a silent connection open.
    fn keep_alive(&self) -> Bytes;
}
