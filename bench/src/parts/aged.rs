use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use tidings_core::jiff::Timestamp;

use super::relayed;
use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::{Samples, Table},
};

const CUSTOMERS: Customers = Customers {
    name: "aged",
    organizations: 1000,
    endpoints_each: 10,
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
    let server = installation.start(&[])?;
    station.subscribe(&server, CUSTOMERS, "ok", None)?;
    eprintln!("Ageing a store with {} events", options.events);
    // Aged by writing to it: reading a prepared file would leave the kernel's cache in another
    // state.
    let ageing = Load {
        to_all: false,
        ..Load::of(options.events, CUSTOMERS)
    };
    let began = station.measure(&server, ageing, |ledger| ledger.due(0))?;
    let aged_in = began.elapsed();

    let (one, mut rates) = (
        Load {
            to_all: false,
            ..Load::lasting(options.run_length(), CUSTOMERS)
        },
        Vec::new(),
    );
    for (load, share) in [
        (one, 18.0),
        (
            Load {
                to_all: true,
                ..one
            },
            40.0,
        ),
    ] {
        let [mut relay, mut rate] = <[Samples; 2]>::default();
        for _ in 0..options.runs {
            relay.push(relayed(&station, load, Ledger::rate)?);
            rate.push(station.measure(&server, load, Ledger::rate)?);
        }
        table.share(
            &format!("Aged store, fan-out {}", load.fan_out()),
            &rate,
            ("the relay's", &relay),
            share,
        );
        rates.push(rate);
    }
    table.at_most(
        "Memory at full load, aged",
        &Samples::from_iter([server.peak_memory()?]),
        "MiB",
        64.0,
    );
    server.terminate()?;

    // The oldest event expires now, and the others as fast as they came, which is at the aged rate
    // or faster.
    let retention = began.elapsed();
    let server = installation.start(&["--retention", &format!("{}s", retention.as_secs())])?;
    let (mut rate, mut sizes, start) = (Samples::default(), Vec::new(), Instant::now());
    for run in 0..options.runs + 2 {
        // Retention works in rounds, a twentieth of itself apart, and a run is as long as one.
        let this_rate = station.measure(
            &server,
            Load {
                duration: retention / 20,
                ..one
            },
            Ledger::rate,
        )?;
        // The first two are for retention to get going.
        if run >= 2 {
            rate.push(this_rate);
        }
        sizes.extend((run >= 1).then_some(installation.bytes()? as f64 / 1e6));
    }
    ensure!(
        start.elapsed() < aged_in,
        "the aged events ran out before the runs did; use more --events"
    );
    table.share(
        "Aged, with retention removing",
        &rate,
        ("the aged", &rates[0]),
        67.0,
    );

    sleep(Duration::from_secs(1));
    let horizon = Timestamp::now() - retention;
    let overdue = |seconds| -> Result<bool> {
        let path = format!(
            "/api/webhooks/0/deliveries?limit=1&until={}",
            horizon - Duration::from_secs(seconds)
        );
        let has_some = |number| {
            Ok(station.call(
                server.address,
                Method::GET,
                &path,
                &format!("aged{number}"),
                serde_json::json!({}),
            )?["data"][0]
                .is_object())
        };
        Ok((0..CUSTOMERS.organizations)
            .step_by(20)
            .map(has_some)
            .collect::<Result<Vec<_>>>()?
            .contains(&true))
    };
    let mut behind = 0;
    while overdue(behind)? {
        behind += 1;
    }
    let (first, last) = (sizes[0], sizes[sizes.len() - 1]);
    let measured = format!("{first:.0} MB, then {last:.0} MB; retention at most {behind} s behind");
    table.judged(
        "The files meanwhile",
        measured,
        "No growth",
        last <= first * 1.01,
    );
    Ok(())
}
