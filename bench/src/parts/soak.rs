//! The first third has the restarts. The other two are one life of the server, so that a leak would
//! show between them.

use std::{
    sync::atomic::Ordering::Relaxed,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use tidings_testbed::Postgres;

use crate::{
    Options,
    load::{Customers, Load},
    process::Installation,
    site::On,
    station::Station,
    table::Table,
};

const FLAGS: &[&str] = &[
    "--retention",
    "90s",
    "--audit-retention",
    "90s",
    "--timeout",
    "3s",
    "--retry-delays",
    "1s,2s,4s,8s,16s",
];
const STEP: Duration = Duration::from_secs(10);
/// The last third's peak, as a multiple of the second's.
const LEVEL: f64 = 1.15;
/// The receiver's kind, and its events a second. `gate` hangs for one step in six.
const KINDS: [(&str, u32); 4] = [("ok", 150), ("gate", 20), ("fail", 10), ("hang", 5)];

pub fn run(options: &Options, on: On, table: &mut Table) -> Result<()> {
    let postgres = (on == On::Postgres)
        .then(|| Postgres::start(&[], &[]))
        .transpose()?;
    let database = postgres.as_ref().map(Postgres::database).transpose()?;
    let mut installation = database.as_ref().map_or_else(
        || Installation::new(options),
        |it| Installation::node(options, it),
    )?;
    let (station, mut server) = (Station::new(None)?, installation.start(FLAGS)?);
    station.call(
        server.address,
        Method::PUT,
        "/api/event-types/all",
        "",
        json!({"audit": true}),
    )?;
    let mut loads = Vec::new();
    for (name, rate) in KINDS {
        let customers = Customers {
            name,
            organizations: 10,
            endpoints_each: 2,
        };
        station.subscribe(&server, customers, name, None)?;
        let members = r#""recipients":["u"],"#;
        loads.push(station.begin(
            &server,
            Load {
                rate: Some(rate),
                is_prose: true,
                members,
                ..Load::lasting(Duration::MAX, customers)
            },
        ));
    }

    let (start, third) = (
        Instant::now(),
        (options.minutes * 60 / STEP.as_secs() / 3).max(1),
    );
    let (mut restarts, mut peaks) = (0, [[0.0_f64; 3]; 3]);
    for step in 0..3 * third {
        station.receiver.gate_is_open.store(step % 6 != 1, Relaxed);
        if step < third && step % 6 == 4 {
            restarts += 1;
            if restarts % 2 == 0 {
                server.terminate()?
            } else {
                drop(server)
            }
            server = installation.start(FLAGS)?;
        }
        sleep((start + STEP * (step as u32 + 1)).saturating_duration_since(Instant::now()));
        let bytes = match &database {
            Some(database) => database
                .query("SELECT pg_database_size(current_database())")?
                .parse()?,
            None => installation.bytes()?,
        };
        let now = [
            server.memory()?,
            server.descriptors()? as f64,
            bytes as f64 / 1e6,
        ];
        eprintln!(
            "{:>5} s: {:.0} MiB, {} descriptors, {:.0} MB",
            start.elapsed().as_secs(),
            now[0],
            now[1],
            now[2]
        );
        peaks.iter_mut().zip(now).for_each(|(peak, now)| {
            peak[(step / third) as usize] = now.max(peak[(step / third) as usize])
        });
    }

    station.receiver.gate_is_open.store(true, Relaxed);
    loads.iter().for_each(|load| load.stop());
    // Those that fail have arrived too. Only what hangs is never read.
    let mut acknowledged = 0;
    for load in &mut loads[..3] {
        load.drain()?;
        acknowledged +=
            load.ledger(|ledger| ledger.check_nothing_lost().map(|()| ledger.acknowledged))?;
    }
    ensure!(station.receiver.hung.load(Relaxed) > 0, "no attempt hung");
    table.judged(
        &format!("{on}, {} minutes with {restarts} restarts", options.minutes),
        format!("None of {acknowledged} lost"),
        "None",
        true,
    );
    for ((what, unit), [_, second, last]) in
        [("Memory", " MiB"), ("Descriptors", ""), ("Files", " MB")]
            .into_iter()
            .zip(peaks)
    {
        let measured = format!("{second:.0}{unit}, then {last:.0}{unit}");
        table.judged(
            &format!("{what}, at most, in the second third and the last"),
            measured,
            format!("{LEVEL} ×"),
            last <= LEVEL * second,
        );
    }
    Ok(())
}
