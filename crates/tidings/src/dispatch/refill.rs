//! Reading a lane's due deliveries back from the store.

use tidings_engine::scheduler::{Refill, Refilled, Settings};
use tidings_store::{Result, Tx};

use super::{Job, Report};
use crate::{app::App, directory::Snapshot};

pub(super) async fn run(app: App, refill: Refill) {
    let (parts, request) = (app.clone(), refill.clone());
    let result = app
        .store
        .read(async move |tx| read(&parts, &tx, &request).await)
        .await;
    match &result {
        Ok(refilled) => app.directory.remember(&refilled.settings),
        Err(error) => tracing::error!(%error, "waiting deliveries could not be read"),
    }
    app.dispatcher
        .report(Report::Refilled(Box::new((refill, result.ok()))))
        .await;
}

async fn read(app: &App, tx: &Tx, refill: &Refill) -> Result<Refilled<Snapshot, Job>> {
    let settings = app.directory.current(tx, refill.organization).await?;
    let Some(lane) = settings.lane(refill.endpoint) else {
        return Ok(Refilled {
            settings,
            items: Vec::new(),
            next_due: None,
        });
    };
    let due = tx.due(refill, lane.epoch).await?;
    let mut items = Vec::new();
    for (delivery, turn, event) in due.deliveries {
        let accepted_at = due
            .corrections
            .apply(delivery.sequence, delivery.created_at);
        items.push(Job::item(delivery, turn, event.into(), accepted_at));
    }
    Ok(Refilled {
        settings,
        items,
        next_due: due.next_due,
    })
}
