//! Cases in which the neighbour publishes more than the server can take. What is too much has to be
//! refused with 429 or 503.

use std::iter;

use anyhow::{Result, ensure};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    case::{Case, Run},
    report::Report,
    stage::{NEIGHBOUR, Stage},
};
use crate::{api::Call, load::Organizations, metrics, receiver::Behavior};

pub const CASES: &[Case] = &[
    Case {
        name: "flood-events",
        title: "single events on 4,096 connections",
        run: Run::OnEmptyStore(|stage, report| {
            let connections = stage.size(4096);
            flood(stage, connections, event_of(1024), report)
        }),
    },
    Case {
        name: "flood-batches",
        title: "batches of 100 on 4,096 connections",
        run: Run::OnEmptyStore(|stage, report| {
            let connections = stage.size(4096);
            flood(stage, connections, batch_of(100, 1024), report)
        }),
    },
    Case {
        name: "flood-16-mib",
        title: "batches of 1,000 events and 16 MiB on 16 connections",
        run: Run::OnEmptyStore(|stage, report| {
            let batch = batch_of(stage.size(1000), 16_700);
            flood(stage, 16, batch, report)
        }),
    },
    Case {
        name: "flood-shared",
        title: "batches of 1,000 small events from 100 organizations at once",
        run: Run::OnEmptyStore(shared_flood),
    },
];

/// Returns an event whose data is random, so that it does not compress.
fn event_of(data_bytes: usize) -> Value {
    let text: String = iter::repeat_with(fastrand::alphanumeric)
        .take(data_bytes)
        .collect();
    json!({"type": "all", "data": text})
}

fn batch_of(events: usize, data_bytes: usize) -> Value {
    iter::repeat_with(|| event_of(data_bytes))
        .take(events)
        .collect()
}

/// Publishes `body` again and again. The neighbour's endpoint hangs, so that the machine's time
/// goes to taking events in.
fn flood(stage: &Stage, connections: usize, body: Value, report: &mut Report) -> Result<()> {
    stage.subscribe(1, Behavior::Hang, |_| json!({}))?;
    let marker = stage.publish_marker()?;
    let publish = Call::publish(NEIGHBOUR, &body);

    let duration = stage.seconds(3);
    let responses = stage.measure(report, || {
        let responses = stage
            .api
            .flood(connections, duration, |_| publish.clone())?;
        metrics::wait_for_search(&stage.server)?;
        Ok(responses)
    })?;
    report.note(&responses);
    responses.check(&[StatusCode::ACCEPTED])?;

    let events_each = body.as_array().map_or(1, Vec::len);
    let accepted = events_each * responses.count(StatusCode::ACCEPTED);
    let stored = stage.events_since(marker)?;
    ensure!(
        stored >= accepted,
        "{stored} of {accepted} accepted events were stored"
    );
    Ok(())
}

/// No one organization has written much here, and yet together they would fill every commit.
fn shared_flood(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let organizations = Organizations {
        id_prefix: "flooding",
        count: stage.size(100),
        endpoints_each: 0,
    };
    stage
        .harness
        .subscribe(&stage.server, organizations, Behavior::Ok)?;
    let publish = Call::publish(NEIGHBOUR, &batch_of(stage.size(1000), 10));

    stage.measure(report, || {
        let count = organizations.count;
        stage.api.call_each(count, 3 * count, |number| {
            publish
                .clone()
                .for_organization(organizations.id(number % count))
        })?;
        metrics::wait_for_search(&stage.server)
    })
}
