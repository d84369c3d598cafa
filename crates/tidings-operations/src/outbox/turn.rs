//! One organization's *turn*: reading a few of its rows, publishing them, and recording what became
//! of each.

use std::{mem, sync::Arc};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    error::{Error, Result},
    publication::MAX_BODY_BYTES,
};
use tidings_pipeline::{catalog::CurrentCatalog, metrics::Metrics};
use tidings_store::{Outbox, Store};
use tokio::sync::{Semaphore, mpsc};

use super::{
    counts,
    deleted::{self, Clearer, IdOwner},
    publish::{RowPublisher, RowResult},
    waiting,
};
use crate::events::Publishing;

/// Limits the memory of the rows that are each larger than a turn's share.
pub(super) const MAX_OVERSIZE_BYTES: usize = 2 * MAX_BODY_BYTES;
/// Limits the turns whose results are recorded in one transaction.
const MAX_TURNS_PER_WRITE: usize = 64;

const INVALID_ID_ERROR: &str = "There is no such organization, and none can have that id";

pub(super) struct Turn {
    /// The organization, as the rows name it.
    pub organization: String,
    /// The positions of the rows, in order.
    pub positions: Vec<i64>,
    /// If the turn has a single row that is larger than its share, the size of that row.
    pub oversize_bytes: Option<usize>,
    /// The organization's count of failures when the turn began.
    pub failures: u32,
    /// See [`RowPublisher::is_last_try`].
    pub is_last_try: bool,
}

pub(super) struct FinishedTurn {
    pub turn: Turn,
    /// The results that are still to be recorded.
    results: Vec<RowResult>,
    /// Why some of the rows are still pending.
    pub failure: Option<Error>,
}

/// What the turns work with.
pub(super) struct TurnRunner {
    pub store: Store,
    pub outbox: Outbox,
    pub catalog: CurrentCatalog,
    pub publishing: Arc<Publishing>,
    pub clearer: Clearer,
    /// Has a permit for each of the [`MAX_OVERSIZE_BYTES`].
    pub oversize_bytes: Semaphore,
}

impl TurnRunner {
    /// Publishes a turn's rows. They get an error if `owner`, which is the owner of the id that they
    /// name, is not an organization that exists.
    pub async fn run(&self, turn: Turn, owner: Option<IdOwner>) -> FinishedTurn {
        let needs_clearing =
            matches!(&owner, Some(IdOwner::Successor(_, deletion)) if !deletion.outbox_cleared);
        let recipient = match owner {
            Some(IdOwner::First(organization) | IdOwner::Successor(organization, _)) => {
                Ok(organization)
            }
            Some(IdOwner::NotYet) => Err(waiting::for_organization()),
            Some(IdOwner::Deleted(_)) => Err(deleted::ERROR.to_owned()),
            None => Err(INVALID_ID_ERROR.to_owned()),
        };

        let mut results = Vec::new();
        let mut failure = None;
        match recipient {
            Ok(organization) => {
                let publish = self.publish(&turn, organization, needs_clearing, &mut results);
                failure = publish.await.err();
            }
            Err(error) => {
                for &position in &turn.positions {
                    results.push((position, Err(error.clone())));
                }
            }
        }
        FinishedTurn {
            turn,
            results,
            failure,
        }
    }

    async fn publish(
        &self,
        turn: &Turn,
        organization: OrganizationSerial,
        needs_clearing: bool,
        results: &mut Vec<RowResult>,
    ) -> Result<()> {
        // A predecessor's rows have an error after this, and so are not read below.
        if needs_clearing {
            self.clearer
                .clear_reused_ids(&self.store, &self.outbox)
                .await?;
        }

        // A row that is too large to publish is not read at all.
        let oversize_bytes = turn.oversize_bytes.filter(|&bytes| bytes <= MAX_BODY_BYTES);
        let _permit = match oversize_bytes {
            Some(bytes) => {
                let permit = self.oversize_bytes.acquire_many(bytes as u32).await;
                Some(permit.map_err(|_| Error::Stopping)?)
            }
            None => None,
        };
        let id = turn.organization.clone();
        let positions = turn.positions.clone();
        let rows = self
            .outbox
            .pending_rows(id, positions, MAX_BODY_BYTES)
            .await?;

        let publisher = RowPublisher {
            store: self.store.clone(),
            catalog: self.catalog.clone(),
            publishing: self.publishing.clone(),
            organization,
            is_last_try: turn.is_last_try,
        };
        publisher.publish_rows(rows, results).await
    }
}

/// Records the results of the turns that come from `finished`, and passes those turns on to
/// `recorded`. The turns that are waiting share a transaction.
pub(super) async fn record_results(
    outbox: &Outbox,
    metrics: &Metrics,
    mut finished: mpsc::Receiver<FinishedTurn>,
    recorded: mpsc::Sender<Vec<FinishedTurn>>,
) {
    loop {
        let mut turns = Vec::new();
        if finished.recv_many(&mut turns, MAX_TURNS_PER_WRITE).await == 0 {
            return;
        }

        let mut results = Vec::new();
        for turn in &mut turns {
            results.extend(mem::take(&mut turn.results));
        }
        if let Err(error) = record(outbox, metrics, results).await {
            for turn in &mut turns {
                turn.failure = Some(error.clone());
            }
        }

        if recorded.send(turns).await.is_err() {
            return;
        }
    }
}

async fn record(outbox: &Outbox, metrics: &Metrics, results: Vec<RowResult>) -> Result<()> {
    if results.is_empty() {
        return Ok(());
    }

    let rejected = results.iter().filter(|(_, result)| result.is_err()).count();
    if rejected > 0 {
        tracing::warn!(
            rows = rejected,
            "rows of the outbox were refused or must wait; the `error` of each says why"
        );
    }
    let labels: Vec<_> = results
        .iter()
        .map(|(_, result)| counts::result_label(result))
        .collect();
    outbox.record_results(results).await?;

    // The rows are counted only now, because those whose results are not recorded are tried again.
    for label in labels {
        let counter = metrics.outbox_results.with_label_values(&[label]);
        counter.inc();
    }
    Ok(())
}
