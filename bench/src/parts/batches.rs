//! Measures how much faster a backlog drains in batches than in single requests.

use anyhow::Result;
use serde_json::json;

use crate::{
    backlog::{self, PushedBacklog},
    options::{Backend, Options},
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

const MAX_EVENTS: usize = 100;
const MIN_SPEEDUP: f64 = 3.0;

struct Case {
    receiver: &'static str,
    behavior: Behavior,
    events: usize,
    runs: u32,
}

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let events = backlog::usual_size(options);
    let instant = Case {
        receiver: "an instant receiver",
        behavior: Behavior::Ok,
        events,
        runs: options.runs,
    };
    measure(options, backend, &instant, table)?;

    // Single requests reach this receiver at a low and steady rate, so one smaller run is enough.
    let busy = Case {
        receiver: "a 50 ms receiver",
        behavior: Behavior::Busy,
        events: events.div_ceil(4),
        runs: 1,
    };
    measure(options, backend, &busy, table)
}

fn measure(options: &Options, backend: Backend, case: &Case, table: &mut Table) -> Result<()> {
    let single = PushedBacklog {
        load: backlog::load_of(case.events),
        behavior: case.behavior,
        settings: json!({}),
    };
    let batched = PushedBacklog {
        settings: json!({"batch": {"maxEvents": MAX_EVENTS, "maxWaitSeconds": 0}}),
        ..single
    };

    let mut single_rates = Samples::default();
    let mut batched_rates = Samples::default();
    let mut batch_sizes = Samples::default();
    for _ in 0..case.runs {
        single_rates.push(single.drain(options, backend)?.rate);

        let drained = batched.drain(options, backend)?;
        batched_rates.push(drained.rate);
        batch_sizes.push(drained.deliveries_per_request);
    }

    let title = format!(
        "{backend}, draining {} to {} in batches of {MAX_EVENTS} ({:.0} on average)",
        case.events,
        case.receiver,
        batch_sizes.median()
    );
    let baseline = Baseline::new("single requests'", &single_rates);
    table.add_speedup(&title, &batched_rates, baseline, MIN_SPEEDUP);
    Ok(())
}
