//! Compiling each schema once, when it is first needed.
//!
//! So loading the catalogue compiles nothing, a schema that is slow to compile delays only the
//! events of its own type, and a type that nobody publishes takes no memory beyond its text.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::Schema;

/// Limits the threads that [`LazySchema::compile`] uses at once, for all schemas together.
const MAX_CONCURRENT_COMPILATIONS: usize = 4;

/// A compiled schema, or a phrase that continues from "schema" and says why there is none.
type Compiled = Result<Arc<Schema>, String>;

/// The schemas by their text, so that each is compiled once however often the catalogue changes.
pub struct SchemaCache {
    schemas: Mutex<HashMap<Arc<str>, Arc<LazySchema>>>,
    compilations: Arc<Semaphore>,
}

impl Default for SchemaCache {
    fn default() -> Self {
        Self {
            schemas: Mutex::default(),
            compilations: Arc::new(Semaphore::new(MAX_CONCURRENT_COMPILATIONS)),
        }
    }
}

impl SchemaCache {
    /// Returns the schema with this text, which may not have been compiled yet.
    pub fn get(&self, json: &RawValue) -> Arc<LazySchema> {
        let mut schemas = self.schemas.lock();
        if let Some(schema) = schemas.get(json.get()) {
            return schema.clone();
        }

        let text: Arc<str> = json.get().into();
        let schema = Arc::new(LazySchema {
            text: text.clone(),
            compiled: OnceLock::new(),
            compiling: Arc::default(),
            compilations: self.compilations.clone(),
        });
        schemas.insert(text, schema.clone());
        schema
    }

    /// Drops the schemas that only this cache still holds.
    pub(crate) fn forget_unused(&self) {
        self.schemas
            .lock()
            .retain(|_, schema| Arc::strong_count(schema) > 1);
    }
}

/// A schema that is compiled by whoever needs it first.
pub struct LazySchema {
    text: Arc<str>,
    compiled: OnceLock<Compiled>,
    /// Makes the tasks that need the schema wait here, so that only one of them takes a thread.
    compiling: Arc<tokio::sync::Mutex<()>>,
    compilations: Arc<Semaphore>,
}

impl LazySchema {
    /// Returns the compiled schema. If need be, it is compiled on a blocking thread.
    pub async fn compile(self: Arc<Self>) -> Compiled {
        let guard = self.compiling.clone().lock_owned().await;
        if let Some(compiled) = self.compiled.get() {
            return compiled.clone();
        }

        let permit = self.compilations.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // Both are held until the compilation ends, even if the caller has gone.
            let _guard = guard;
            let _permit = permit;
            self.compile_blocking().clone()
        });
        task.await.map_err(|error| error.to_string())?
    }

    pub(crate) fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }

    /// Returns the compiled schema. If need be, it is compiled on this thread.
    pub(crate) fn compile_blocking(&self) -> &Compiled {
        self.compiled
            .get_or_init(|| Schema::compile(&self.text).map(Arc::new))
    }
}
