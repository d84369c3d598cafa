//! Measures the delivery rate of an endpoint that is ordered, rate-limited or filtered, and the
//! effect of a long replay on another organization.

use std::time::Instant;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    probe::Probe,
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

const ORGANIZATION: Organizations = Organizations::single("controlled", 1);
const ORGANIZATION_ID: &str = "controlled0";
const ENDPOINT_PATH: &str = "/api/webhooks/0";
/// The rate limit to measure, in deliveries per second. Every run has as many events as this rate
/// allows in the length of a run.
const RATE_LIMIT: usize = 5000;

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let cases = [
        ("An `ordered` endpoint", json!({"ordered": true})),
        (
            "An endpoint with `rateLimitPerSecond` 5,000",
            json!({"rateLimitPerSecond": RATE_LIMIT}),
        ),
        (
            "An endpoint with a `filter`",
            json!({"filter": {"/type": ["all"], "/actor/type": ["system"]}}),
        ),
    ];
    for (title, settings) in cases {
        let mut rates = Samples::default();
        for _ in 0..options.runs {
            rates.push(measure_rate(options, settings.clone())?);
        }
        table.add(&format!("{title}, in batches of 100"), format!("{rates}/s"));
    }

    measure_replay(options, table)
}

/// Returns the deliveries per second to an endpoint with the given settings, on a new server.
fn measure_rate(options: &Options, settings: Value) -> Result<f64> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    harness.subscribe(&server, ORGANIZATION, Behavior::Ok)?;
    harness.call(
        &server,
        Method::PATCH,
        ENDPOINT_PATH,
        ORGANIZATION_ID,
        settings,
    )?;

    let load = Load {
        batch_size: 100,
        ..Load::of_events(RATE_LIMIT * options.seconds as usize, ORGANIZATION)
    };
    harness.measure(&server, load, Ledger::rate)
}

/// Measures a replay of events that were published while the endpoint was inactive.
fn measure_replay(options: &Options, table: &mut Table) -> Result<()> {
    let probe = Probe::new(options)?;
    let harness = Harness::new()?;
    let (_installation, server) = probe.start_server(options)?;
    harness.subscribe(&server, ORGANIZATION, Behavior::Ok)?;
    let call =
        |method, path: &str, body| harness.call(&server, method, path, ORGANIZATION_ID, body);

    call(Method::PATCH, ENDPOINT_PATH, json!({"active": false}))?;
    eprintln!("Publishing {} events to replay", options.events);
    let load = Load {
        batch_size: 10,
        ..Load::of_events(options.events, ORGANIZATION)
    };
    let mut missed_events = harness.start_load(&server, load);
    missed_events.wait_until_published()?;

    let mut quiet_p99 = Samples::default();
    for _ in 0..options.runs {
        quiet_p99.push(probe.latencies(&server)?.p99());
    }

    call(Method::PATCH, ENDPOINT_PATH, json!({"active": true}))?;
    let replay_start = Instant::now();
    let replay = json!({"since": "2000-01-01T00:00:00Z"});
    call(Method::POST, &format!("{ENDPOINT_PATH}/replays"), replay)?;

    let mut busy_p99 = Samples::default();
    for _ in 0..options.runs {
        let p99 = probe.latencies(&server)?.p99();
        // A run that outlasted the replay was partly quiet, so it is left out.
        let is_still_replaying = missed_events.ledger(|ledger| ledger.missing) > 0;
        if is_still_replaying {
            busy_p99.push(p99);
        }
    }

    let rate = missed_events.finish(|ledger| ledger.rate_since(replay_start))?;
    let title = format!("A replay of {} events", options.events);
    table.add(&title, format!("{rate:.0}/s"));

    let quiet = Baseline::new("the quiet", &quiet_p99);
    table.add_latency(
        "Another organization's p99 meanwhile",
        &busy_p99,
        quiet,
        10.0,
    );

    let memory = Samples::single(server.peak_memory_mib()?);
    table.add_at_most("Memory meanwhile", &memory, "MiB", 100.0);
    Ok(())
}
