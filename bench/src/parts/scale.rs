use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    Options,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::{Samples, Table},
};

/// Ten times, and what identical runs differ by.
const IN_STEP: f64 = 13.0;
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let one = Customers::one("scaled", 1);
    let rows: [(_, &dyn Fn(usize) -> Load); 3] = [
        ("3,000 events of 1, 10 and 100 KiB", &|times| Load {
            bytes: 1024 * times,
            ..Load::of(3000, one)
        }),
        ("100 batches of 10, 100 and 1,000", &|times| Load {
            batch: 10 * times,
            ..Load::of(1000 * times, one)
        }),
        ("200 events to 10, 100 and 1,000 endpoints", &|times| {
            Load::of(200, Customers::one("scaled", 10 * times as u32))
        }),
    ];
    for (row, load) in rows {
        let (mut seconds, mut memory) = (Vec::new(), Vec::new());
        for times in [1, 10, 100] {
            let runs = (0..options.runs)
                .map(|_| measure(options, load(times)))
                .collect::<Result<Vec<_>>>()?;
            seconds.push(Samples::from_iter(runs.iter().map(|run| run.0)).median());
            memory.push(Samples::from_iter(runs.iter().map(|run| run.1)).median());
        }
        let is_in_step = [&seconds, &memory]
            .iter()
            .all(|all| all.windows(2).all(|pair| pair[1] <= IN_STEP * pair[0]));
        let measured = format!(
            "{:.2}, {:.2} and {:.2} s; {:.0}, {:.0} and {:.0} MiB more than idle",
            seconds[0], seconds[1], seconds[2], memory[0], memory[1], memory[2]
        );
        table.judged(row, measured, format!("{IN_STEP} × a step"), is_in_step);
    }
    Ok(())
}

/// Seconds until all has arrived, and the memory that this added.
fn measure(options: &Options, load: Load) -> Result<(f64, f64)> {
    let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
    let server = installation.start(&[])?;
    let idle = server.memory()?;
    station.subscribe(&server, load.customers, "ok", None)?;
    let (start, running) = (Instant::now(), station.begin(&server, load));
    while running.ledger(|ledger| ledger.deliveries + ledger.duplicates.len())
        < load.events * load.fan_out() as usize
    {
        ensure!(
            start.elapsed() < PATIENCE,
            "not all arrived: {:?}",
            running.ledger(|ledger| ledger.refusal.clone())
        );
        sleep(Duration::from_millis(2));
    }
    Ok((start.elapsed().as_secs_f64(), server.peak_memory()? - idle))
}
