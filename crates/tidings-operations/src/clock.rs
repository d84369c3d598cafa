//! Confirming the time after the wall clock has leapt.

use serde::Deserialize;
use tidings_events::{
    error::{Error, Result},
    input::QueryTime,
};
use tidings_pipeline::{clock::Clock, clock_watch::TOLERANCE};
use tidings_store::{ClockMark, Store, Tx};
use utoipa::ToSchema;

use super::access::{Operator, OperatorManage};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClockConfirmation {
    /// The present time by a clock that you trust. It must be within a minute of the node's wall clock.
    #[schema(value_type = String, format = DateTime)]
    now: QueryTime,
}

#[derive(Clone)]
pub struct ClockControl {
    pub store: Store,
    pub clock: Clock,
}

impl ClockControl {
    /// Every node whose clock agrees with the confirmed time trusts it within a second.
    pub async fn confirm(
        &self,
        _: Operator<OperatorManage>,
        confirmation: ClockConfirmation,
    ) -> Result<()> {
        let QueryTime(given) = confirmation.now;
        let wall = self.clock.wall();
        if wall.since(given).max(given.since(wall)) > TOLERANCE {
            let detail = format!(
                "This node's clock says {wall}, and not {given}. Set the clock right instead"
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
