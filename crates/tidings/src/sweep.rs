//! Work that can wait: retention, erasure and the sweep of cutoffs.
//!
//! Each slice is a small transaction that takes its turn with the commits, so none of this holds publishing up.

use std::time::Duration;

use tidings_store::{Result, Stretch, Tx};

use crate::app::App;

const SLICE_ROWS: usize = 1000;
/// Events that one round of retention takes. The more, the fewer times each page of history is rewritten.
const ROUND_EVENTS: usize = 100_000;
const TICK: Duration = Duration::from_secs(1);

pub async fn run(app: App) {
    // Retention may run this far behind: long enough that a round has many events, and small beside the retention.
    let interval = (app.config.retention / 20).clamp(TICK, Duration::from_secs(60));
    let mut next_round = app.clock.now();
    loop {
        let began = app.clock.now();
        app.egress.close_idle_connections();
        let mut result = tidy(&app).await;
        // The second test is for a clock that was set back.
        if result.is_ok() && (began >= next_round || began + interval < next_round) {
            next_round = began + interval;
            result = retain(&app).await;
        }
        if let Err(error) = result {
            tracing::error!(%error, "the sweep failed, and will be tried again");
        }
        app.clock.sleep_until(began.min(app.clock.now()) + TICK).await;
    }
}

/// Runs `slice` until it says that there was nothing to do.
async fn repeat<F>(app: &App, slice: impl FnOnce(Tx) -> F + Copy + Send + 'static) -> Result<()>
where
    F: Future<Output = Result<bool>> + Send,
{
    while app.store.write(slice).await? {}
    Ok(())
}

async fn tidy(app: &App) -> Result<()> {
    repeat(app, async |tx| tx.sweep_erasure(SLICE_ROWS).await).await?;
    repeat(app, async |tx| tx.sweep_cutoff(SLICE_ROWS).await).await
}

async fn retain(app: &App) -> Result<()> {
    let now = app.clock.now();
    let horizon = now - app.config.retention;
    while let Some(expiry) = app.store.read(async move |tx| tx.expiry(horizon, ROUND_EVENTS, SLICE_ROWS).await).await? {
        for slice in slices(expiry.stretches) {
            let expire = async move |tx: Tx| {
                for stretch in &slice {
                    tx.expire_deliveries(stretch).await?;
                }
                Result::<()>::Ok(())
            };
            app.store.write(expire).await?;
        }
        for positions in expiry.positions.chunks(SLICE_ROWS).map(<[i64]>::to_vec) {
            app.store.write(async move |tx| tx.remove_events(&positions, horizon).await).await?;
        }
        tidy(app).await?;
    }
    let records_horizon = horizon - app.config.retention;
    repeat(app, async move |tx| tx.sweep_expired(records_horizon, SLICE_ROWS).await).await?;
    repeat(app, async move |tx| tx.sweep_sessions(now, SLICE_ROWS).await).await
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
