//! A pool is eight workers on the caller's thread. They acknowledge whatever they receive at once,
//! and record it in its load's ledger.

use std::{
    cell::Cell,
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::{Either, select, select_all};
use tokio::time::sleep;

use crate::{
    api::block_on,
    pulling::{PullEndpoint, Puller, Receive},
    receiver::Receiver,
};

pub const WORKERS: usize = 8;
pub const RECEIVE: Receive = Receive {
    max: 100,
    wait_seconds: 30,
    lease_seconds: 60,
};
/// The time that the workers have to connect and begin to wait.
const HEAD_START: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// This is less than `waitSeconds`, so a worker that the server forgets to wake is an error.
const MAX_SILENCE: Duration = Duration::from_secs(20);

/// The moment that counts as a delivery's arrival.
#[derive(Clone, Copy)]
pub enum Arrival {
    Received,
    Acknowledged,
}

pub struct Pool<'a> {
    pub endpoint: &'a PullEndpoint,
    pub node: SocketAddr,
    /// The keeper of the ledgers.
    pub receiver: &'a Receiver,
    pub arrival: Arrival,
}

impl Pool<'_> {
    /// Calls `start` once the workers are waiting, and returns its result when they have acknowledged
    /// `count` deliveries.
    pub fn work<T>(&self, count: usize, start: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let acknowledged = Cell::new(0);
        let supervise = async {
            sleep(HEAD_START).await;
            let started = start().await?;
            wait_for_count(&acknowledged, count).await?;
            Ok(started)
        };
        let workers = (0..WORKERS).map(|_| Box::pin(self.run_worker(&acknowledged)));

        block_on(async {
            match select(pin!(supervise), select_all(workers)).await {
                Either::Left((result, _)) => result,
                Either::Right(((Err(error), ..), _)) => Err(error),
            }
        })
    }

    async fn run_worker(&self, acknowledged: &Cell<usize>) -> Result<Infallible> {
        let mut puller = Puller::new(self.endpoint, self.node);
        loop {
            let handout = puller.receive(RECEIVE).await?;
            let received_at = Instant::now();
            let deliveries = handout.deliveries()?;

            let stale = puller.ack(&deliveries).await?;
            ensure!(stale.is_empty(), "{} receipts were stale", stale.len());
            let arrived_at = match self.arrival {
                Arrival::Received => received_at,
                Arrival::Acknowledged => Instant::now(),
            };

            for leased in &deliveries {
                let tag = leased.tag()?;
                self.receiver.with_ledger(tag.load_id, |ledger| {
                    ledger.record_arrival(tag.event_number, 0, arrived_at);
                });
            }
            acknowledged.set(acknowledged.get() + deliveries.len());
        }
    }
}

async fn wait_for_count(acknowledged: &Cell<usize>, count: usize) -> Result<()> {
    let mut last_progress = Instant::now();
    while acknowledged.get() < count {
        let before = acknowledged.get();
        sleep(POLL_INTERVAL).await;
        if acknowledged.get() > before {
            last_progress = Instant::now();
        }
        ensure!(
            last_progress.elapsed() < MAX_SILENCE,
            "the workers got {before} of {count} deliveries, and then none for {MAX_SILENCE:?}"
        );
    }
    Ok(())
}
