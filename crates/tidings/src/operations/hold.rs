//! Ending the hold of a restored store.

use serde::Serialize;
use tidings_engine::OrganizationSerial;
use utoipa::ToSchema;

use super::access::{Operator, OperatorManage};
use crate::{app::App, change::Change, cluster::FRESHNESS, error::Result, installation};

#[derive(Serialize, ToSchema)]
pub struct Resumption {
    /// False if the store was not held, in which case nothing was changed.
    pub resumed: bool,
}

pub async fn resume(app: &App, _: Operator<OperatorManage>) -> Result<Resumption> {
    let resume = async |change: Change| -> Result<bool> { Ok(change.resume(change.now).await?) };
    let resumed = Change::run(app, OrganizationSerial::OPERATOR, resume).await?;
    installation::refresh(app).await?;
    if resumed && app.store.is_shared() {
        // The caller's next request may reach another node.
        tokio::time::sleep(FRESHNESS).await;
    }
    Ok(Resumption { resumed })
}
