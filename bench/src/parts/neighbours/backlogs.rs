//! Cases in which a great many of the neighbour's deliveries are due at once.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    case::{Case, Run},
    history::History,
    report::Report,
    stage::{NEIGHBOUR, Stage},
    tagged::TaggedEvents,
};
use crate::{
    api::{Call, wait_until},
    harness::SETUP_CONNECTIONS,
    metrics::{self, Metrics},
    receiver::Behavior,
};

pub const CASES: &[Case] = &[
    Case {
        name: "failing",
        title: "100,000 deliveries to 100 endpoints fail twice, a second apart",
        run: Run::OnEmptyStore(failing),
    },
    Case {
        name: "resume",
        title: "500 paused endpoints are resumed, with 100,000 deliveries waiting",
        run: Run::OnEmptyStore(resume),
    },
    Case {
        name: "replay",
        title: "a replay of 100,000 events",
        run: Run::OnHistory(replay),
    },
];

/// The backlog is published in batches of at most this many deliveries, which the server writes
/// before it answers.
const DELIVERIES_PER_BATCH: usize = 500;

fn failing(stage: &mut Stage, report: &mut Report) -> Result<()> {
    const ENDPOINTS: usize = 100;
    const DELAYS_SECONDS: [u32; 1] = [1];

    let settings = |_| json!({"paused": true, "retry": {"delaysSeconds": DELAYS_SECONDS}});
    stage.subscribe(ENDPOINTS, Behavior::Fail, settings)?;
    let event_count = stage.size(1000);
    let events = publish_backlog(stage, event_count, ENDPOINTS)?;

    let deliveries = event_count * ENDPOINTS;
    let retries = deliveries * DELAYS_SECONDS.len();
    stage.measure(report, || {
        resume_endpoints(stage, ENDPOINTS)?;
        wait_until("every retry had arrived", || {
            Ok(events.ledger(|ledger| ledger.missing == 0 && ledger.duplicates.len() >= retries))
        })?;
        wait_until("every delivery was exhausted", || {
            let exhausted = Metrics::scrape(&stage.server)?.value("deliveries_exhausted_total")?;
            Ok(exhausted as usize >= deliveries)
        })
    })?;

    let arrived = events.ledger(|ledger| ledger.duplicates.len());
    ensure!(
        arrived == retries,
        "{arrived} retries arrived, not {retries}"
    );
    Ok(())
}

fn resume(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let endpoints = stage.size(500);
    stage.subscribe(endpoints, Behavior::Ok, |_| json!({"paused": true}))?;
    let events = publish_backlog(stage, 200, endpoints)?;

    stage.measure(report, || {
        resume_endpoints(stage, endpoints)?;
        events.wait_for_all()
    })
}

fn publish_backlog(stage: &Stage, event_count: usize, endpoints: usize) -> Result<TaggedEvents> {
    let events = TaggedEvents::expect(&stage.harness, event_count, endpoints);
    let batch_size = (DELIVERIES_PER_BATCH / endpoints).max(1);
    stage
        .api
        .call_each(4, event_count.div_ceil(batch_size), |batch_number| {
            let first = batch_number * batch_size;
            let numbers = first..event_count.min(first + batch_size);
            let batch: Value = numbers.map(|number| events.event(number)).collect();
            Call::publish(NEIGHBOUR, &batch)
        })?;
    metrics::wait_for_search(&stage.server)?;
    Ok(events)
}

fn resume_endpoints(stage: &Stage, endpoints: usize) -> Result<()> {
    stage.api.call_each(SETUP_CONNECTIONS, endpoints, |number| {
        Call::patch(
            NEIGHBOUR,
            format!("/api/webhooks/{number}"),
            &json!({"paused": false}),
        )
    })
}

/// Sends the whole history to a new endpoint.
fn replay(stage: &mut Stage, history: &History, report: &mut Report) -> Result<()> {
    let api = stage.api;
    let mut endpoint = stage.harness.endpoint(Behavior::Ok, 1);
    endpoint["eventTypes"] = json!(["issue.*"]);
    api.call(Call::post(NEIGHBOUR, "/api/webhooks", &endpoint))?;

    let path = "/api/webhooks/1/replays";
    let request = json!({"since": "2000-01-01T00:00:00Z", "include": ["missing"]});
    stage.measure(report, || {
        let started = api.call(Call::post(NEIGHBOUR, path, &request))?;
        let id = started["id"].as_str().context("no replay")?;
        history.events.wait_for_all()?;
        wait_until("the replay counted every success", || {
            let replay = api.call(Call::get(NEIGHBOUR, format!("{path}/{id}")))?;
            Ok(replay["succeeded"] == history.event_count)
        })
    })
}
