//! Work that can wait: retention, erasure, the sweep of cutoffs, and reporting masses of exhausted
//! deliveries.
//!
//! Each slice is a small transaction that takes its turn with the commits, so none of this holds
//! publishing up. Each node sweeps the partitions that it holds.

use std::time::Duration;

use tidings_engine::{ErrorCode, Partitions, Time};
use tidings_store::{Result, Span, Stretch, Tx};

use crate::{app::App, readers, system::Exhaustion};

const SLICE_ROWS: usize = 1000;
const SLICE_MASSES: usize = 200;
/// Events that one round of retention takes. The more, the fewer times each page of history is
/// rewritten.
const ROUND_EVENTS: usize = 100_000;
const TICK: Duration = Duration::from_secs(1);

pub async fn run(app: App) {
    // The steady time at which retention last began.
    let mut last_round = None;
    loop {
        let tick = app.clock.sleep(TICK);
        let began = app.clock.steady();
        app.egress.close_idle_connections();
        app.live.tidy();
        let mut result = tidy(&app).await;
        let is_due = last_round.is_none_or(|last| began.since(last) >= retention_interval(&app));
        if result.is_ok()
            && is_due
            && !app.installation.is_held()
            && let Some(now) = app.clock.trusted_now()
        {
            last_round = Some(began);
            result = retain(&app, now).await;
        }
        if let Err(error) = result {
            tracing::error!(%error, "the sweep failed, and will be tried again");
        }
        tick.await;
    }
}

/// Retention may run this far behind: long enough that a round has many events, and small beside
/// the retention.
fn retention_interval(app: &App) -> Duration {
    let config = app.config();
    (config.retention.min(config.audit_retention) / 20).clamp(TICK, Duration::from_secs(60))
}

/// Runs `slice` until it says that there was nothing to do.
async fn repeat<F>(
    app: &App,
    slice: impl FnOnce(Tx, Partitions) -> F + Copy + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    while app.write_as_holder(Partitions::NONE, slice).await? == Some(true) {}
    Ok(())
}

async fn tidy(app: &App) -> Result<()> {
    let parts = app.clone();
    let report = async move |tx: Tx, held| {
        Exhaustion::publish(
            &parts,
            &tx,
            &Exhaustion::masses(&tx, held, parts.clock.now(), SLICE_MASSES).await?,
        )
        .await
    };
    if let Some(handovers) = app
        .write_as_holder(Partitions::NONE, report)
        .await?
        .filter(|all| !all.is_empty())
    {
        app.hand_over(handovers, Vec::new()).await;
    }
    repeat(app, async |tx, held| {
        tx.sweep_erasure(held, SLICE_ROWS).await
    })
    .await?;
    repeat(app, async |tx, held| {
        tx.sweep_cutoff(held, SLICE_ROWS).await
    })
    .await
}

/// Deletes all that has had its time. `now` must be a trusted time.
async fn retain(app: &App, now: Time) -> Result<()> {
    let horizon = now - app.config().retention;
    while round(app, horizon).await? {
        tidy(app).await?;
        readers::trim_index(app, SLICE_ROWS).await?;
    }
    if !app.may_delete_until(horizon, app.config().retention) {
        return Ok(());
    }
    readers::trim_index(app, SLICE_ROWS).await?;
    if app.cluster.held().has_first() {
        app.store.turn_index().await?;
    }
    readers::prune_audits(app, now - app.config().audit_retention, SLICE_ROWS).await?;
    repeat(app, async move |tx, held| {
        tx.sweep_idempotency_keys(held, horizon, SLICE_ROWS).await
    })
    .await?;
    let records_horizon = horizon - app.config().retention;
    repeat(app, async move |tx, held| {
        tx.sweep_expired(held, records_horizon, SLICE_ROWS).await
    })
    .await?;
    repeat(app, async move |tx, held| {
        tx.sweep_replays(held, records_horizon, SLICE_ROWS).await
    })
    .await?;
    repeat(app, async move |tx, held| {
        tx.sweep_time_corrections(held, horizon, SLICE_ROWS).await
    })
    .await?;
    // Counts are kept as long as the longest chart of their span.
    for (span, kept) in [
        (Span::Minute, Duration::from_hours(1)),
        (Span::Hour, Duration::from_hours(30 * 24)),
    ] {
        let horizon = horizon.max(now - kept);
        repeat(app, async move |tx, held| {
            Ok(held.has_first() && tx.sweep_activity(span, horizon, SLICE_ROWS).await?)
        })
        .await?;
    }
    repeat(app, async move |tx, held| {
        Ok(held.has_first() && tx.sweep_passes(now, SLICE_ROWS).await?)
    })
    .await?;
    repeat(app, async move |tx, held| {
        Ok(held.has_first() && tx.sweep_sessions(now, SLICE_ROWS).await?)
    })
    .await
}

/// Returns false if nothing has expired, or if a partition has gone to another node, which will
/// find the same again.
async fn round(app: &App, horizon: Time) -> Result<bool> {
    let partitions = app.cluster.held();
    let find = async move |tx: Tx| {
        tx.expiry(partitions, horizon, ROUND_EVENTS, SLICE_ROWS)
            .await
    };
    let Some(expiry) = app.store.read(find).await? else {
        return Ok(false);
    };
    if !app.may_delete_until(horizon, app.config().retention) {
        return Ok(false);
    }
    for slice in slices(expiry.stretches) {
        let parts = app.clone();
        let endpoints = slice.iter().map(|stretch| stretch.endpoint).collect();
        let expire = async move |tx: Tx, _| {
            tx.expire_deliveries(&slice).await?;
            let expired = |it: &Stretch| {
                Exhaustion::new(
                    it.organization,
                    it.endpoint,
                    Some(ErrorCode::Expired),
                    it.exhausts,
                )
            };
            Exhaustion::publish(&parts, &tx, &Vec::from_iter(slice.iter().map(expired))).await
        };
        let written = app.write_as_holder(partitions, expire).await;
        // Also after an error, since it may have committed.
        app.dispatcher.swept(endpoints).await;
        let Some(handovers) = written? else {
            return Ok(false);
        };
        app.hand_over(handovers, Vec::new()).await;
    }
    let mut fronts = &expiry.fronts[..];
    while !fronts.is_empty() {
        let some = fronts[..fronts.len().min(SLICE_ROWS)].to_vec();
        fronts = &fronts[app
            .store
            .write_aside(async move |tx| tx.trim_inboxes(&some, SLICE_ROWS).await)
            .await?..];
    }
    for positions in expiry.positions.chunks(SLICE_ROWS).map(<[i64]>::to_vec) {
        let remove = async move |tx: Tx, _| tx.remove_events(&positions, horizon).await;
        if app.write_as_holder(partitions, remove).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Packs stretches into transactions of about [`SLICE_ROWS`] deliveries.
fn slices(stretches: Vec<Stretch>) -> Vec<Vec<Stretch>> {
    let (mut slices, mut rows) = (Vec::<Vec<Stretch>>::new(), 0);
    for stretch in stretches {
        rows += stretch.deliveries;
        match slices.last_mut() {
            Some(slice) if rows <= SLICE_ROWS => slice.push(stretch),
            _ => {
                rows = stretch.deliveries;
                slices.push(vec![stretch]);
            }
        }
    }
    slices
}
