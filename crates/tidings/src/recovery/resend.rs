//! Queueing the resends that were asked of one endpoint.

use tidings_store::{Requeue, Tx};

use super::{Lane, Step, write};
use crate::{app::App, error::Result};

const SLICE: usize = 32;

pub(super) async fn step(app: &App, lane: Lane, seen: i64) -> Result<Step> {
    let mut sequences = app
        .store
        .read(async move |tx| tx.resends(lane.endpoint, SLICE).await)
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
                tx.resend(to, sequence).await?;
            }
            tx.forget_resend(lane.endpoint, sequence).await?;
        }
        Ok(())
    };
    write(app, lane, first..=last, queue).await
}
