//! The delivery rates of a server and of the relay in alternating runs, and whether the server's
//! readers kept up. A rate would mean little if search, the inbox and the audit log were left to be
//! written afterwards.

use anyhow::Result;

use crate::{
    harness::Harness,
    ledger::Ledger,
    load::Load,
    metrics::{self, Metrics, READERS},
    process::Process,
    samples::Samples,
    table::{Baseline, Table},
};

/// Each of [`READERS`] has kept up if it is no further behind than this at the end of any run. The
/// inbox and the audit log may show 5 s more than search, because they save their position past
/// events that do not concern them only that often.
const MAX_LAGS_SECONDS: [f64; 3] = [1.0, 6.0, 6.0];

#[derive(Default)]
pub struct Throughput {
    relay_rates: Samples,
    pub rates: Samples,
    /// Deliveries a second, counting the time until search has every event.
    caught_up_rates: Samples,
    /// The seconds by which each of [`READERS`] was behind at the end of each run.
    lags: Vec<Vec<f64>>,
}

impl Throughput {
    pub fn add_relay_run(&mut self, harness: &Harness, load: Load) -> Result<()> {
        let rate = harness.measure_relay(load, Ledger::rate)?;
        self.relay_rates.push(rate);
        Ok(())
    }

    /// Runs `load`, and returns its number of events. It returns only when search has caught up, so
    /// that its work does not slow the next run.
    pub fn add_server_run(
        &mut self,
        harness: &Harness,
        server: &Process,
        load: Load,
    ) -> Result<usize> {
        let mut running = harness.start_load(server, load);
        self.rates.push(running.finish(Ledger::rate)?);

        let metrics = Metrics::scrape(server)?;
        let lags = READERS.iter().map(|reader| metrics.reader_lag(reader));
        self.lags.push(lags.collect::<Result<_>>()?);
        metrics::wait_for_search(server)?;

        running.ledger(|ledger| {
            let seconds = ledger.started_at().elapsed().as_secs_f64();
            self.caught_up_rates
                .push(ledger.deliveries as f64 / seconds);
            Ok(ledger.acknowledged)
        })
    }

    /// Adds a row for the server's share of the relay's rate, and one for its readers.
    pub fn add_rows(&self, title: &str, min_percent_of_relay: f64, table: &mut Table) {
        let relay = Baseline::new("the relay's", &self.relay_rates);
        table.add_rate(title, &self.rates, relay, min_percent_of_relay);
        self.add_readers_row(table);
    }

    pub fn add_readers_row(&self, table: &mut Table) {
        let title = format!("The lag of {} at the end of each run", READERS.join(" / "));
        let runs: Vec<_> = self.lags.iter().map(|lags| list_seconds(lags)).collect();
        let measured = format!(
            "{}; {}/s until search had caught up",
            runs.join(", "),
            self.caught_up_rates
        );

        let is_met = self.lags.iter().all(|lags| {
            let mut with_limits = lags.iter().zip(MAX_LAGS_SECONDS);
            with_limits.all(|(&lag, limit)| lag <= limit)
        });
        table.add_with_target(&title, measured, list_seconds(&MAX_LAGS_SECONDS), is_met);
    }
}

fn list_seconds(times: &[f64]) -> String {
    let figures: Vec<_> = times.iter().map(|time| format!("{time:.1}")).collect();
    format!("{} s", figures.join(" / "))
}
