//! What the server does when its wall clock is wrong, or is put right, while true time goes on.
//!
//! A *jump* is a sudden change of the wall clock. After one, the server deletes nothing until it
//! *trusts* its time again. `steps` tests this on the harness's manual clock, and `binary` on the
//! system's clock.

#[cfg(target_os = "linux")]
mod binary;
mod steps;

use serde_json::{Value, json};
use tidings_engine::Time;

use crate::harness::{ApiClient, Receiver, as_str, eventually};

// Lengths of time, in seconds.
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

fn parse_time(value: &Value) -> Time {
    as_str(value).parse::<jiff::Timestamp>().unwrap().into()
}

/// Publishes an event, and returns it as the API then shows it.
async fn publish_and_fetch(api: &ApiClient) -> Value {
    let sequence = api.publish_event(json!({"type": "t"})).await;
    api.get(&format!("/api/events/{sequence}"))
        .await
        .expect_status(200)
}

async fn wait_for_metric(api: &ApiClient, series: &str, value: f64) {
    eventually(&format!("{series} to be {value}"), async || {
        (api.metric(series).await == value).then_some(())
    })
    .await;
}

/// Creates a paused endpoint, at which deliveries wait until [`unpause`] is called.
async fn create_paused_endpoint(api: &ApiClient, id: &str, receiver: &Receiver) {
    let fields = json!({"paused": true});
    api.create_endpoint(id, &receiver.url("/"), fields).await;
}

async fn unpause(api: &ApiClient, endpoint: &str) {
    api.update_endpoint(endpoint, json!({"paused": false}))
        .await;
}
