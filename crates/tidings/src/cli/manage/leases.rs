//! `tidings deliveries receive`, `ack`, `nack` and `extend`: what a pull endpoint's worker does, one
//! step at a time. The endpoint's pull token is enough for them.

use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_engine::EndpointId;

use super::Api;
use crate::cli::{
    client::Fields,
    output::{pluralize, print},
    values,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lease a pull endpoint's due deliveries. Each lease is an attempt, which fails if it runs out
    Receive {
        endpoint: EndpointId,
        /// At most this many, oldest first [default: 10]
        #[arg(long, value_name = "COUNT")]
        max: Option<u32>,
        /// If none is due, wait this long for one, up to 30s
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        wait: Option<Duration>,
        /// Keep them from other workers for this long [default: 60s]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        lease: Option<Duration>,
    },
    /// End leased deliveries as successes
    Ack(Leases),
    /// Fail the attempts of leased deliveries, which are then retried by the schedule
    Nack {
        #[command(flatten)]
        leases: Leases,
        /// Why, for the history
        #[arg(long, value_name = "TEXT")]
        error: Option<String>,
        /// Retry after this long, in place of the schedule's next delay
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        delay: Option<Duration>,
    },
    /// Keep leased deliveries for longer
    Extend {
        #[command(flatten)]
        leases: Leases,
        /// From now [default: 60s]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        lease: Option<Duration>,
    },
}

/// The leases that a command acts on.
#[derive(clap::Args)]
pub struct Leases {
    endpoint: EndpointId,
    /// As `receive` printed them
    #[arg(required = true)]
    receipts: Vec<String>,
}

pub(super) async fn run(api: &Api, command: Command) -> Result<()> {
    match command {
        Command::Receive {
            endpoint,
            max,
            wait,
            lease,
        } => {
            let fields = Fields::default()
                .with("max", max)
                .with("waitSeconds", seconds(wait))
                .with("leaseSeconds", seconds(lease));
            receive(api, &endpoint, fields).await
        }
        Command::Ack(leases) => {
            settle(api, "ack", leases, Fields::default(), "Acknowledged.").await
        }
        Command::Nack {
            leases,
            error,
            delay,
        } => {
            let fields = Fields::default()
                .with("error", error)
                .with("delaySeconds", seconds(delay));
            settle(api, "nack", leases, fields, "Rejected.").await
        }
        Command::Extend { leases, lease } => {
            let fields = Fields::default().with("leaseSeconds", seconds(lease));
            settle(api, "extend", leases, fields, "Extended.").await
        }
    }
}

fn seconds(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| duration.as_secs())
}

async fn receive(api: &Api, endpoint: &EndpointId, fields: Fields) -> Result<()> {
    #[derive(Deserialize)]
    struct Received {
        data: Vec<Box<RawValue>>,
    }

    let path = format!("webhooks/{endpoint}/receive");
    let response = api.send(Method::POST, &path, fields).await?;
    let received: Received = serde_json::from_str(response.get())?;

    for (index, delivery) in received.data.iter().enumerate() {
        if index > 0 && !api.output.json {
            print("\n")?;
        }
        api.output.print_object(delivery)?;
    }
    api.note_unless_json(if received.data.is_empty() {
        "None is due."
    } else {
        "Give each receipt to `ack` or `nack` before its lease ends, or the attempt fails."
    });
    Ok(())
}

/// Sends the receipts to `route` along with `fields`. It fails if any of them is stale, although the
/// others have then had their effect.
async fn settle(
    api: &Api,
    route: &str,
    leases: Leases,
    fields: Fields,
    confirmation: &str,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Settled {
        stale: Vec<String>,
    }

    let path = format!("webhooks/{}/{route}", leases.endpoint);
    let fields = fields.with("receipts", leases.receipts);
    let response = api.send(Method::POST, &path, fields).await?;
    let Settled { stale } = serde_json::from_str(response.get())?;

    if stale.is_empty() && !api.output.json {
        api.note_unless_json(confirmation);
        return Ok(());
    }

    // A stale receipt decides the exit code even if printing failed too.
    let printed = api.output.print_object(&response);
    if !stale.is_empty() {
        bail!(
            "{} changed nothing: a receipt is stale once its delivery has been handed out again or \
             has ended",
            pluralize(stale.len() as u64, "receipt")
        );
    }
    printed
}
