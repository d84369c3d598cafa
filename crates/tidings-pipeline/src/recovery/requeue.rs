//! The transaction in which a slice of any job queues its deliveries.

use std::{ops::RangeInclusive, sync::Arc};

use tidings_engine::Time;
use tidings_events::error::Error;
use tidings_store::{Horizon, Requeue, Result, Tx};

use super::{
    Recovery,
    job::{JobProgress, LaneKey},
};
use crate::{directory, dispatch_handle::QueueEdit, effects::Effects};

/// How many deliveries that were cut off one transaction moves into the history.
const CUTOFF_ROWS: usize = 1000;

impl Recovery {
    pub(super) fn horizon(&self) -> Horizon {
        Horizon::new(self.clock.last_trusted(), self.settings.get().retention)
    }

    /// Runs `queue`, which may change the endpoint's deliveries among `sequences`, and then tells
    /// the lane. `queue` gets `None` if the endpoint takes no deliveries any more. `hold_to_lift` is the end of the endpoint's hold, if this slice is to lift it.
    pub(super) async fn requeue<F>(
        self: &Arc<Self>,
        lane: LaneKey,
        sequences: RangeInclusive<i64>,
        hold_to_lift: Option<Time>,
        queue: impl FnOnce(Tx, Option<Requeue>) -> F + Send + 'static,
    ) -> Result<JobProgress, Error>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let LaneKey {
            organization,
            endpoint,
        } = lane;
        let recovery = self.clone();
        let write = async move |tx: Tx, _held| {
            // The stream is locked so that the endpoint cannot be deactivated between the check
            // below and the commit.
            let stream = tx.lock_streams(&[organization].into()).await?.pop();
            let version = directory::version_of(stream);

            if let Some(until) = hold_to_lift {
                tx.lift_hold(endpoint, until).await?;
            }

            // Deliveries that were cut off must be in the history before they can be taken from
            // there. If any had to be moved, the job's next try comes back to this slice.
            if tx.sweep_endpoint_cutoff(endpoint, CUTOFF_ROWS).await? {
                return Ok(());
            }

            tx.file_endpoint(endpoint).await?;

            let snapshot = recovery
                .directory
                .at_version(&tx, organization, version)
                .await?;
            if snapshot.has_pull_endpoints {
                tx.announce_pullable([endpoint]).await?;
            }
            let now = recovery.clock.now();
            let requeue = snapshot.active_target(endpoint).map(|target| Requeue {
                endpoint,
                epoch: target.endpoint.epoch,
                has_order: target.endpoint.has_order(),
                is_keyed: target.endpoint.order_by.is_some(),
                // A delivery that was never requeued has the ticket 0.
                ticket: rand::random_range(1..i64::MAX),
                now,
                horizon: recovery.horizon(),
            });
            queue(tx, requeue).await
        };

        let written = self.cluster.write_for(organization, write).await;

        // The lane is told even after an error, since the write may have committed all the same.
        let edit = QueueEdit::Requeued {
            organization,
            endpoint,
            sequences,
            lifted_hold: hold_to_lift,
        };
        self.after_commit.apply(Effects::of_editing(edit)).await;

        match written? {
            Some(()) => Ok(JobProgress::Advanced),
            None => Ok(JobProgress::Blocked),
        }
    }
}
