//! What a pull endpoint's workers do: receive deliveries under leases, and then acknowledge them, reject
//! them, or extend their leases.

mod view;
mod worker;

use std::{future::pending, ops::RangeInclusive, sync::Arc, time::Duration};

use tidings_engine::{
    EndpointId,
    pull::{Receipt, Settlement},
};
use tidings_events::error::{FieldErrors, Result};
use tidings_pipeline::{
    clock::Clock,
    live::LiveChannels,
    long_reads::LongReads,
    pull::{Handout, Leasing, PullEndpoint, Receive, Settle},
    pull_signals::PullSignals,
};
use tokio::time::{Instant, sleep_until};

pub use view::{LeasedDelivery, Received, Settled};
pub use worker::Worker;

use crate::access::Access;

const MAX_DELIVERIES: RangeInclusive<u32> = 1..=100;
const DEFAULT_MAX_DELIVERIES: u32 = 10;
const WAIT_SECONDS: RangeInclusive<u32> = 0..=30;
const LEASE_SECONDS: RangeInclusive<u32> = 1..=43_200;
const DEFAULT_LEASE_SECONDS: u32 = 60;
const DELAY_SECONDS: RangeInclusive<u32> = 0..=86_400;
/// An endpoint never has more leases than this.
const MAX_RECEIPTS: usize = 1024;
/// A longer reason is cut, and not refused: the rejection matters more than the end of a stack trace.
const MAX_ERROR_CHARACTERS: usize = 1000;
/// How long a request goes on with rounds that bring nothing but have other work to do first.
const MAX_CATCH_UP: Duration = Duration::from_secs(2);

/// The command to lease deliveries.
pub struct ReceiveDeliveries {
    pub max: Option<u32>,
    pub wait_seconds: Option<u32>,
    pub lease_seconds: Option<u32>,
}

/// The command to reject deliveries.
pub struct Nack {
    pub receipts: Vec<Receipt>,
    pub error: Option<String>,
    /// Takes the place of the next delay of each delivery's retry schedule.
    pub delay_seconds: Option<u32>,
}

/// The operations of a pull endpoint's workers.
pub struct Pulling {
    pub access: Arc<Access>,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub live: Arc<LiveChannels>,
    pub signals: Arc<PullSignals>,
    pub leasing: Arc<Leasing>,
}

impl Pulling {
    /// Leases deliveries that are due. If there is none, it waits for one as long as the command says.
    pub async fn receive(
        &self,
        mut worker: Worker,
        id: EndpointId,
        command: ReceiveDeliveries,
    ) -> Result<Received> {
        let endpoint = worker.endpoint(&self.long_reads, &id).await?;
        let mut errors = FieldErrors::default();
        errors.check_number("max", command.max, MAX_DELIVERIES);
        errors.check_number("waitSeconds", command.wait_seconds, WAIT_SECONDS);
        errors.check_number("leaseSeconds", command.lease_seconds, LEASE_SECONDS);
        errors.into_result()?;

        let receive = Receive {
            max: command.max.unwrap_or(DEFAULT_MAX_DELIVERIES) as usize,
            lease: seconds(command.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS)),
            visibility: worker.visibility(),
        };
        let max_wait = seconds(command.wait_seconds.unwrap_or(0));
        let handout = if max_wait.is_zero() {
            self.look(endpoint, receive).await?
        } else {
            self.look_until(
                Instant::now() + max_wait,
                &mut worker,
                &id,
                endpoint,
                receive,
            )
            .await?
        };
        Ok(Received {
            data: handout
                .deliveries
                .into_iter()
                .map(LeasedDelivery::from)
                .collect(),
        })
    }

    /// Leases what is due now.
    async fn look(&self, endpoint: PullEndpoint, receive: Receive) -> Result<Handout> {
        let deadline = Instant::now() + MAX_CATCH_UP;
        loop {
            let handout = self.leasing.receive(endpoint, receive).await?;
            if !handout.deliveries.is_empty() || !handout.is_cut_short || Instant::now() >= deadline
            {
                return Ok(handout);
            }
        }
    }

    /// Looks again whenever something may have become due, until there is a delivery, the time runs out,
    /// or listeners are told to leave.
    async fn look_until(
        &self,
        deadline: Instant,
        worker: &mut Worker,
        id: &EndpointId,
        endpoint: PullEndpoint,
        receive: Receive,
    ) -> Result<Handout> {
        let listener = worker.listen(&self.live)?;
        let mut watcher = self.signals.watch(endpoint.organization, endpoint.serial);
        loop {
            let handout = self.look(endpoint, receive).await?;
            if !handout.deliveries.is_empty() {
                return Ok(handout);
            }

            let timer = async {
                match handout.next_due {
                    _ if handout.is_cut_short => {}
                    Some(due) => self.clock.sleep_until(due).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Ok(Handout::default()),
                () = listener.channel.ended.cancelled() => return Ok(Handout::default()),
                () = watcher.wait(timer) => {}
            }
            worker
                .revalidate(&self.access, &self.long_reads, id)
                .await?;
        }
    }

    pub async fn ack(
        &self,
        worker: Worker,
        id: EndpointId,
        receipts: Vec<Receipt>,
    ) -> Result<Settled> {
        let settle = Settle {
            receipts,
            settlement: Settlement::Ack,
            error: None,
        };
        self.settle(worker, id, settle, FieldErrors::default())
            .await
    }

    pub async fn nack(&self, worker: Worker, id: EndpointId, command: Nack) -> Result<Settled> {
        let mut errors = FieldErrors::default();
        errors.check_number("delaySeconds", command.delay_seconds, DELAY_SECONDS);

        let settle = Settle {
            receipts: command.receipts,
            settlement: Settlement::Nack {
                delay: command.delay_seconds.map(seconds),
            },
            error: command.error.as_deref().and_then(storable_reason),
        };
        self.settle(worker, id, settle, errors).await
    }

    /// Has each lease end `lease_seconds` from now.
    pub async fn extend(
        &self,
        worker: Worker,
        id: EndpointId,
        receipts: Vec<Receipt>,
        lease_seconds: Option<u32>,
    ) -> Result<Settled> {
        let mut errors = FieldErrors::default();
        errors.check_number("leaseSeconds", lease_seconds, LEASE_SECONDS);

        let duration = seconds(lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS));
        let settle = Settle {
            receipts,
            settlement: Settlement::Extend(duration),
            error: None,
        };
        self.settle(worker, id, settle, errors).await
    }

    /// `errors` has the faults of the rest of the command.
    async fn settle(
        &self,
        worker: Worker,
        id: EndpointId,
        settle: Settle,
        mut errors: FieldErrors,
    ) -> Result<Settled> {
        let endpoint = worker.endpoint(&self.long_reads, &id).await?;
        if settle.receipts.len() > MAX_RECEIPTS {
            errors.add("receipts", format!("must have at most {MAX_RECEIPTS}"));
        }
        errors.into_result()?;

        // A worker that acknowledges whatever it got need not mind having got nothing.
        if settle.receipts.is_empty() {
            return Ok(Settled { stale: Vec::new() });
        }
        Ok(Settled {
            stale: self.leasing.settle(endpoint, settle).await?,
        })
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Returns a worker's reason as it is stored, or `None` if it is blank. PostgreSQL cannot store U+0000 as text.
fn storable_reason(text: &str) -> Option<String> {
    let kept: String = text.trim().chars().take(MAX_ERROR_CHARACTERS).collect();
    (!kept.is_empty()).then(|| kept.replace('\0', "\u{fffd}"))
}
