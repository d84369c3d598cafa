use anyhow::Result;

use super::relayed;
use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::{Samples, Table},
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for (fan_out, share, kilobytes) in [(1, 35.0, 1.9), (10, 60.0, 4.0)] {
        let [mut relay, mut rate, mut memory, mut disk] = <[Samples; 4]>::default();
        let load = Load::lasting(options.run_length(), Customers::one("fresh", fan_out));
        for _ in 0..options.runs {
            let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
            relay.push(relayed(&station, load, Ledger::rate)?);

            let server = installation.start(&[])?;
            station.subscribe(&server, load.customers, "ok", None)?;
            let (this_rate, events) =
                station.measure(&server, load, |ledger| (ledger.rate(), ledger.acknowledged))?;
            rate.push(this_rate);
            memory.push(server.peak_memory()?);
            server.terminate()?;
            disk.push(installation.bytes()? as f64 / events as f64 / 1000.0);
        }
        table.share(
            &format!("Fresh store, fan-out {fan_out}"),
            &rate,
            ("the relay's", &relay),
            share,
        );
        table.at_most(
            &format!("Memory at full load, fan-out {fan_out}"),
            &memory,
            "MiB",
            64.0,
        );
        table.at_most(
            &format!("Disk for an event, fan-out {fan_out}"),
            &disk,
            "KB",
            kilobytes,
        );
    }
    Ok(())
}
