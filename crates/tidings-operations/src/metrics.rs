//! A scrape: what this node has counted, and what the store says now of the whole installation.

use std::{sync::Arc, time::Duration};

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    clock::Clock,
    cluster::Cluster,
    dispatcher::Dispatcher,
    hold::StoreHold,
    metrics::{Metrics, add, options},
    quota::Quota,
};
use tidings_store::{Backlog, Reader, ReaderLag, Store, StoreError, Tx};

use super::access::{MetricsRead, Operator};

/// Counting takes as long as the backlog is.
const MAX_WAITING: u32 = 1_000_000;
/// Half of Prometheus' default for the whole scrape.
const STORE_TIME: Duration = Duration::from_secs(5);

type Stock = (Backlog, Vec<(Reader, ReaderLag)>);

#[derive(Clone)]
pub struct Monitoring {
    pub store: Store,
    pub clock: Clock,
    pub cluster: Cluster,
    pub hold: StoreHold,
    pub dispatcher: Dispatcher,
    pub metrics: Arc<Metrics>,
    pub scrapes: ScrapeQuota,
}

impl Monitoring {
    /// Fails unless the store is usable and the dispatcher is running.
    pub async fn check_ready(&self) -> Result<()> {
        if !self.cluster.is_in_touch() {
            let why = "this node is out of touch with it, and sends nothing";
            return Err(StoreError::Unavailable(why.into()).into());
        }
        if let Err(error) = self
            .store
            .read(async |tx| tx.master_key_check().await)
            .await
        {
            return Err(StoreError::Unavailable(error.to_string()).into());
        }
        if !self.dispatcher.is_running() {
            return Err(Error::Stopping);
        }
        Ok(())
    }

    /// It answers while the store does not, since that is when it is needed most.
    pub async fn scrape(&self, _: Operator<MetricsRead>) -> String {
        let read = async {
            let turn = self
                .scrapes
                .0
                .acquire(OrganizationSerial::OPERATOR, 1)
                .await?;
            self.store
                .read(async move |tx| (take_stock(tx).await, drop(turn)).0)
                .await
        };
        let stock = tokio::time::timeout(STORE_TIME, read)
            .await
            .ok()
            .and_then(Result::ok);
        let write = || {
            let families = [self.metrics.registry.gather(), self.gauges(stock)?.gather()].concat();
            TextEncoder.encode_to_string(&families)
        };
        write().expect("the names are valid")
    }

    fn gauges(&self, stock: Option<Stock>) -> prometheus::Result<Registry> {
        let (registry, now) = (Registry::new(), self.clock.now());
        let age = |time: Option<Time>| time.map_or(0.0, |time| now.since(time).as_secs_f64());
        let set = |name, help, value| {
            add(&registry, Gauge::with_opts(options(name, help))).map(|gauge| gauge.set(value))
        };
        set(
            "partitions_held",
            "The partitions that this node sends for, of 64.",
            self.cluster.held().len() as f64,
        )?;
        set(
            "store_held",
            "Whether the store was restored and awaits resuming.",
            f64::from(self.hold.is_held()),
        )?;
        set(
            "store_up",
            "Whether the store could be read for this scrape.",
            f64::from(stock.is_some()),
        )?;
        let Some((
            Backlog {
                waiting,
                oldest_waiting_at,
            },
            lags,
        )) = stock
        else {
            return Ok(registry);
        };

        set(
            "backlog_deliveries",
            "Deliveries that have not ended, counted up to a million.",
            waiting as f64,
        )?;
        set(
            "backlog_oldest_age_seconds",
            "Since the oldest of them was accepted.",
            age(oldest_waiting_at),
        )?;
        let by_reader =
            |name, help| add(&registry, GaugeVec::new(options(name, help), &["reader"]));
        let events = by_reader("reader_lag_events", "Events that a reader has yet to take.")?;
        let seconds = by_reader(
            "reader_lag_seconds",
            "Since the oldest of them was accepted.",
        )?;
        for (reader, lag) in lags {
            events
                .with_label_values(&[reader.as_str()])
                .set(lag.events as f64);
            seconds
                .with_label_values(&[reader.as_str()])
                .set(age(lag.oldest));
        }
        Ok(registry)
    }
}

async fn take_stock(tx: Tx) -> Result<Stock> {
    let mut lags = Vec::new();
    for &reader in Reader::ALL {
        lags.push((reader, tx.reader_lag(reader).await?));
    }
    Ok((tx.total_backlog(MAX_WAITING).await?, lags))
}

/// Allows one scrape at a time. Scrapes wait for no customer's reads.
#[derive(Clone)]
pub struct ScrapeQuota(Arc<Quota>);

impl Default for ScrapeQuota {
    fn default() -> Self {
        Self(Quota::new("scrapes", 1, 1).into())
    }
}
