//! Confirming the time after the wall clock has jumped.
//!
//! After a jump, nothing is deleted until the new time is trusted. An operator who knows that it is
//! right can say so here.

use tidings_engine::Time;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{clock::Clock, clock_watch::TOLERANCE};
use tidings_store::{ClockMark, Store, Tx};

use crate::access::{Operator, OperatorManage};

/// The operator's operation on the clock.
#[derive(Clone)]
pub struct ClockControl {
    pub store: Store,
    pub clock: Clock,
}

impl ClockControl {
    /// Marks this node's wall clock as trusted, if it is within [`TOLERANCE`] of the operator's
    /// time. Every node whose clock agrees then trusts its own within a second.
    pub async fn confirm(&self, _: Operator<OperatorManage>, operator_time: Time) -> Result<()> {
        let wall = self.clock.wall();
        let difference = wall.since(operator_time).max(operator_time.since(wall));
        if difference > TOLERANCE {
            let detail = format!(
                "This node's clock says {wall}, and not {operator_time}. \
                 Set the clock right instead"
            );
            return Err(Error::Conflict(detail));
        }

        self.store
            .write(async move |tx: Tx| tx.set_clock_mark(ClockMark::Trusted, wall).await)
            .await?;
        tracing::info!(%wall, "an operator has confirmed the time");
        Ok(())
    }
}
