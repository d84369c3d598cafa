//! Reading events: from a list, and as server-sent events.

use serde_json::Value;

use super::{Api, PATIENCE};

pub fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

pub fn sequences(items: &[Value]) -> Vec<i64> {
    items
        .iter()
        .map(|item| item["sequence"].as_i64().unwrap())
        .collect()
}

pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    pub last_id: Option<i64>,
}

impl Events {
    pub async fn open(api: &Api, query: &str) -> Self {
        let response = api.open(&format!("/api/events/stream?{query}")).await;
        assert_eq!(
            (
                response.status().as_u16(),
                response.headers()["content-type"].as_bytes()
            ),
            (200, &b"text/event-stream"[..])
        );
        Self {
            response,
            unread: Vec::new(),
            last_id: None,
        }
    }

    /// The next event's data. `None` once the stream has ended or was cut off.
    pub async fn text(&mut self) -> Option<String> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                let chunk = tokio::time::timeout(PATIENCE, self.response.chunk())
                    .await
                    .expect("the stream is silent");
                self.unread.extend(chunk.ok()??);
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| {
                block
                    .lines()
                    .filter_map(move |line| line.strip_prefix(name))
            };
            self.last_id = field("id: ")
                .next()
                .map(|id| id.parse().unwrap())
                .or(self.last_id);
            if field("event: ").count() == 0 {
                return Some(Vec::from_iter(field("data: ")).join("\n"));
            }
        }
    }

    pub async fn next(&mut self) -> Value {
        let event: Value =
            serde_json::from_str(&self.text().await.expect("the stream has ended")).unwrap();
        assert_eq!(event["sequence"].as_i64(), self.last_id);
        event
    }

    pub async fn sequences(&mut self, count: usize) -> Vec<i64> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.next().await);
        }
        sequences(&events)
    }
}
