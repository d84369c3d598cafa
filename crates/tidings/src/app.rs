//! The parts of a running server, as they reach each other.

use std::sync::Arc;

use tidings_store::Store;

use crate::{
    cache::Cache, catalog::Catalog, clock::Clock, config::Config, directory::Directory, dispatch::Dispatcher,
    egress::Egress, error::Result, operations::access::Access, publish::Committer, vault::Vault,
};

pub type App = Arc<Parts>;

pub struct Parts {
    pub config: Arc<Config>,
    pub clock: Clock,
    pub store: Store,
    pub vault: Vault,
    pub access: Access,
    pub catalog: Cache<(), Arc<Catalog>>,
    pub directory: Directory,
    pub egress: Egress,
    pub committer: Committer,
    pub dispatcher: Dispatcher,
}

impl Parts {
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let load = async {
            let entries = self.store.read(async |tx| tx.catalog().await).await?;
            Ok(Arc::new(Catalog::new(entries, &self.config)))
        };
        self.catalog.get((), load).await
    }
}
