//! `tidings listen --endpoint`: a pull endpoint's worker, which hands each delivery to the
//! developer's receiver. It calls only the routes that a pull token reaches.
//!
//! It leases one delivery at a time, so that no lease waits behind another. It extends that lease
//! for as long as the receiver is slow or cannot be reached, which spends no attempt. Then it
//! *settles* the lease: it acknowledges the delivery after a 2xx, and rejects it otherwise.

use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use serde::{Deserialize, de::DeserializeOwned};
use tidings_engine::EndpointId;
use tokio::time::{sleep, timeout};

use super::{
    forward::{Origin, Outcome, Receiver},
    leased::LeasedDelivery,
};
use crate::cli::{
    client::{Backoff, Client, ClientError, Fields},
    exit::interrupted_error,
    follow::LONG_POLL_SECONDS,
    output::{Output, note, pluralize},
    signals::interruption,
};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(60);
/// A lease is extended this many times in its length, so that an extension that fails can be
/// repeated in time.
const EXTENSIONS_PER_LEASE: u32 = 3;
/// How long a command that is ending tries to settle the lease that it holds.
const LAST_SETTLEMENT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Worker {
    pub client: Client,
    pub endpoint: EndpointId,
    pub lease: Duration,
    /// Whether to end when no delivery is due.
    pub no_follow: bool,
    pub receiver: Receiver,
    pub output: Output,
}

/// The request that settles one lease.
#[derive(Clone)]
struct Settlement {
    route: &'static str,
    fields: Fields,
}

#[derive(Deserialize)]
struct Received {
    data: Vec<LeasedDelivery>,
}

#[derive(Deserialize)]
struct Settled {
    stale: Vec<String>,
}

impl Worker {
    /// Forwards deliveries until the command is interrupted or, with `--no-follow`, none is due.
    pub async fn run(&self) -> Result<()> {
        let stop = interruption()?;
        let mut owed = None;
        let result = tokio::select! {
            result = self.work(&mut owed) => result,
            () = stop => {
                // A signal is the normal way to stop following, but cuts `--no-follow` short.
                if self.no_follow { Err(interrupted_error()) } else { Ok(()) }
            }
        };

        if let Some(Settlement { route, fields }) = owed {
            let settling = self.call::<Settled>(route, fields);
            if !matches!(timeout(LAST_SETTLEMENT_TIMEOUT, settling).await, Ok(Ok(_))) {
                note("One delivery is still leased. Its attempt fails when the lease runs out.");
            }
        }
        result
    }

    /// While a lease is held, `owed` is how to settle it if the command ends at that moment.
    async fn work(&self, owed: &mut Option<Settlement>) -> Result<()> {
        // The first request does not wait, because its prompt response shows that there is a
        // server, and only then are failed requests retried.
        let mut next = self.receive(0).await?;
        if !self.no_follow {
            note(format!(
                "Pulling the deliveries of {}. Ctrl-C stops.",
                self.endpoint
            ));
        }

        let wait_seconds = if self.no_follow { 0 } else { LONG_POLL_SECONDS };
        let mut rejected = 0;
        let mut backoff = Backoff::new();
        while next.is_some() || !self.no_follow {
            if let Some(delivery) = next
                && let Some(outcome) = self.handle(&delivery, owed).await?
            {
                self.output.print_line(&outcome, &outcome)?;
                if !outcome.is_success() {
                    rejected += 1;
                }

                // Without a pause, a receiver that is restarting behind a proxy would cost every
                // waiting delivery an attempt.
                if outcome.is_receiver_unavailable() {
                    let cause = "The receiver is busy or starting, so deliveries are slowed down.";
                    backoff.wait(cause.into(), None, |cause| note(cause)).await;
                } else {
                    backoff = Backoff::new();
                }
            }
            next = self.receive(wait_seconds).await?;
        }

        if rejected > 0 {
            bail!("the receiver refused {}", pluralize(rejected, "event"));
        }
        Ok(())
    }

    /// Forwards one delivery and settles its lease. Returns `None` if the lease was lost before the
    /// receiver had responded.
    async fn handle(
        &self,
        delivery: &LeasedDelivery,
        owed: &mut Option<Settlement>,
    ) -> Result<Option<Outcome>> {
        let receipt = &delivery.receipt;
        *owed = Some(Settlement::interrupted(receipt));

        let organization = self.client.organization.as_ref();
        let message = delivery.to_message(organization.map_or("", |id| id.as_str()))?;
        let forwarding =
            self.receiver
                .deliver(Origin::PullEndpoint, &delivery.event_type, &message);
        let outcome = tokio::select! {
            outcome = forwarding => outcome,
            result = self.extend_until_stale(receipt) => {
                result?;
                *owed = None;
                note_stale(delivery);
                return Ok(None);
            }
        };

        let settlement = Settlement::after(&outcome, receipt);
        *owed = Some(settlement.clone());
        let settled: Settled = self
            .call_until_answered(settlement.route, settlement.fields)
            .await?;
        *owed = None;

        if !settled.stale.is_empty() {
            note_stale(delivery);
        }
        Ok(Some(outcome))
    }

    async fn receive(&self, wait_seconds: u32) -> Result<Option<LeasedDelivery>, ClientError> {
        let fields = Fields::default()
            .with("max", 1)
            .with("waitSeconds", wait_seconds)
            .with("leaseSeconds", self.lease.as_secs());
        let mut received: Received = self.call_until_answered("receive", fields).await?;
        Ok(received.data.pop())
    }

    /// Keeps a lease from running out. It returns only if the lease is no longer this worker's.
    async fn extend_until_stale(&self, receipt: &str) -> Result<(), ClientError> {
        let fields = naming(receipt).with("leaseSeconds", self.lease.as_secs());
        loop {
            sleep(self.lease / EXTENSIONS_PER_LEASE).await;
            let settled: Settled = self.call_until_answered("extend", fields.clone()).await?;
            if !settled.stale.is_empty() {
                return Ok(());
            }
        }
    }

    /// Calls a worker's route, and retries for as long as the server is unavailable.
    async fn call_until_answered<T: DeserializeOwned>(
        &self,
        route: &str,
        fields: Fields,
    ) -> Result<T, ClientError> {
        let mut tries = 0;
        let request = async || {
            tries += 1;
            // A retry does not wait for new deliveries, so that the user sees at once that the
            // server is back.
            let fields = if tries == 1 {
                fields.clone()
            } else {
                fields.clone().without("waitSeconds")
            };
            self.call(route, fields).await
        };
        let response = self.client.retry(Duration::MAX, note, request).await?;

        if tries > 1 {
            note("The server is back.");
        }
        Ok(response)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        fields: Fields,
    ) -> Result<T, ClientError> {
        let path = format!("webhooks/{}/{route}", self.endpoint);
        self.client
            .send_json(Method::POST, &path, fields.into_json())
            .await
    }
}

impl Settlement {
    /// Reports what the receiver made of the delivery.
    fn after(outcome: &Outcome, receipt: &str) -> Self {
        if outcome.is_success() {
            Self {
                route: "ack",
                fields: naming(receipt),
            }
        } else {
            Self {
                route: "nack",
                fields: naming(receipt).with("error", outcome.reason()),
            }
        }
    }

    /// Gives the delivery back, so that the next worker gets it at once. That fails its attempt, as
    /// letting the lease run out would.
    fn interrupted(receipt: &str) -> Self {
        let fields = naming(receipt)
            .with(
                "error",
                "`tidings listen` stopped before the receiver had answered",
            )
            .with("delaySeconds", 0);
        Self {
            route: "nack",
            fields,
        }
    }
}

/// Begins the body of a request about one lease.
fn naming(receipt: &str) -> Fields {
    Fields::default().with("receipts", [receipt])
}

fn note_stale(delivery: &LeasedDelivery) {
    note(format!(
        "The lease of event {} is lost: its delivery has been handed out again, or has ended.",
        delivery.sequence
    ));
}
