//! Reads that may have to scan much of an organization's data.
//!
//! Each organization runs one at a time, and together they leave one of the store's readers free
//! for refills and credentials.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_store::{Store, Tx};

use crate::{blocking::run_blocking, quota::Quota};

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

    /// As [`read`](Self::read), and then has `render` work on what was read. That runs on a
    /// blocking thread, after the transaction but within the organization's turn, which bounds the
    /// memory and the processors that rendering takes.
    pub async fn read_and_render<T, U, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
        render: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U>
    where
        T: Send + 'static,
        U: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let permit = self.quota.acquire(organization, 1).await?;
        // The permit goes with the work, which continues if the caller has gone.
        let read = async move |tx: Tx| work(tx).await.map(|value| (value, permit));
        let (value, permit) = self.store.read(read).await?;

        run_blocking(move || {
            let _permit = permit;
            render(value)
        })
        .await
    }
}
