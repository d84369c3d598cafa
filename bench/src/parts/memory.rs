use std::{sync::atomic::Ordering::Relaxed, thread::sleep, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    Options,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::{Samples, Table},
};

const HANGING: Customers = Customers {
    name: "hanging",
    organizations: 100,
    endpoints_each: 10,
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let [mut idle, mut large] = <[Samples; 2]>::default();
    for _ in 0..options.runs {
        let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
        let server = installation.start(&[])?;
        sleep(Duration::from_secs(2));
        idle.push(server.peak_memory()?);

        station.subscribe(&server, HANGING, "hang", None)?;
        let mut load = station.begin(
            &server,
            Load {
                bytes: (1 << 20) - 100,
                ..Load::of(1000, HANGING)
            },
        );
        load.published()?;
        sleep(Duration::from_secs(2));
        ensure!(
            load.ledger(|ledger| ledger.acknowledged) == 1000
                && station.receiver.hung.load(Relaxed) > 0
        );
        large.push(server.peak_memory()?);
    }
    table.at_most("Memory when idle", &idle, "MiB", 25.0);
    table.at_most(
        "Memory with 1,000 events of 1 MiB to 1,000 hanging endpoints",
        &large,
        "MiB",
        300.0,
    );
    Ok(())
}
