use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    Options,
    load::{Customers, Load},
    site::{CUSTOMER, On, Site},
    station::Station,
    table::{Samples, Table},
};

const NOTED: &str = r#""recipients":["u"],"actor":{"id":"a"},"subject":"s","#;

#[derive(Default)]
struct Runs {
    rate: Samples,
    /// Counting the time until the readers have every event.
    whole_rate: Samples,
    bytes: Samples,
    memory: Samples,
}

fn start(options: &Options, on: On, load: Load) -> Result<(Station, Site)> {
    let (station, mut site) = (Station::new(None)?, Site::start(options, on)?);
    station.subscribe(site.server(), load.customers, "ok", None)?;
    if load.members == NOTED {
        site.audit("all")?;
    }
    Ok((station, site))
}

impl Runs {
    fn add(&mut self, options: &Options, on: On, load: Load, with_readers: bool) -> Result<()> {
        let (station, mut site) = start(options, on, load)?;
        if !with_readers {
            site.idle_the_readers()?;
        }
        let (before, start) = (site.bytes()?, Instant::now());
        let (rate, events) = station.measure(site.server(), load, |ledger| {
            (ledger.rate(), ledger.acknowledged as f64)
        })?;
        if with_readers {
            site.pass_marker()?;
        }
        self.rate.push(rate);
        self.whole_rate.push(events / start.elapsed().as_secs_f64());
        self.bytes.push((site.bytes()? - before) / events);
        self.memory.push(site.server().peak_memory()?);
        Ok(())
    }
}

pub fn run(options: &Options, on: On, table: &mut Table) -> Result<()> {
    let usual = Load::lasting(options.run_length(), Customers::one(CUSTOMER, 1));
    let noted = Load {
        members: NOTED,
        ..usual
    };
    let prose = Load {
        is_prose: true,
        ..noted
    };
    for (name, load) in [
        ("the usual events", usual),
        ("each also audited and in an inbox", noted),
        ("those, with 170 words each", prose),
    ] {
        let [mut without, mut with] = <[Runs; 2]>::default();
        for _ in 0..options.runs {
            without.add(options, on, load, false)?;
            with.add(options, on, load, true)?;
        }
        let base = ("the rate without readers,", &without.rate);
        table.share(&format!("{on}, {name}"), &with.rate, base, 80.0);
        table.share(
            "The same, until the readers have caught up",
            &with.whole_rate,
            base,
            50.0,
        );
        let (bytes, plain) = (
            with.bytes.median() / 1000.0,
            without.bytes.median() / 1000.0,
        );
        table.reported(
            "Disk that they add to an event, and memory",
            format!("{:.2} KB to {plain:.2}; {} MiB", bytes - plain, with.memory),
        );
    }
    let mut worst = Samples::default();
    for _ in 0..options.runs {
        worst.push(
            longest_lag(
                options,
                on,
                Load {
                    rate: Some(1000),
                    ..prose
                },
            )?
            .as_secs_f64(),
        );
    }
    table.at_most(
        &format!("{on}, 1,000 of the last a second: the longest time to search, inbox and audit"),
        &worst,
        "s",
        1.0,
    );
    Ok(())
}

fn longest_lag(options: &Options, on: On, load: Load) -> Result<Duration> {
    let (station, mut site) = start(options, on, load)?;
    let (running, start, mut longest) = (
        station.begin(site.server(), load),
        Instant::now(),
        Duration::ZERO,
    );
    while start.elapsed() < load.duration {
        longest = longest.max(site.pass_marker()?);
        sleep(Duration::from_millis(fastrand::u64(..50)));
    }
    running.finish(|_| longest)
}
