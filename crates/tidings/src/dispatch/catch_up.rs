//! Reading commits that this node did not make, so that they reach the lanes as its own do.

use std::time::Duration;

use tidings_engine::scheduler::Gap;
use tidings_store::{Missed, Result, Tx};

use super::Report;
use crate::{app::App, publish::Handover};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(super) async fn run(app: App, gaps: Vec<Gap>) {
    let parts = app.clone();
    let result = app
        .store
        .read(async move |tx| read(&parts, &tx, &gaps).await)
        .await;
    if let Err(error) = &result {
        tracing::error!(%error, "new deliveries could not be read");
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
    let handovers = result.unwrap_or_default();
    handovers
        .iter()
        .for_each(|handover| app.directory.remember(&handover.snapshot));
    app.dispatcher.report(Report::CaughtUp(handovers)).await;
}

async fn read(app: &App, tx: &Tx, gaps: &[Gap]) -> Result<Vec<Handover>> {
    let organizations: Vec<_> = gaps.iter().map(|gap| gap.organization).collect();
    let snapshots = app.directory.each_current(tx, &organizations).await?;
    let wanted: Vec<_> = gaps
        .iter()
        .zip(&snapshots)
        .map(|(gap, snapshot)| (*gap, snapshot.endpoints.keys().copied().collect()))
        .collect();
    let each = tx
        .missed(&wanted)
        .await?
        .into_iter()
        .zip(gaps)
        .zip(snapshots);
    Ok(each
        .map(|((Missed { through, events }, gap), snapshot)| Handover {
            snapshot,
            sequences: gap.after + 1..=through,
            events,
        })
        .collect())
}
