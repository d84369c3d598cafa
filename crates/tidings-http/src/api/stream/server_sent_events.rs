//! Writes a followed stream as server-sent events.
//!
//! Clients' parsers differ, and what is written here suits them all:
//!
//! - A blank line ends only a message that has data, and that data is JSON. `httpx-sse` and
//!   `fetch-event-source` hand their caller a message at every blank line.
//! - A position is sent with data too, since `eventsource` 4 ignores an `id:` that has none.
//! - The `id:` comes after the data. `fetch-event-source` takes it as soon as it is read, so it
//!   would skip an event whose data was cut off.
//! - A stream that can be resumed is cut, and not ended. `fetch-event-source` connects again only
//!   after an error.

use bytes::Bytes;
use serde_json::json;
use tidings_operations::stream::Framing;

/// Tells a client how many milliseconds to wait before it connects again.
pub(super) const RETRY_LINE: &str = "retry: 1000\n";
const COMMENT_LINE: &str = ":\n";

/// The framing of `text/event-stream`.
pub struct ServerSentEvents;

impl Framing for ServerSentEvents {
    fn greeting(&self, position: Option<i64>) -> Bytes {
        let mut greeting = RETRY_LINE.to_owned();
        if let Some(position) = position {
            greeting += &position_message(position);
        }
        greeting.into()
    }

    fn event(&self, sequence: i64, json: &str) -> Bytes {
        // A line break in JSON is only ever spacing, so each can begin a new `data:` line.
        let data = json.replace('\r', "").replace('\n', "\ndata: ");
        format!("data: {data}\nid: {sequence}\n\n").into()
    }

    fn position(&self, position: i64) -> Bytes {
        position_message(position).into()
    }

    fn keep_alive(&self) -> Bytes {
        COMMENT_LINE.into()
    }
}

/// A message that only moves the client's position. Its name keeps it from an `EventSource`'s
/// `onmessage`. For code that reads every message, its `type` is one that no event can have, since
/// it has a space.
fn position_message(position: i64) -> String {
    let data = json!({"type": "stream position", "lastSequence": position});
    format!("event: position\ndata: {data}\nid: {position}\n\n")
}
