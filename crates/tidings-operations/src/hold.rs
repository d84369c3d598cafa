//! Ending the hold of a restored store.
//!
//! A store that has come back from a backup is *held*: nothing is sent or deleted, and only the
//! root key is accepted, until the operator resumes it.

use std::sync::Arc;

use serde::Serialize;
use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_pipeline::{
    change::{Change, Changes},
    cluster::FRESHNESS,
    installation::InstallationFollower,
};
use tidings_store::Store;
use utoipa::ToSchema;

use crate::access::{Operator, OperatorManage};

#[derive(Serialize, ToSchema)]
pub struct Resumption {
    /// False if the store was not held, in which case nothing was changed.
    pub resumed: bool,
}

/// The operator's operation on a held store.
#[derive(Clone)]
pub struct HoldControl {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub installation: Arc<InstallationFollower>,
}

impl HoldControl {
    /// Ends the hold, if there is one, and waits until every node can know of that.
    pub async fn resume(&self, _: Operator<OperatorManage>) -> Result<Resumption> {
        let resume = async |change: Change| -> Result<bool> {
            let resumed = change.resume(change.now).await?;
            Ok(resumed)
        };
        let resumed = self
            .changes
            .run(OrganizationSerial::OPERATOR, resume)
            .await?;

        self.installation.refresh().await?;
        if resumed && self.store.is_shared() {
            // The caller's next request may reach another node, which must have seen the hold end.
            tokio::time::sleep(FRESHNESS).await;
        }
        Ok(Resumption { resumed })
    }
}
