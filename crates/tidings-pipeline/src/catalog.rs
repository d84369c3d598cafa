//! The catalogue of event types that is in force.
//!
//! After a change, one request loads the catalogue while the others wait for it. The load reads each
//! type's revision, and then only the entries that have changed.

use std::sync::Arc;

use parking_lot::Mutex;
use tidings_events::{catalog::Catalog, error::Result, schema::SchemaCache};
use tidings_store::{Store, Tx};

use crate::{
    blocking::run_blocking,
    cache::{Cached, Invalidator},
    settings::CurrentSettings,
};

#[derive(Clone)]
pub struct CurrentCatalog {
    store: Store,
    settings: CurrentSettings,
    schemas: Arc<SchemaCache>,
    cache: Arc<Cached<Arc<Catalog>>>,
    /// The catalogue that was loaded last, which may be outdated. The next one is made from it.
    last_loaded: Arc<Mutex<Option<Arc<Catalog>>>>,
}

impl CurrentCatalog {
    pub fn new(store: Store, settings: CurrentSettings, invalidator: &Invalidator) -> Self {
        Self {
            store,
            settings,
            schemas: Arc::default(),
            cache: Arc::new(Cached::new(invalidator)),
            last_loaded: Arc::default(),
        }
    }

    pub async fn get(&self) -> Result<Arc<Catalog>> {
        self.cache.get(|| self.load()).await
    }

    /// The compiled schemas. One that is checked here before it is stored is not compiled again
    /// when the catalogue is loaded.
    pub fn schemas(&self) -> &SchemaCache {
        &self.schemas
    }

    async fn load(&self) -> Result<Arc<Catalog>> {
        let settings = self.settings.get().catalog.clone();
        let last_loaded = self.last_loaded.lock().clone();
        let previous = last_loaded
            .filter(|catalog| catalog.has_settings(&settings))
            .unwrap_or_else(|| Arc::new(Catalog::empty(settings)));

        let known = previous.clone();
        let read = async move |tx: Tx| -> Result<_> {
            let revisions = tx.catalog_revisions().await?;
            let changed = tx.each_catalog_entry(&known.changed(&revisions)).await?;
            Ok((revisions, changed))
        };
        let (revisions, changed) = self.store.read(read).await?;

        let schemas = self.schemas.clone();
        let update = move || Arc::new(previous.updated(&revisions, &changed, &schemas));
        let catalog = run_blocking(update).await?;

        *self.last_loaded.lock() = Some(catalog.clone());
        Ok(catalog)
    }
}
