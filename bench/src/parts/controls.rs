//! Measures the delivery rate of an endpoint that is ordered, rate-limited or filtered.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
};

const ORGANIZATION: Organizations = Organizations::single("controlled", 1);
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
            rates.push(measure_rate(options, &settings)?);
        }
        table.add(&format!("{title}, in batches of 100"), format!("{rates}/s"));
    }
    Ok(())
}

/// Returns the deliveries per second to an endpoint with the given settings, on a new server.
fn measure_rate(options: &Options, settings: &Value) -> Result<f64> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    harness.subscribe_with(&server, ORGANIZATION, Behavior::Ok, |_| settings.clone())?;

    let load = Load {
        batch_size: 100,
        ..Load::of_events(RATE_LIMIT * options.seconds as usize, ORGANIZATION)
    };
    harness.measure(&server, load, Ledger::rate)
}
