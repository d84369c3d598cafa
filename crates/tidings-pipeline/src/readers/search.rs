//! The reader that adds events to the search index.

use tidings_events::error::Result;
use tidings_store::{IndexBatch, ReaderBatch, Store};

use crate::blocking::run_blocking;

pub(super) async fn index_events(store: &Store, batches: Vec<ReaderBatch>) -> Result<()> {
    let indexer = store.clone();
    let make_documents = move || {
        batches
            .into_iter()
            .map(|batch| index_batch(&indexer, batch))
            .collect()
    };
    let index_batches = run_blocking(make_documents).await?;

    Ok(store.add_to_index(index_batches).await?)
}

fn index_batch(store: &Store, batch: ReaderBatch) -> IndexBatch {
    let documents = batch
        .events
        .iter()
        .map(|event| store.search_document(event))
        .collect();
    IndexBatch {
        organization: batch.organization,
        after: batch.after,
        through: batch.through,
        documents,
    }
}
