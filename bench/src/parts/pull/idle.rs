//! Measures the processor time that workers cost while there is nothing for them. Three servers are
//! watched over the same time: one with no workers, one with all of them on one endpoint, and one
//! with an endpoint for each. That time is as long as one wait, so each worker asks again once.

use std::{cell::Cell, convert::Infallible, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{
    StreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    api::{Api, Call, block_on},
    deployment::Deployment,
    metrics,
    options::{Backend, Options},
    pulling::{PullEndpoint, Puller, Receive},
    table::Table,
};

const WORKERS: usize = 1000;
const ENDPOINTS_PER_ORGANIZATION: usize = 10;
const MAX_WAIT_SECONDS: u64 = 30;
/// Less than this share of one core counts as not measurable.
const MAX_ADDED_PERCENT: f64 = 1.0;

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    // Only runs that are shorter than the default shorten the wait.
    let wait_seconds = MAX_WAIT_SECONDS.min(4 * options.seconds);
    let wait = Duration::from_secs(wait_seconds);
    let servers = [
        IdleServer::start(options, backend, 1, 0)?,
        IdleServer::start(options, backend, 1, WORKERS)?,
        IdleServer::start(options, backend, WORKERS, WORKERS)?,
    ];

    let receive = Receive {
        max: 10,
        wait_seconds,
        lease_seconds: 60,
    };
    let mut workers = FuturesUnordered::new();
    for server in &servers {
        for endpoint in server.endpoints.iter().cycle().take(server.workers) {
            workers.push(server.run_worker(endpoint, receive));
        }
    }
    let usages = block_on(async {
        match select(pin!(watch(&servers, wait)), workers.select_next_some()).await {
            Either::Left((usages, _)) => usages,
            Either::Right((Err(error), _)) => Err(error),
        }
    })?;

    let unused = &usages[0];
    let title = format!("{backend}, processor time in {wait_seconds} s with no workers");
    table.add(&title, unused.describe());

    let places = ["on one endpoint", "on an endpoint each"];
    for (place, (server, usage)) in places.iter().zip(servers.iter().zip(&usages).skip(1)) {
        let answers = server.answers.get();
        ensure!(
            answers <= WORKERS,
            "{WORKERS} idle workers {place} were answered {answers} times, so some waits ended early"
        );

        let added = usage.whole.total().saturating_sub(unused.whole.total());
        let percent = 100.0 * added.div_duration_f64(wait);
        let title = format!("The same with {WORKERS} idle workers {place}");
        let mut measured = format!("{}: {percent:.2}% of a core more", usage.describe());
        if server.throttled_requests.get() > 0 {
            measured += &format!("; {} throttled", server.throttled_requests.get());
        }
        // A slow server may take so long over the first requests that some waits end too late.
        if answers < WORKERS {
            measured += &format!("; only {answers} asked again in that time");
        }
        let is_met = percent <= MAX_ADDED_PERCENT && answers == WORKERS;
        let target = format!("Not measurable: {MAX_ADDED_PERCENT}%");
        table.add_with_target(&title, measured, target, is_met);
    }
    Ok(())
}

/// Returns each server's usage, from a sixth of the way through the workers' first wait to the same
/// point in their second.
async fn watch(servers: &[IdleServer], wait: Duration) -> Result<Vec<Usage>> {
    let read_all = || -> Result<Vec<_>> { servers.iter().map(IdleServer::cpu_time).collect() };

    sleep(wait / 6).await;
    let at_start = read_all()?;
    sleep(wait * 4 / 5).await;
    let before_asking = read_all()?;
    sleep(wait / 5).await;
    let at_end = read_all()?;

    let usage_of = |index: usize| Usage {
        whole: at_end[index].since(at_start[index]),
        while_asking: at_end[index].since(before_asking[index]),
    };
    Ok((0..servers.len()).map(usage_of).collect())
}

struct IdleServer {
    deployment: Deployment,
    endpoints: Vec<PullEndpoint>,
    workers: usize,
    /// The number of waits that have ended.
    answers: Cell<usize>,
    /// The number of times that the requests of those waits were answered with 429 or 503.
    throttled_requests: Cell<usize>,
}

impl IdleServer {
    fn start(
        options: &Options,
        backend: Backend,
        endpoint_count: usize,
        workers: usize,
    ) -> Result<Self> {
        let deployment = Deployment::start(options, backend)?;
        let server = deployment.server();

        let mut endpoints = Vec::new();
        for number in 0..endpoint_count {
            let organization = format!("idle{}", number / ENDPOINTS_PER_ORGANIZATION);
            if number % ENDPOINTS_PER_ORGANIZATION == 0 {
                let path = format!("/api/organizations/{organization}");
                Api::of(server).call(Call::put(&organization, path, &json!({})))?;
            }
            let id = number.to_string();
            endpoints.push(PullEndpoint::create(server, &organization, &id, json!({}))?);
        }
        metrics::wait_for_search(server)?;

        Ok(Self {
            deployment,
            endpoints,
            workers,
            answers: Cell::new(0),
            throttled_requests: Cell::new(0),
        })
    }

    async fn run_worker(&self, endpoint: &PullEndpoint, receive: Receive) -> Result<Infallible> {
        let mut puller = Puller::new(endpoint, self.deployment.server().address);
        loop {
            let handout = puller.receive(receive).await?;
            ensure!(
                handout.deliveries()?.is_empty(),
                "an idle worker was handed a delivery"
            );
            self.answers.update(|count| count + 1);
            let throttled = std::mem::take(&mut puller.throttled_requests);
            self.throttled_requests.update(|count| count + throttled);
        }
    }

    fn cpu_time(&self) -> Result<CpuTime> {
        Ok(CpuTime {
            server: self.deployment.server().cpu_time()?,
            database: self.deployment.database_cpu_time()?,
        })
    }
}

#[derive(Clone, Copy)]
struct CpuTime {
    server: Duration,
    /// PostgreSQL's time, or `None` on SQLite.
    database: Option<Duration>,
}

impl CpuTime {
    fn since(self, earlier: Self) -> Self {
        let database = self.database.zip(earlier.database);
        Self {
            server: self.server.saturating_sub(earlier.server),
            database: database.map(|(now, before)| now.saturating_sub(before)),
        }
    }

    fn total(self) -> Duration {
        self.server + self.database.unwrap_or_default()
    }
}

struct Usage {
    whole: CpuTime,
    /// The part of `whole` from its last fifth, in which the workers ask again.
    while_asking: CpuTime,
}

impl Usage {
    fn describe(&self) -> String {
        let mut text = format!("{} ms", self.whole.server.as_millis());
        if let Some(database) = self.whole.database {
            text += &format!(" and PostgreSQL's {} ms", database.as_millis());
        }
        let asking_ms = self.while_asking.total().as_millis();
        format!("{text}, of which {asking_ms} ms in the fifth when waits end")
    }
}
