//! Measures an endpoint that is ordered by key: its rate beside an `ordered` one's, and what a
//! *stuck* key, whose first delivery waits for a retry, costs the other keys and the server's memory.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::{
    api::wait_until,
    backlog::{self, ENDPOINT_PATH, PushedBacklog},
    deployment::{Deployment, ORGANIZATION},
    harness::Harness,
    ledger::Ledger,
    load::Load,
    metrics,
    options::{Backend, Options},
    receiver::{BUSY_RESPONSE_TIME, Behavior},
    samples::Samples,
    table::{Baseline, Table},
};

const KEYS: usize = 64;
const MIN_SPEEDUP: f64 = 40.0;

const STUCK_SUBJECT: &str = r#""subject":"stuck","#;
/// The stuck key's retry is a day away, so it never comes.
const RETRY_DELAY_SECONDS: u32 = 86_400;
const EVENTS_PER_SECOND: u32 = 200;
/// This is also the target for the latency beside endpoints that hang.
const MAX_LATENCY_RATIO: f64 = 2.0;
/// Two servers that have done the same work may differ by this much.
const MEMORY_TOLERANCE_MIB: f64 = 10.0;

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    // The receiver sets both rates, so one run is enough.
    let ordered = rate_in_order(options, backend, json!({"ordered": true}), 1)?;
    let by_key = rate_in_order(options, backend, json!({"orderBy": "subject"}), KEYS)?;
    let title = format!("{backend}, `orderBy` over {KEYS} keys to a 50 ms receiver");
    let baseline = Baseline::new("`ordered`'s", &ordered);
    table.add_speedup(&title, &by_key, baseline, MIN_SPEEDUP);

    measure_stuck_key(options, backend, table)
}

/// Drains a backlog that takes about half of a run's length, and checks the order of each key.
fn rate_in_order(
    options: &Options,
    backend: Backend,
    settings: Value,
    keys: usize,
) -> Result<Samples> {
    let events_per_key = options.run_length().div_duration_f64(BUSY_RESPONSE_TIME) as usize / 2;
    let load = Load {
        subjects: Some(keys),
        // With one connection, the events' numbers are in the order of their sequences.
        connections: 1,
        ..backlog::load_of(keys * events_per_key)
    };
    let pushed = PushedBacklog {
        load,
        behavior: Behavior::Busy,
        settings,
    };
    let drained = pushed.drain_and_check(options, backend, |ledger| {
        ledger.check_order(keys, BUSY_RESPONSE_TIME)
    })?;
    Ok(Samples::single(drained.rate))
}

fn measure_stuck_key(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let count = options.events.div_ceil(10);
    let stuck = measure_beside_backlog(options, backend, count, Obstacle::StuckKey)?;
    // Storing the events fills the server's caches, whatever they then wait for.
    let paused = measure_beside_backlog(options, backend, count, Obstacle::PausedEndpoint)?;

    let title = format!("{backend}, other keys beside a stuck one with {count} behind it, p50");
    let quiet_p50 = Samples::single(stuck.latencies_before.median());
    let p50 = Samples::single(stuck.latencies_after.median());
    let baseline = Baseline::new("the quiet", &quiet_p50);
    table.add_latency(&title, &p50, baseline, MAX_LATENCY_RATIO);

    let quiet_p99 = Samples::single(stuck.latencies_before.p99());
    let p99 = Samples::single(stuck.latencies_after.p99());
    let baseline = Baseline::new("the quiet", &quiet_p99);
    table.add_latency("The same, p99", &p99, baseline, MAX_LATENCY_RATIO);

    let measured = format!(
        "{:.0} and {:.0} MiB; {:.0} and {:.0} MiB if they wait for a paused endpoint",
        stuck.mib_before, stuck.mib_after, paused.mib_before, paused.mib_after
    );
    let target = format!("At most {MEMORY_TOLERANCE_MIB} MiB more growth than when paused");
    let is_met = stuck.growth_mib() <= paused.growth_mib() + MEMORY_TOLERANCE_MIB;
    table.add_with_target("Memory before and after those", measured, target, is_met);
    Ok(())
}

/// What a backlog waits for.
#[derive(Clone, Copy)]
enum Obstacle {
    StuckKey,
    PausedEndpoint,
}

/// Figures from before and after a backlog was published.
struct Measurements {
    latencies_before: Samples,
    latencies_after: Samples,
    mib_before: f64,
    mib_after: f64,
}

impl Measurements {
    fn growth_mib(&self) -> f64 {
        self.mib_after - self.mib_before
    }
}

fn measure_beside_backlog(
    options: &Options,
    backend: Backend,
    count: usize,
    obstacle: Obstacle,
) -> Result<Measurements> {
    let harness = Harness::new()?;
    let mut deployment = Deployment::start(options, backend)?;
    harness.subscribe_with(
        deployment.server(),
        ORGANIZATION,
        Behavior::Ok,
        |_| json!({"orderBy": "subject", "retry": {"delaysSeconds": [RETRY_DELAY_SECONDS]}}),
    )?;

    let other_keys = Load {
        subjects: Some(KEYS),
        requests_per_second: Some(EVENTS_PER_SECOND),
        ..Load::lasting(options.run_length() / 2, ORGANIZATION)
    };
    let latencies_before = harness.measure(deployment.server(), other_keys, Ledger::latencies)?;
    let mib_before = deployment.server().memory_mib()?;

    match obstacle {
        Obstacle::StuckKey => make_key_stuck(&harness, &mut deployment)?,
        Obstacle::PausedEndpoint => {
            let paused = json!({"orderBy": null, "paused": true});
            deployment.call(Method::PATCH, ENDPOINT_PATH, paused)?;
        }
    }
    let server = deployment.server();
    let mut waiting = harness.start_load(server, stuck_load(count));
    waiting.wait_until_published()?;
    waiting.ledger(Ledger::check_all_accepted)?;

    // The other keys follow at once, so that they meet any work that the backlog has left to do.
    let mut others = harness.start_load(server, other_keys);
    let latencies_after = match obstacle {
        Obstacle::StuckKey => others.finish(Ledger::latencies)?,
        Obstacle::PausedEndpoint => {
            others.wait_until_published()?;
            Samples::default()
        }
    };
    let overtakers = waiting.ledger(|ledger| ledger.deliveries);
    ensure!(
        overtakers == 0,
        "{overtakers} deliveries arrived that should have waited"
    );

    metrics::wait_for_search(server)?;
    Ok(Measurements {
        latencies_before,
        latencies_after,
        mib_before,
        mib_after: server.memory_mib()?,
    })
}

fn stuck_load(count: usize) -> Load {
    Load {
        extra_members: STUCK_SUBJECT,
        ..backlog::load_of(count)
    }
}

/// Points the endpoint at a failing receiver for one delivery. Changing it back moves no retry.
fn make_key_stuck(harness: &Harness, deployment: &mut Deployment) -> Result<()> {
    let url_of = |behavior| json!({"url": harness.endpoint_url(behavior, 0)});

    deployment.call(Method::PATCH, ENDPOINT_PATH, url_of(Behavior::Fail))?;
    harness.measure(deployment.server(), stuck_load(1), |_| ())?;
    wait_until("the key's first delivery had failed", || {
        let failed = deployment.get(&format!("{ENDPOINT_PATH}/deliveries?status=failed"))?;
        Ok(!failed["data"][0].is_null())
    })?;
    deployment.call(Method::PATCH, ENDPOINT_PATH, url_of(Behavior::Ok))?;
    Ok(())
}
