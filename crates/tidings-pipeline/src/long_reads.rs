//! Reads that may have to scan much of an organization's data.
//!
//! Each organization runs one at a time, and together they leave one of the store's readers free
//! for refills and credentials.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_store::{Store, Tx};

use crate::quota::Quota;

#[derive(Clone)]
pub struct LongReads {
    store: Store,
    quota: Arc<Quota>,
}

impl LongReads {
    pub fn new(store: Store) -> Self {
        let quota = Quota::new("reads waiting", 1, Store::READERS - 1);
        Self {
            store,
            quota: quota.into(),
        }
    }

    /// As [`Store::read`], once it is the organization's turn.
    pub async fn read<T, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let permit = self.quota.acquire(organization, 1).await?;
        self.store
            .read(async move |tx| {
                // The permit is held until the read ends, even if the caller has gone.
                let _permit = permit;
                work(tx).await
            })
            .await
    }
}
