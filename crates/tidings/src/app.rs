//! The parts of a running server, as they reach each other.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_store::{Notice, Store, Tx};

use crate::{
    cache::Cache, catalog::Catalog, clock::Clock, cluster::Cluster, config::Config, directory::Directory,
    dispatch::Dispatcher, egress::Egress, error::Result, operations::access::Access, publish::Committer, quota::Quota,
    schema::Schemas, vault::Vault,
};

pub type App = Arc<Parts>;

pub struct Parts {
    pub config: Arc<Config>,
    /// With no slash at its end.
    pub public_url: String,
    pub clock: Clock,
    pub store: Store,
    pub cluster: Cluster,
    pub vault: Vault,
    pub access: Access,
    pub catalog: Cache<(), Arc<Catalog>>,
    pub schemas: Schemas,
    pub directory: Directory,
    pub egress: Egress,
    pub committer: Committer,
    pub dispatcher: Dispatcher,
    pub quotas: Quotas,
}

pub struct Quotas {
    /// Bytes of large bodies, from when they are read until they are answered.
    pub bodies: Quota,
    /// Reads that a filter can make long. They leave a reader free for refills and credentials.
    pub long_reads: Quota,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { bodies: Quota::new(32 << 20, 96 << 20), long_reads: Quota::new(1, Store::READERS - 1) }
    }
}

impl Parts {
    /// A read that may have to scan much of an organization's data.
    pub async fn long_read<T: Send + 'static, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // The read goes on if its caller hangs up, so it holds the portion itself.
        let portion = self.quotas.long_reads.take(organization, 1).await?;
        self.store.read(async move |tx| (work(tx).await, drop(portion)).0).await
    }

    /// Drops what a change has outdated.
    pub fn forget(&self, notice: &Notice) {
        if notice.access {
            self.access.forget();
        }
        if notice.catalog {
            self.catalog.clear();
        }
    }

    pub fn forget_all(&self) {
        self.forget(&Notice { access: true, catalog: true, ..Notice::default() });
    }

    /// Before a request is let in. A node that is out of touch may have missed a revocation.
    pub fn forget_if_stale(&self) {
        if !self.cluster.is_fresh() {
            self.forget_all();
        }
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let load = async {
            let entries = self.store.read(async |tx| tx.catalog().await).await?;
            Ok(Arc::new(Catalog::new(entries, &self.config, &self.schemas).await))
        };
        self.catalog.get((), load).await
    }
}
