//! The program of a worker process. It works for each of its endpoints at once, rejects a few
//! deliveries, and moves to the next node when its connection fails.
//!
//! A line on standard input names an endpoint. The worker then *stalls* on that endpoint's next
//! deliveries, so that it can be killed in mid-lease. It ends when standard input does, and so never
//! outlives the benchmark.

use std::{
    future::pending, io, net::SocketAddr, ops::Range, path::PathBuf, process, sync::OnceLock,
    thread, time::Duration,
};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::log::{self, Entry, LeaseId, Log};
use crate::pulling::{Leased, PullEndpoint, Puller, Receive};

pub const RECEIVE: Receive = Receive {
    max: 10,
    wait_seconds: 5,
    lease_seconds: 2,
};
/// The `error` of every `nack`.
pub const REJECTION: &str = "Rejected by the benchmark";
const REJECTED_SHARE: f64 = 0.03;
/// How long the work on the deliveries of one `receive` takes.
const WORK_MILLISECONDS: Range<u64> = 20..100;

/// The id of the endpoint on which to stall.
static STALL_ON: OnceLock<String> = OnceLock::new();

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// The worker starts on the first.
    pub nodes: Vec<SocketAddr>,
    pub endpoints: Vec<PullEndpoint>,
    pub log_path: PathBuf,
    pub seed: u64,
}

/// Works until the process is killed. `assignment` is an [`Assignment`] in JSON.
pub fn run_worker(assignment: &str) -> Result<()> {
    let assignment: Assignment = serde_json::from_str(assignment)?;
    let log = Log::open(&assignment.log_path)?;

    thread::spawn(|| {
        for endpoint_id in io::stdin().lines().map_while(Result::ok) {
            STALL_ON.get_or_init(|| endpoint_id);
        }
        process::exit(0);
    });

    let mut random = fastrand::Rng::with_seed(assignment.seed);
    let endpoints = assignment.endpoints.iter();
    let loops = endpoints.map(|endpoint| work(endpoint, &assignment.nodes, &log, random.fork()));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(try_join_all(loops))?;
    Ok(())
}

async fn work(
    endpoint: &PullEndpoint,
    nodes: &[SocketAddr],
    log: &Log,
    mut random: fastrand::Rng,
) -> Result<()> {
    let mut puller = Puller::with_failover(endpoint, nodes);
    let mut last_node = nodes[0];
    loop {
        let handout = puller.receive(RECEIVE).await?;
        let at = log::now();
        if let Some(node) = puller.node().filter(|&node| node != last_node) {
            log.write(&Entry::Moved { to: node })?;
            last_node = node;
        }

        let deliveries = handout.deliveries()?;
        if deliveries.is_empty() {
            continue;
        }
        for leased in &deliveries {
            log.write(&Entry::Handed {
                lease: id_of(leased),
                sequence: leased.sequence,
                ends_at: log::parse_time(leased.lease_ends_at)?,
                at,
            })?;
        }

        if STALL_ON.get() == Some(&endpoint.id) {
            log.write(&Entry::Stalled)?;
            return pending().await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(WORK_MILLISECONDS))).await;

        let (rejected, done): (Vec<_>, Vec<_>) = deliveries
            .into_iter()
            .partition(|_| random.f64() < REJECTED_SHARE);
        ack(&mut puller, &done, log).await?;
        nack(&mut puller, &rejected, log).await?;
    }
}

async fn ack(puller: &mut Puller<'_>, deliveries: &[Leased<'_>], log: &Log) -> Result<()> {
    let at = log::now();
    for lease in deliveries.iter().map(id_of) {
        log.write(&Entry::Acking { lease, at })?;
    }

    let stale = puller.ack(deliveries).await?;
    for leased in deliveries {
        if !stale.iter().any(|receipt| receipt == leased.receipt) {
            let lease = id_of(leased);
            log.write(&Entry::Acked { lease })?;
        }
    }
    Ok(())
}

async fn nack(puller: &mut Puller<'_>, deliveries: &[Leased<'_>], log: &Log) -> Result<()> {
    let at = log::now();
    for lease in deliveries.iter().map(id_of) {
        log.write(&Entry::Nacking { lease, at })?;
    }
    puller.nack(deliveries, REJECTION).await?;
    Ok(())
}

fn id_of(leased: &Leased) -> LeaseId {
    LeaseId {
        delivery: leased.delivery_id.into(),
        attempt: leased.attempt,
    }
}
