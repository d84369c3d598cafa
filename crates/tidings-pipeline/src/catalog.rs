//! The catalogue of event types, compiled once for each change of it.

use std::sync::Arc;

use tidings_events::{catalog::Catalog, error::Result, schema::SchemaCache};
use tidings_store::Store;

use crate::{
    cache::{Cache, Invalidator},
    settings::CurrentSettings,
};

#[derive(Clone)]
pub struct CurrentCatalog {
    store: Store,
    settings: CurrentSettings,
    schemas: Arc<SchemaCache>,
    cache: Cache<(), Arc<Catalog>>,
}

impl CurrentCatalog {
    pub fn new(store: Store, settings: CurrentSettings, invalidator: &Invalidator) -> Self {
        Self {
            store,
            settings,
            schemas: Arc::default(),
            cache: Cache::new(invalidator),
        }
    }

    pub async fn get(&self) -> Result<Arc<Catalog>> {
        self.cache.get((), self.load()).await
    }

    /// The compiled schemas. One that is checked here before it is stored is not compiled again
    /// when the catalogue is loaded.
    pub fn schemas(&self) -> &SchemaCache {
        &self.schemas
    }

    async fn load(&self) -> Result<Arc<Catalog>> {
        let entries = self.store.read(async |tx| tx.catalog().await).await?;
        let settings = self.settings.get();
        let catalog = Catalog::new(entries, &settings.catalog, &self.schemas).await;
        Ok(catalog.into())
    }
}
