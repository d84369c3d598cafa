//! Cases in which one request has many endpoints to go to, or many filters to pass.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::{
    case::{Case, Run},
    report::Report,
    stage::{NEIGHBOUR, Stage},
};
use crate::{
    api::{Call, wait_until},
    receiver::Behavior,
};

pub const CASES: &[Case] = &[
    Case {
        name: "fan-out-500",
        title: "one batch of 1,000 events to 500 paused endpoints",
        run: Run::OnEmptyStore(|stage, report| fan_out(stage, 500, report)),
    },
    Case {
        name: "fan-out-5000",
        title: "one batch of 1,000 events to 5,000 paused endpoints",
        run: Run::OnEmptyStore(|stage, report| fan_out(stage, 5000, report)),
    },
    Case {
        name: "filters",
        title: "100 events past 1,000 filters with 10 pointers of 256 values",
        run: Run::OnEmptyStore(filters),
    },
];

const BATCH_SIZE: usize = 1000;
const FILTER_POINTERS: usize = 10;
const FILTER_VALUES: usize = 256;
/// The one value that every filter allows for every pointer.
const ALLOWED: &str = "allowed";

fn fan_out(stage: &Stage, full_size: usize, report: &mut Report) -> Result<()> {
    let endpoints = stage.size(full_size);
    stage.subscribe(endpoints, Behavior::Ok, |_| json!({"paused": true}))?;
    let batch = vec![json!({"type": "all", "data": {}}); BATCH_SIZE];
    let publish = Call::publish(NEIGHBOUR, &Value::from(batch));

    stage.measure(report, || {
        let response = stage.api.call(publish)?;
        check_deliveries_each(&response, BATCH_SIZE, endpoints)?;

        // The API may count deliveries that the server has yet to write.
        let last_sequence = &response["data"][BATCH_SIZE - 1]["sequence"];
        let sql = format!(
            "SELECT COUNT(*) FROM endpoints WHERE paused AND (
                 SELECT COUNT(*) FROM waiting
                 WHERE endpoint = endpoints.serial AND sequence = {last_sequence}) = 1"
        );
        wait_until("the last event's deliveries were written", || {
            Ok(stage.query_store(&sql)? as usize == endpoints)
        })
    })?;

    let counted = count_waiting(stage)?;
    let expected = endpoints * BATCH_SIZE;
    ensure!(
        counted == expected,
        "the API counts {counted} deliveries, not {expected}"
    );
    Ok(())
}

/// Adds up the deliveries that the API shows as waiting for the neighbour's endpoints.
fn count_waiting(stage: &Stage) -> Result<usize> {
    let mut total = 0;
    let mut path = "/api/webhooks?limit=200".to_owned();
    loop {
        let page = stage.api.call(Call::get(NEIGHBOUR, path))?;
        for endpoint in page["data"].as_array().context("no list")? {
            total += endpoint["health"]["waiting"].as_u64().context("no count")? as usize;
        }
        match page["nextCursor"].as_str() {
            Some(cursor) if page["hasMore"] == true => {
                path = format!("/api/webhooks?limit=200&cursor={cursor}");
            }
            _ => return Ok(total),
        }
    }
}

fn filters(stage: &mut Stage, report: &mut Report) -> Result<()> {
    const EVENTS: usize = 100;

    let endpoints = stage.size(1000);
    subscribe_with_filters(stage, endpoints)?;
    let batch = vec![nearly_matching_event(); EVENTS];
    let publish = Call::publish(NEIGHBOUR, &Value::from(batch));

    let response = stage.measure(report, || stage.api.call(publish))?;
    check_deliveries_each(&response, EVENTS, 0)?;

    // This shows that it was the last pointer alone that kept those events out.
    let matching = json!([filtered_event(ALLOWED)]);
    let response = stage.api.call(Call::publish(NEIGHBOUR, &matching))?;
    check_deliveries_each(&response, 1, endpoints)
}

/// Gives the neighbour paused endpoints whose filters are as large as they may be. No two lists
/// have a value in common but for their last, which is [`ALLOWED`].
pub fn subscribe_with_filters(stage: &Stage, endpoints: usize) -> Result<()> {
    stage.subscribe(endpoints, Behavior::Ok, |endpoint| {
        let mut filter = Map::new();
        for pointer in 0..FILTER_POINTERS {
            let values = (1..FILTER_VALUES)
                .map(|value| format!("{endpoint}-{pointer}-{value}"))
                .chain([ALLOWED.into()])
                .collect();
            filter.insert(format!("/data/field{pointer}"), values);
        }
        json!({"paused": true, "filter": filter})
    })
}

/// Returns an event that fails each of those filters only at its last pointer.
pub fn nearly_matching_event() -> Value {
    filtered_event("other")
}

fn filtered_event(last_value: &str) -> Value {
    let mut data = Map::new();
    for pointer in 0..FILTER_POINTERS {
        let is_last = pointer == FILTER_POINTERS - 1;
        let value = if is_last { last_value } else { ALLOWED };
        data.insert(format!("field{pointer}"), value.into());
    }
    json!({"type": "all", "data": data})
}

/// Checks that the response to a batch lists `events` events, each with that many `deliveries`.
fn check_deliveries_each(response: &Value, events: usize, deliveries: usize) -> Result<()> {
    let accepted = response["data"].as_array().context("no list")?;
    let right = accepted
        .iter()
        .filter(|event| event["deliveries"] == deliveries)
        .count();
    ensure!(
        right == events,
        "{right} of {events} events were accepted with {deliveries} deliveries"
    );
    Ok(())
}
