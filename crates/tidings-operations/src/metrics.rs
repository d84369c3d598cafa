//! What monitoring asks of a node: whether it is ready, and its metrics.
//!
//! A scrape has what this node has counted, and what the store says now of the whole installation.

use std::{collections::HashMap, sync::Arc, time::Duration};

use prometheus::{Gauge, GaugeVec, Registry, TextEncoder};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    batch_loader::BatchLoader,
    clock::Clock,
    cluster::Cluster,
    dispatch_handle::Dispatcher,
    hold::StoreHold,
    metrics::{Metrics, metric_options, register},
    quota::Quota,
    write_probe::WriteProbe,
};
use tidings_store::{Backlog, Outbox, Reader, ReaderLag, Store, StoreError, Tx};
use tokio::time::timeout;

use crate::{
    access::{MetricsRead, Operator},
    outbox::RowCounts,
};

/// The backlog is counted only up to this many deliveries, because the time that counting takes
/// grows with it.
const MAX_BACKLOG_COUNT: u32 = 1_000_000;
/// How long a scrape waits for the store. It is half of Prometheus' default timeout for the whole
/// scrape.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// The readiness check and the scrape.
#[derive(Clone)]
pub struct Monitoring {
    pub store: Store,
    pub clock: Clock,
    pub cluster: Cluster,
    pub hold: StoreHold,
    pub dispatcher: Dispatcher,
    pub metrics: Arc<Metrics>,
    pub scrapes: ScrapeQuota,
    pub read_probe: ReadProbe,
    pub write_probe: Arc<WriteProbe>,
    pub outbox: Option<Arc<Outbox>>,
}

/// Lets one scrape at a time read the store. Scrapes have this quota to themselves, so that they
/// wait for no customer's reads.
#[derive(Clone)]
pub struct ScrapeQuota(Arc<Quota>);

impl Default for ScrapeQuota {
    fn default() -> Self {
        Self(Arc::new(Quota::new("scrapes", 1, 1)))
    }
}

/// Tries a read of the store. Anyone may ask whether a node is ready, so those who ask at the same
/// time share one read.
#[derive(Clone)]
pub struct ReadProbe(BatchLoader<(), ()>);

impl ReadProbe {
    pub fn new(store: Store) -> Self {
        Self(BatchLoader::spawn(move |_: Vec<()>| {
            let store = store.clone();
            async move {
                let probe = store.read(async |tx| tx.master_key_check().await).await;
                probe.map(|_| HashMap::new())
            }
        }))
    }
}

impl Monitoring {
    /// Fails unless the store can be read and written, and the dispatcher is running.
    pub async fn check_ready(&self) -> Result<()> {
        if !self.cluster.is_in_touch() {
            let reason = "this node is out of touch with it, and sends nothing";
            return Err(StoreError::Unavailable(reason.into()).into());
        }

        if let Err(error) = self.read_probe.0.load(()).await {
            return Err(StoreError::Unavailable(error.to_string()).into());
        }

        if let Err(error) = self.write_probe.check().await {
            let reason = format!("a trial write failed: {error}");
            return Err(StoreError::Unavailable(reason).into());
        }

        if !self.dispatcher.is_running() {
            return Err(Error::Stopping);
        }
        Ok(())
    }

    /// Returns the metrics in Prometheus' text format. This works even while the store does not,
    /// since that is when metrics are needed most.
    pub async fn scrape(&self, _: Operator<MetricsRead>) -> String {
        let (store, outbox, write) = tokio::join!(
            timeout(STORE_TIMEOUT, self.read_store_stats()),
            timeout(STORE_TIMEOUT, self.count_outbox_rows()),
            self.write_probe.check(),
        );
        let readings = Readings {
            store: store.ok().and_then(Result::ok),
            outbox: outbox.ok().flatten(),
            is_store_writable: write.is_ok(),
        };
        self.encode(&readings).expect("the names are valid")
    }

    /// Returns `None` if this node has no outbox, or cannot read it.
    async fn count_outbox_rows(&self) -> Option<RowCounts> {
        let outbox = self.outbox.as_ref()?;
        RowCounts::read(outbox).await.ok()
    }

    async fn read_store_stats(&self) -> Result<StoreStats> {
        let permit = self
            .scrapes
            .0
            .acquire(OrganizationSerial::OPERATOR, 1)
            .await?;
        self.store
            .read(async move |tx| {
                // The permit is held until the read ends, even if the scrape has timed out.
                let _permit = permit;
                StoreStats::read(tx).await
            })
            .await
    }

    fn encode(&self, readings: &Readings) -> prometheus::Result<String> {
        let mut families = self.metrics.registry.gather();

        // These gauges are made anew for each scrape, so that those which need the store are left
        // out when it cannot be read.
        let gauges = Registry::new();
        self.add_node_gauges(&gauges, readings)?;
        if let Some(stats) = &readings.store {
            stats.add_gauges(&gauges, self.clock.now())?;
            add_gauge(
                &gauges,
                "outbox_missing",
                "Whether the store has had an outbox, and this node has none.",
                f64::from(stats.has_had_outbox && self.outbox.is_none()),
            )?;
        }
        if let Some(counts) = &readings.outbox {
            add_outbox_gauges(&gauges, counts)?;
        }
        families.extend(gauges.gather());

        TextEncoder.encode_to_string(&families)
    }

    fn add_node_gauges(&self, registry: &Registry, readings: &Readings) -> prometheus::Result<()> {
        add_gauge(
            registry,
            "partitions_held",
            "The partitions that this node sends for, of 64.",
            self.cluster.held_partitions().len() as f64,
        )?;
        add_gauge(
            registry,
            "store_held",
            "Whether the store was restored and awaits resuming.",
            f64::from(self.hold.is_held()),
        )?;
        add_gauge(
            registry,
            "store_up",
            "Whether the store could be read for this scrape.",
            f64::from(readings.store.is_some()),
        )?;
        add_gauge(
            registry,
            "store_writable",
            "Whether the last trial write succeeded.",
            f64::from(readings.is_store_writable),
        )
    }
}

/// What a scrape has asked of the databases. A part is `None` if it could not be read in time.
struct Readings {
    store: Option<StoreStats>,
    outbox: Option<RowCounts>,
    is_store_writable: bool,
}

/// What the store says of the whole installation.
struct StoreStats {
    backlog: Backlog,
    reader_lags: Vec<(Reader, ReaderLag)>,
    has_had_outbox: bool,
}

impl StoreStats {
    async fn read(tx: Tx) -> Result<Self> {
        let mut reader_lags = Vec::new();
        for &reader in Reader::ALL {
            let lag = tx.reader_lag(reader).await?;
            reader_lags.push((reader, lag));
        }
        let backlog = tx.total_backlog(MAX_BACKLOG_COUNT).await?;
        Ok(Self {
            backlog,
            reader_lags,
            has_had_outbox: tx.has_had_outbox().await?,
        })
    }

    fn add_gauges(&self, registry: &Registry, now: Time) -> prometheus::Result<()> {
        let age_in_seconds =
            |time: Option<Time>| time.map_or(0.0, |time| now.since(time).as_secs_f64());

        add_gauge(
            registry,
            "backlog_deliveries",
            "Deliveries that have not ended, counted up to a million.",
            self.backlog.waiting as f64,
        )?;
        add_gauge(
            registry,
            "backlog_oldest_age_seconds",
            "Since the oldest of them was accepted.",
            age_in_seconds(self.backlog.oldest_waiting_at),
        )?;

        let add_reader_gauge = |name, help| {
            let gauge = GaugeVec::new(metric_options(name, help), &["reader"]);
            register(registry, gauge)
        };
        let lag_events =
            add_reader_gauge("reader_lag_events", "Events that a reader has yet to take.")?;
        let lag_seconds = add_reader_gauge(
            "reader_lag_seconds",
            "Since the oldest of them was accepted.",
        )?;
        for (reader, lag) in &self.reader_lags {
            let labels = [reader.as_str()];
            lag_events.with_label_values(&labels).set(lag.events as f64);
            lag_seconds
                .with_label_values(&labels)
                .set(age_in_seconds(lag.oldest));
        }
        Ok(())
    }
}

fn add_outbox_gauges(registry: &Registry, counts: &RowCounts) -> prometheus::Result<()> {
    let options = metric_options("outbox_rows", "Rows that are in the outbox's table.");
    let rows = register(registry, GaugeVec::new(options, &["state"]))?;
    for (state, count) in [
        ("pending", counts.pending),
        ("waiting", counts.waiting),
        ("refused", counts.refused),
    ] {
        rows.with_label_values(&[state]).set(count as f64);
    }
    Ok(())
}

fn add_gauge(registry: &Registry, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
    let gauge = register(registry, Gauge::with_opts(metric_options(name, help)))?;
    gauge.set(value);
    Ok(())
}
