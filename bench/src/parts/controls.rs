use std::time::Instant;

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::latency::Probe;
use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::{Samples, Table},
};

const CUSTOMER: Customers = Customers {
    name: "controlled",
    organizations: 1,
    endpoints_each: 1,
};
const ORGANIZATION: &str = "controlled0";
const ENDPOINT: &str = "/api/webhooks/0";

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for (row, fields) in [
        ("An `ordered` endpoint", json!({"ordered": true})),
        (
            "An endpoint with `rateLimitPerSecond` 5,000",
            json!({"rateLimitPerSecond": 5000}),
        ),
        (
            "An endpoint with a `filter`",
            json!({"filter": {"/type": ["all"], "/actor/type": ["system"]}}),
        ),
    ] {
        let mut rates = Samples::default();
        for _ in 0..options.runs {
            let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
            let server = installation.start(&[])?;
            station.subscribe(&server, CUSTOMER, "ok", None)?;
            station.call(
                server.address,
                Method::PATCH,
                ENDPOINT,
                ORGANIZATION,
                fields.clone(),
            )?;
            let load = Load {
                batch: 100,
                ..Load::of(5000 * options.seconds as usize, CUSTOMER)
            };
            rates.push(station.measure(&server, load, Ledger::rate)?);
        }
        table.reported(&format!("{row}, in batches of 100"), format!("{rates}/s"));
    }
    replay(options, table)
}

/// Of events that came while the endpoint was inactive.
fn replay(options: &Options, table: &mut Table) -> Result<()> {
    let (probe, station) = (Probe::new(options)?, Station::new(None)?);
    let (_installation, server) = probe.on_new_server(options)?;
    let call =
        |method, path: &str, body| station.call(server.address, method, path, ORGANIZATION, body);
    station.subscribe(&server, CUSTOMER, "ok", None)?;
    call(Method::PATCH, ENDPOINT, json!({"active": false}))?;
    eprintln!("Publishing {} events to replay", options.events);
    let mut missed = station.begin(
        &server,
        Load {
            batch: 10,
            ..Load::of(options.events, CUSTOMER)
        },
    );
    missed.published()?;
    let p99 = || {
        probe
            .latencies(&server)
            .map(|latencies| latencies.quantile(0.99))
    };
    let quiet = (0..options.runs)
        .map(|_| p99())
        .collect::<Result<Samples>>()?;

    call(Method::PATCH, ENDPOINT, json!({"active": true}))?;
    let (start, mut beside) = (Instant::now(), Samples::default());
    call(
        Method::POST,
        &format!("{ENDPOINT}/replays"),
        json!({"since": "2000-01-01T00:00:00Z"}),
    )?;
    for _ in 0..options.runs {
        let p99 = p99()?;
        // A run that outlasted the replay was partly quiet.
        if missed.ledger(|ledger| ledger.missing) > 0 {
            beside.push(p99);
        }
    }
    let rate = missed.finish(|ledger| ledger.rate_from(start))?;
    table.reported(
        &format!("A replay of {} events", options.events),
        format!("{rate:.0}/s"),
    );
    table.multiple(
        "Another organization's p99 meanwhile",
        &beside,
        ("the quiet", &quiet),
        10.0,
    );
    table.at_most(
        "Memory meanwhile",
        &Samples::from_iter([server.peak_memory()?]),
        "MiB",
        100.0,
    );
    Ok(())
}
