//! A client of the event stream, which parses server-sent events.

use serde_json::Value;

use super::{ApiClient, TIMEOUT, sequences};

pub struct EventStream {
    response: reqwest::Response,
    /// Bytes that have arrived but have not been parsed yet.
    unread: Vec<u8>,
    /// The last `id` field that the stream has sent.
    pub last_id: Option<i64>,
}

impl EventStream {
    pub async fn open(api: &ApiClient, query: &str) -> Self {
        let response = api
            .get_streaming(&format!("/api/events/stream?{query}"))
            .await;
        assert_eq!(response.status().as_u16(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");

        Self {
            response,
            unread: Vec::new(),
            last_id: None,
        }
    }

    /// Returns the next event's data, or `None` once the stream has ended or was cut off. A message
    /// that has an `event` field only reports the stream's position, and is skipped.
    pub async fn next_text(&mut self) -> Option<String> {
        loop {
            let message = self.next_message().await?;
            let values_of = |field| {
                message
                    .lines()
                    .filter_map(move |line| line.strip_prefix(field))
            };

            if let Some(id) = values_of("id: ").next() {
                self.last_id = Some(id.parse().unwrap());
            }
            if values_of("event: ").count() == 0 {
                let lines: Vec<_> = values_of("data: ").collect();
                return Some(lines.join("\n"));
            }
        }
    }

    /// Reads up to and including the next blank line, which ends a message.
    async fn next_message(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let message = self.unread.drain(..end + 2).collect();
                return Some(String::from_utf8(message).unwrap());
            }

            let read = tokio::time::timeout(TIMEOUT, self.response.chunk()).await;
            let Ok(Some(chunk)) = read.expect("the stream is silent") else {
                return None;
            };
            self.unread.extend(chunk);
        }
    }

    /// Returns the next event, and asserts that its message's id is its sequence.
    pub async fn next(&mut self) -> Value {
        let data = self.next_text().await.expect("the stream has ended");
        let event: Value = serde_json::from_str(&data).unwrap();
        assert_eq!(event["sequence"].as_i64(), self.last_id);

        event
    }

    /// Reads `count` events, and returns their sequences.
    pub async fn next_sequences(&mut self, count: usize) -> Vec<i64> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.next().await);
        }
        sequences(&events)
    }
}
