//! Ending the hold of a restored store.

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

use super::access::{Operator, OperatorManage};

#[derive(Serialize, ToSchema)]
pub struct Resumption {
    /// False if the store was not held, in which case nothing was changed.
    pub resumed: bool,
}

#[derive(Clone)]
pub struct HoldControl {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub installation: Arc<InstallationFollower>,
}

impl HoldControl {
    pub async fn resume(&self, _: Operator<OperatorManage>) -> Result<Resumption> {
        let resume =
            async |change: Change| -> Result<bool> { Ok(change.resume(change.now).await?) };
        let resumed = self
            .changes
            .run(OrganizationSerial::OPERATOR, resume)
            .await?;
        self.installation.refresh().await?;
        if resumed && self.store.is_shared() {
            // The caller's next request may reach another node.
            tokio::time::sleep(FRESHNESS).await;
        }
        Ok(Resumption { resumed })
    }
}
