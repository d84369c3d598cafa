//! A wall clock that is wrong, or is put right, while true time goes on.

#[cfg(target_os = "linux")]
mod binary;
mod steps;

use serde_json::{Value, json};
use tidings_engine::Time;

use crate::rig::{Api, eventually, text};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

fn time(value: &Value) -> Time {
    text(value).parse::<jiff::Timestamp>().unwrap().into()
}

/// Publishes an event, and returns it as it reads.
async fn publish(api: &Api) -> Value {
    let sequence = api.emit(json!({"type": "t"})).await;
    api.get(&format!("/api/events/{sequence}")).await.is(200)
}

async fn until_metric(api: &Api, series: &str, value: f64) {
    eventually(&format!("{series} to be {value}"), async || {
        (api.metric(series).await == value).then_some(())
    })
    .await;
}
