//! Queueing the resends that were asked of one endpoint.

use std::sync::Arc;

use tidings_events::error::Result;
use tidings_store::{Requeue, Tx};

use super::{Lane, Recovery, Step};

const SLICE: usize = 32;

pub(super) async fn step(recovery: &Arc<Recovery>, lane: Lane, seen: i64) -> Result<Step> {
    let mut sequences = recovery
        .store
        .read(async move |tx| tx.resend_requests(lane.endpoint, SLICE).await)
        .await?;
    let Some(&first) = sequences.first() else {
        return Ok(Step::End);
    };
    sequences.retain(|&sequence| sequence <= seen);
    let Some(&last) = sequences.last() else {
        return Ok(Step::Wait);
    };

    let queue = async move |tx: Tx, to: Option<Requeue>| {
        for sequence in sequences {
            if let Some(to) = &to {
                tx.queue_resend(to, sequence).await?;
            }
            tx.remove_resend_request(lane.endpoint, sequence).await?;
        }
        Ok(())
    };
    recovery.write(lane, first..=last, queue).await
}
